package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

func (a *app) sweepCommand() *cobra.Command {
	var apply bool
	timeout := duration(15 * time.Second)
	cmd := &cobra.Command{
		Use:   "sweep",
		Short: "Report what earlier removals left behind, or clear it with --apply",
		Long: `Report members that match no host and that do not answer, and deleted Nodes that only the
distro's finalizers hold. With --apply, clear them.

A member must be seen to stay that way for --grace, so give --timeout the time for that.
To remove one now, name it: offramp remove --member HEXID.`,
		Example: a.examples(`offramp sweep
offramp sweep --apply
offramp sweep --apply --timeout 6m`),
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.action(func(ctx context.Context, _ []string) error { return a.sweep(ctx, apply, timeout) }),
	}
	cmd.Flags().BoolVar(&apply, "apply", false, "clear the leftovers")
	cmd.Flags().Var(&timeout, "timeout", "with --apply, sit out waits that end within this long; 0 is any wait")
	a.bindGrace(cmd)
	return cmd
}

func (a *app) sweep(ctx context.Context, apply bool, timeout duration) error {
	s, err := a.open(ctx, act, drain.Options{})
	if err != nil {
		return err
	}
	defer s.close()
	var p plan.Plan
	if apply {
		s.host.allowPods()
	}
	if !apply || s.lacksEtcd() {
		err := s.withEtcd(ctx, func() (err error) {
			if p, err = s.SweepReport(ctx); s.lacksEtcd() && p.Reason == plan.EtcdUnreachable {
				return membership.ErrNoEtcd
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if apply {
		if p, err = a.applySweep(ctx, s, timeout); err != nil {
			return err
		}
	}
	v := &view{Plan: p}
	a.advise(v, s.distroName())
	if !apply && (p.Verdict == plan.Proceed || p.Reason == plan.GracePeriod) {
		v.next = append(v.next, item{text: "nothing was changed; this watches through any grace period, and clears what is due:"}, a.suggest("sweep", "--apply", "--timeout=0"))
	}
	if apply && p.Reason == plan.GracePeriod {
		v.next = append(v.next, item{text: "a gap in the watch can start the grace period again; this watches through it:"}, a.suggest("sweep", "--apply", "--timeout=0"))
	}
	a.finish(v)
	return nil
}

// applySweep takes one step after another, and stops at a wait that would outlast the timeout.
func (a *app) applySweep(ctx context.Context, s *session, timeout duration) (plan.Plan, error) {
	s.Progress = a.newProgress().plan
	deadline := time.Now().Add(time.Duration(timeout))
	for {
		p, err := s.Sweep(ctx)
		tooLong := p.Verdict == plan.Wait && timeout > 0 && time.Until(deadline) < p.RetryAfter
		finished := p.Verdict == plan.Done || p.Verdict == plan.Blocked
		if err != nil || finished || tooLong {
			return p, err
		}
		select {
		case <-time.After(p.RetryAfter):
		case <-ctx.Done():
			return p, ctx.Err()
		}
	}
}
