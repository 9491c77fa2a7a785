package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Prefix is shell text that runs the command after it on a host, as root and with its standard
// input, such as `ssh "root@$OFFRAMP_ADDRESS"` or `ssh "$OFFRAMP_NODE" sudo`. It learns of the
// host only through those two variables, each empty unless it is a valid name or address.
type Prefix string

// Local is this machine, for a process that is root there.
const Local Prefix = ""

// Open implements [Access].
func (p Prefix) Open(_ context.Context, node *corev1.Node, _ Needs) (io.ReadWriteCloser, error) {
	var internal, others []string
	for _, a := range node.Status.Addresses {
		if a.Type == corev1.NodeInternalIP {
			internal = append(internal, a.Address)
		} else {
			others = append(others, a.Address)
		}
	}
	cmd := exec.Command("sh", "-c", string(p)+" sh")
	cmd.Env = append(os.Environ(), Environment([]string{node.Name}, append(internal, others...))...)
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, errors.Join(err, input.Close())
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return nil, Refused(fmt.Errorf("starting a shell: %w", err))
	}
	return stream{output, input, sync.OnceValue(func() error {
		_, _ = input.Close(), output.Close() // The end of its input ends a shell that is idle.
		defer time.AfterFunc(time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait() // What it printed says how it went.
		return nil
	})}, nil
}

// stream joins the three sides of a shell.
type stream struct {
	io.Reader
	io.Writer
	close func() error
}

func (s stream) Close() error { return s.close() }
