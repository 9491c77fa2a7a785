package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/offramp/offramp/plan"
)

// stopper stops a host in the background, because the library must go on watching
// for the server to join again however long that takes.
type stopper struct {
	ctx      context.Context
	cancel   context.CancelFunc
	stop     func(context.Context, plan.Host) error
	finished chan struct{}
	err      error
}

func newStopper(ctx context.Context, stop func(context.Context, plan.Host) error) *stopper {
	s := &stopper{stop: stop}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// poll is the library's StopHost callback. Its first call starts the work.
func (s *stopper) poll(_ context.Context, host plan.Host, _ plan.Step) (bool, error) {
	if s.finished == nil {
		s.finished = make(chan struct{})
		go func() {
			defer close(s.finished)
			s.err = s.stop(s.ctx, host)
		}()
	}
	select {
	case <-s.finished:
		return s.err == nil, s.err
	case <-time.After(50 * time.Millisecond): // Spares a quick command a whole round.
		return false, nil
	}
}

// close ends the work, if it is still going on.
func (s *stopper) close() {
	s.cancel()
	if s.finished != nil {
		<-s.finished
	}
}

// runStopCommand runs the user's own text in a shell. What the cluster says reaches it
// only through the environment.
func (a *app) runStopCommand(ctx context.Context, text string, host plan.Host, deadline time.Duration) error {
	a.log.line("running the stop command, for up to " + deadline.String())
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-c", text)
	cmd.Env = append(os.Environ(), stopEnvironment(host)...)
	cmd.Stdout, cmd.Stderr = a.stderr, a.stderr
	cmd.WaitDelay = 5 * time.Second
	// Outside the terminal's own process group, ssh could not ask for a password.
	endGently(cmd, !isTerminal(a.stdin))
	switch err := cmd.Run(); {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return stopCommandOverdue(deadline)
	default:
		return fmt.Errorf("the stop command failed (%w), so the Node is kept", err)
	}
}

func stopCommandOverdue(deadline time.Duration) error {
	return fmt.Errorf("the stop command did not finish within %s (--wait-deadline allows longer), so the Node is kept", deadline)
}

// stopEnvironment describes the target. A kubelet chooses its own addresses, so any
// that ssh could take for an option is passed over.
func stopEnvironment(host plan.Host) []string {
	isIP := func(text string) bool { ip, err := netip.ParseAddr(text); return err == nil && ip.Zone() == "" }
	isName := func(text string) bool { return len(validation.IsDNS1123Subdomain(strings.ToLower(text))) == 0 }
	first := func(valid func(string) bool, texts ...string) string {
		if i := slices.IndexFunc(texts, valid); i >= 0 {
			return texts[i]
		}
		return ""
	}
	return []string{
		"OFFRAMP_NODE=" + first(isName, host.NodeName, host.Name),
		"OFFRAMP_ADDRESS=" + cmp.Or(first(isIP, host.Addresses...), first(isName, host.Addresses...)),
	}
}

var errNoAnswer = errors.New("no answer was given")

// ask puts a question on the terminal and returns the answer in lower case.
func (a *app) ask(ctx context.Context, question string) (string, error) {
	fmt.Fprint(a.stderr, a.log.paint(bold, question)+" ")
	answer := make(chan string, 1)
	go func() { // A read cannot be cancelled. If ctx ends first, so does the process.
		defer close(answer)
		if line, err := a.answers.ReadString('\n'); err == nil {
			answer <- strings.ToLower(strings.TrimSpace(line))
		}
	}()
	select {
	case text, ok := <-answer:
		if ok {
			return text, nil
		}
		a.log.line("")
		return "", errNoAnswer
	case <-ctx.Done():
		a.log.line("")
		return "", ctx.Err()
	}
}

// askUntilStopped wants a whole word, which a key pressed during the drain does not give.
func (a *app) askUntilStopped(ctx context.Context, name string) error {
	a.log.section(yellow, "STOP", sentences(
		"Stop "+name+" for good now: power it off, or disable and stop its service.",
		"Until then it may join again, so offramp keeps watching. Leave this running.")...)
	for {
		if answer, err := a.ask(ctx, `Type "stopped" once it is off:`); err != nil || answer == "stopped" {
			return err
		}
	}
}
