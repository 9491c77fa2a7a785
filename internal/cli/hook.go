package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/plan"
)

// hostWork is something that a person, or their command, does about a host.
type hostWork func(context.Context, plan.Host) error

// background does such work while the library goes on watching the cluster, however long it takes.
type background struct {
	ctx      context.Context
	cancel   context.CancelFunc
	work     hostWork
	finished chan struct{}
	err      error
}

func newBackground(ctx context.Context, work hostWork) *background {
	b := &background{work: work}
	b.ctx, b.cancel = context.WithCancel(ctx)
	return b
}

// poll is a callback for the library. Its first call starts the work.
func (b *background) poll(_ context.Context, target plan.Host, _ plan.Step) (bool, error) {
	if b.finished == nil {
		b.finished = make(chan struct{})
		go func() {
			defer close(b.finished)
			b.err = b.work(b.ctx, target)
		}()
	}
	select {
	case <-b.finished:
		return b.err == nil, b.err
	case <-time.After(50 * time.Millisecond): // Spares a quick command a whole round.
		return false, nil
	}
}

// close ends the work, if it is still going on.
func (b *background) close() {
	b.cancel()
	if b.finished != nil {
		<-b.finished
	}
}

// hook runs the user's own text in a shell. What the cluster says reaches it only through
// the environment. otherwise says what follows from its failure.
func (a *app) hook(name, text, otherwise string) hostWork {
	return func(ctx context.Context, target plan.Host) error {
		deadline := a.policy.WithDefaults().WaitDeadline
		a.log.line(fmt.Sprintf("running the %s command, for up to %s", name, deadline))
		ctx, cancel := context.WithTimeout(ctx, deadline)
		defer cancel()
		cmd := exec.CommandContext(ctx, "sh", "-c", text)
		cmd.Env = append(os.Environ(), host.Environment([]string{target.NodeName, target.Name}, target.Addresses)...)
		cmd.Stdout, cmd.Stderr = a.stderr, a.stderr
		cmd.WaitDelay = 5 * time.Second
		// Outside the terminal's own process group, ssh could not ask for a password.
		endGently(cmd, !isTerminal(a.stdin))
		switch err := cmd.Run(); {
		case err == nil:
			return nil
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return a.hookOverdue(name, otherwise)
		default:
			return fmt.Errorf("the %s command failed (%w), %s", name, err, otherwise)
		}
	}
}

func (a *app) hookOverdue(name, otherwise string) error {
	return fmt.Errorf("the %s command did not finish within %s (--wait-deadline allows longer), %s", name, a.policy.WithDefaults().WaitDeadline, otherwise)
}
