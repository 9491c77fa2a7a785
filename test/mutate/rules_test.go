package main

import "testing"

func TestOnlyAFailedTestCounts(t *testing.T) {
	for output, want := range map[string]string{
		"--- FAIL: TestScripts (0.30s)\n    --- FAIL: TestScripts/abort (0.01s)\nFAIL\n": "TestScripts",
		"panic: runtime error: index out of range\n":                                     "panic",
		"plan/gate.go:9:2: declared and not used: q\nFAIL\tplan [build failed]\n":        "",
	} {
		if got := failedTest([]byte(output)); got != want {
			t.Errorf("got %q, want %q for:\n%s", got, want, output)
		}
	}
}
