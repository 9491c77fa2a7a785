package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/offramp/offramp/plan"
)

var update = flag.Bool("update", false, "rewrite the screens in testdata")

const samples = "../../internal/saved/testdata/"

// binary is the built command, and nowhere is an empty folder.
var binary, nowhere string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "offramp-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary, nowhere = filepath.Join(dir, "offramp"), filepath.Join(dir, "nowhere")
	if out, err := exec.Command("go", "build", "-o", binary, ".").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("building the command: %v\n%s", err, out))
	}
	m.Run()
}

// prepare keeps the command from finding the kubeconfig or the certificates of the
// machine that runs the tests. A later --host-root wins.
func prepare(args ...string) *exec.Cmd {
	if len(args) > 0 && !slices.Contains(args, "--from") {
		args = slices.Insert(slices.Clone(args), 1, "--host-root="+nowhere)
	}
	cmd := exec.Command(binary, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + nowhere}
	return cmd
}

// result is a finished run of the command.
type result struct {
	t              testing.TB
	status         int
	stdout, stderr string
}

func run(t testing.TB, args ...string) result {
	t.Helper()
	return finish(t, prepare(args...))
}

func finish(t testing.TB, cmd *exec.Cmd) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return result{t, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (r result) String() string {
	return fmt.Sprintf("exit status %d\n%s%s", r.status, r.stdout, r.stderr)
}

// want checks the exit status, and that the output has each text or, after "!", lacks it.
func (r result) want(status int, texts ...string) result {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("want exit status %d, got %s", status, r)
	}
	for _, text := range texts {
		if text, absent := strings.CutPrefix(text, "!"); strings.Contains(r.stdout+r.stderr, text) == absent {
			r.t.Errorf("%q: want present=%t, got %s", text, !absent, r)
		}
	}
	return r
}

// output holds the keys of every command's JSON.
type output struct {
	Verdict     plan.Verdict
	Reason      plan.Reason
	Message     string
	HostMayStop bool
	Steps       []plan.Step
	Findings    []plan.Finding
	Matches     []plan.Match
	State       json.RawMessage
	Commands    []string
	NotChecked  []string
	Error       string
}

// json checks that stdout is exactly one object.
func (r result) json() (out output) {
	r.t.Helper()
	in := json.NewDecoder(strings.NewReader(r.stdout))
	if err := in.Decode(&out); err != nil {
		r.t.Fatalf("%v in %s", err, r)
	}
	if _, err := in.Token(); !errors.Is(err, io.EOF) {
		r.t.Fatalf("more than one value in %s", r)
	}
	return out
}

func (o output) kinds() string {
	var kinds []string
	for _, step := range o.Steps {
		kinds = append(kinds, string(step.Kind))
	}
	return strings.Join(kinds, " ")
}

func write(t testing.TB, path, text string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
