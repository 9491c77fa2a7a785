package host

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
)

var (
	//go:embed scripts/session.sh
	sessionScript string
	//go:embed scripts/job.sh
	jobScript string
	//go:embed scripts/read.sh
	readScript string
)

const (
	// sessionTimeout allows for reaching the host, and for the longest script.
	sessionTimeout = 150 * time.Second
	// greetingTimeout is how long an open shell has to say where it is. A person may be typing a password.
	greetingTimeout = 45 * time.Second
	// maxOutput bounds all that a shell may send, and so the size of files.
	maxOutput = 4 << 20
	// quoted is how many lines of other output, the last ones, go into an error.
	quoted = 3

	factPrefix = "offramp: "
)

// session is one use of a shell.
type session struct {
	node  *corev1.Node
	needs Needs
	// body is run with paths as its arguments.
	body  string
	paths []string
	// secret keeps what the body prints out of errors.
	secret bool
}

func (s session) run(ctx context.Context, access Access) (Facts, error) {
	if err := cmp.Or(checkIdentifiable(s.node), checkPaths(s.paths)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, sessionTimeout, fmt.Errorf("the script did not end within %s", sessionTimeout))
	defer cancel()
	shell, err := access.Open(ctx, s.node, s.needs)
	if err != nil {
		return nil, err
	}
	defer shell.Close()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	defer context.AfterFunc(ctx, func() { _ = shell.Close() })()
	silence := time.AfterFunc(greetingTimeout, func() { giveUp(fmt.Errorf("the shell did not answer within %s", greetingTimeout)) })
	defer silence.Stop()

	// A failed write shows as the end of the output, which also has the reason.
	_, _ = io.WriteString(shell, strings.Replace(sessionScript, "BODY\n", s.body, 1))
	out := output{lines: bufio.NewScanner(io.LimitReader(shell, maxOutput))}
	out.lines.Buffer(nil, maxOutput)
	greeting, ok := out.until("host")
	if !ok { // It counts as a refusal, since to repeat a login that fails can lock its user out.
		return nil, Refused(out.explain(cmp.Or(context.Cause(ctx), out.lines.Err(), errors.New("the shell ended before it answered"))))
	}
	silence.Stop()
	if err := checkGreeting(greeting, s.node); err != nil {
		return nil, err
	}

	out.facts, out.other, out.secret = nil, nil, s.secret
	_, _ = fmt.Fprintf(shell, "%d\n%s\n", len(s.paths), strings.Join(s.paths, "\n"))
	switch status, ok := out.until("exit"); {
	case !ok:
		return out.facts, out.explain(cmp.Or(context.Cause(ctx), out.lines.Err(), errors.New("the connection ended before the script did")))
	case status == "0":
		return out.facts, nil
	case len(out.other) == 0:
		return out.facts, refusedf("the script ended with status %s", status)
	}
	return out.facts, Refused(errors.New(strings.Join(out.other, "; ")))
}

func checkPaths(paths []string) error {
	for _, p := range paths {
		if !path.IsAbs(p) || p != path.Clean(p) || strings.ContainsFunc(p, unicode.IsControl) {
			return refusedf("%q is not a plain absolute path", p)
		}
	}
	return nil
}

// output sorts what a shell prints into facts and the rest, such as errors and a login's banner.
type output struct {
	lines  *bufio.Scanner
	facts  Facts
	other  []string
	secret bool
}

// until reads up to the fact that begins with the word, and returns the rest of that.
func (o *output) until(word string) (rest string, found bool) {
	for o.lines.Scan() {
		line := strings.TrimSpace(o.lines.Text())
		fact, isFact := strings.CutPrefix(line, factPrefix)
		if rest, found := strings.CutPrefix(fact, word+" "); isFact && found {
			return rest, true
		}
		if isFact {
			o.facts = append(o.facts, fact)
		} else if line != "" && !o.secret {
			o.other = append(o.other[max(len(o.other)+1-quoted, 0):], fmt.Sprintf("%.300s", line))
		}
	}
	return "", false
}

func (o *output) explain(err error) error {
	if len(o.other) == 0 {
		return err
	}
	return fmt.Errorf("%w: %s", err, strings.Join(o.other, "; "))
}
