// Package host runs a script as root on a Node's host: on this machine, through a shell
// prefix such as ssh, or through a temporary pod.
//
// Whichever the way, the shell first says which host it is on, and is given no work unless
// that is the Node's. Nothing from the cluster becomes part of a script: paths follow as
// lines of data, which the shell reads and never parses.
package host

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Access is a way to be root on hosts. [Local], [Prefix] and [*Pod] implement it.
type Access interface {
	// Open starts sh on what it takes to be the Node's host. Writes go to the shell's standard
	// input, and reads come from its output and errors. Close ends it, and unblocks a read.
	Open(ctx context.Context, node *corev1.Node, needs Needs) (io.ReadWriteCloser, error)
}

// Checker is also implemented by an [Access] that can tell, without doing anything to a host,
// that it would be turned away.
type Checker interface {
	Check(ctx context.Context, node *corev1.Node, needs Needs) error
}

// Needs are all that a shell must be able to do, so that a pod is given no more.
type Needs struct {
	// Files are those that it reads.
	Files []string
	// Systemd says that it starts a service.
	Systemd bool
}

// The errors of this package wrap these, where they apply. Any other may pass by itself.
var (
	// ErrWrongHost says that the shell was not on the Node's host. It was given nothing to do.
	ErrWrongHost = errors.New("it is the wrong host")
	// ErrRefused says that trying again will not help, as when RBAC forbids the pod or a script fails.
	ErrRefused = errors.New("refused")
	// ErrKubeletDown says that the API server was turned away at the kubelet's port.
	ErrKubeletDown = errors.New("the kubelet does not listen")
)

type refusal struct{ error }

func (r refusal) Unwrap() []error { return []error{r.error, ErrRefused} }

// Refused returns an error that reads as err does, and wraps both it and [ErrRefused].
func Refused(err error) error { return refusal{err} }

func refusedf(format string, args ...any) error { return Refused(fmt.Errorf(format, args...)) }

// Script changes a host. systemd runs it there, so that it ends even if we, or our connection, do not last.
type Script struct {
	// Text is POSIX shell, run with -eu for at most 100 seconds. It must hold nothing that came
	// from the cluster. A line of its output that begins "offramp: " is one of the [Facts].
	Text string
	// Dir is an absolute path, which the script finds in $dir.
	Dir string
}

// Facts are what a script reported, in order.
type Facts []string

// Has reports whether the script reported exactly that.
func (f Facts) Has(fact string) bool { return slices.Contains(f, fact) }

// Values returns what follows the word, in each fact that begins with it.
func (f Facts) Values(word string) (values []string) {
	for _, fact := range f {
		if value, ok := strings.CutPrefix(fact, word+" "); ok {
			values = append(values, value)
		}
	}
	return values
}

// Check reports why [Run] would fail, as far as that shows without touching the host.
func Check(ctx context.Context, access Access, node *corev1.Node) error {
	if err := checkIdentifiable(node); err != nil {
		return err
	}
	if checker, ok := access.(Checker); ok {
		return checker.Check(ctx, node, Needs{Systemd: true})
	}
	return nil
}

// Run runs a script on the Node's host, and waits for it. With an error, the facts are those
// that arrived before it; unless the error wraps [ErrRefused], the script may still be running.
func Run(ctx context.Context, access Access, node *corev1.Node, script Script) (Facts, error) {
	body := "script=" + quote(script.Text) + "\n" + jobScript
	return session{node: node, needs: Needs{Systemd: true}, body: body, paths: []string{script.Dir}}.run(ctx, access)
}

// ReadFiles returns the contents of small files on the Node's host. They stay in memory,
// and no error quotes them.
func ReadFiles(ctx context.Context, access Access, node *corev1.Node, paths ...string) ([][]byte, error) {
	facts, err := session{node: node, needs: Needs{Files: paths}, body: readScript, paths: paths, secret: true}.run(ctx, access)
	encoded := facts.Values("file")
	switch {
	case facts.Has("unreadable") && len(encoded) < len(paths):
		return nil, refusedf("%s cannot be read", paths[len(encoded)])
	case err != nil:
		return nil, err
	case len(encoded) != len(paths):
		return nil, fmt.Errorf("%d files arrived, of %d", len(encoded), len(paths))
	}
	files := make([][]byte, len(paths))
	for i := range files {
		if files[i], err = base64.StdEncoding.DecodeString(strings.TrimSuffix(encoded[i], ".")); err != nil {
			return nil, fmt.Errorf("%s arrived damaged", paths[i])
		}
	}
	return files, nil
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
