package main

import (
	"go/parser"
	"go/token"
	"testing"
)

func TestEveryRuleStillApplies(t *testing.T) {
	for _, r := range allRules() {
		mutant, err := r.mutant("../..")
		if err == nil {
			_, err = parser.ParseFile(token.NewFileSet(), r.file, mutant, parser.SkipObjectResolution)
		}
		switch {
		case err != nil:
			t.Errorf("%s: %v", r, err)
		case len(r.suites) == 0:
			t.Errorf("%s: no test is run for it", r)
		}
	}
}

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
