package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A rule is a piece of the product that keeps it safe, and how to take it out.
type rule struct {
	file, name string
	// text must occur exactly once in the file.
	text, replacement string
	// suites are run in turn until one fails, so the quickest comes first.
	suites []suite
}

// A suite is a package and flags for its tests, separated by spaces.
type suite string

func (r rule) String() string { return r.file + ": " + r.name }

// mutant returns the rule's file without the rule.
func (r rule) mutant(root string) ([]byte, error) {
	source, err := os.ReadFile(filepath.Join(root, r.file))
	if err != nil {
		return nil, err
	}
	if n := strings.Count(string(source), r.text); n != 1 {
		return nil, fmt.Errorf("%q occurs %d times, not once; update the rule in test/mutate", r.text, n)
	}
	return []byte(strings.Replace(string(source), r.text, r.replacement, 1)), nil
}

// checkQuotes names every rule that the source has moved away from.
func checkQuotes(root string, rules []rule) error {
	var stale []error
	for _, r := range rules {
		if _, err := r.mutant(root); err != nil {
			stale = append(stale, fmt.Errorf("%s: %w", r, err))
		}
	}
	return errors.Join(stale...)
}

// try returns the first test that fails without the rule, or "" if none does.
func (r rule) try(ctx context.Context, root string) (string, error) {
	mutant, err := r.mutant(root)
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", "offramp-mutate-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	source, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(root, r.file): source}})
	if err != nil {
		return "", err
	}
	for path, content := range map[string][]byte{source: mutant, overlay: replace} {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return "", err
		}
	}
	for _, s := range r.suites {
		output, err := s.run(ctx, root, "-overlay", overlay)
		if err == nil {
			continue
		}
		test := failedTest(output)
		if test == "" {
			return "", fmt.Errorf("%w: %s", err, output)
		}
		return strings.Fields(string(s))[0] + " " + test, nil
	}
	return "", nil
}

var failurePattern = regexp.MustCompile(`(?m)^--- FAIL: (\S+)|^(panic): `)

// failedTest names the test that failed. A mutant that does not compile names none.
func failedTest(output []byte) string {
	match := failurePattern.FindSubmatch(output)
	if match == nil {
		return ""
	}
	return string(match[1]) + string(match[2])
}

// checkBaseline makes sure that the tests pass with every rule in place.
func checkBaseline(ctx context.Context, root string, rules []rule) error {
	var suites []suite
	for _, r := range rules {
		suites = append(suites, r.suites...)
	}
	slices.Sort(suites)
	for _, s := range slices.Compact(suites) {
		if output, err := s.run(ctx, root); err != nil {
			return fmt.Errorf("%s fails with no rule taken out: %w\n%s", s, err, output)
		}
	}
	return nil
}

func (s suite) run(ctx context.Context, root string, buildFlags ...string) ([]byte, error) {
	// Linking without debug information saves much of the time.
	flags := []string{"test", "-short", "-failfast", "-vet=off", "-timeout=2m", "-ldflags=-s -w"}
	cmd := exec.CommandContext(ctx, "go", slices.Concat(flags, buildFlags, strings.Fields(string(s)))...)
	cmd.Dir = root
	cmd.Env = append(os.Environ(), "OFFRAMP_PROOF=")
	return cmd.CombinedOutput()
}

func moduleRoot(ctx context.Context) (string, error) {
	output, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	return strings.TrimSpace(string(output)), nil
}
