package cli

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/plan"
)

// absence is the part of a command line that suspend and reboot share.
type absence struct {
	goal
	settings drainSettings
	yes      bool
	timeout  duration
}

func (a *app) bindAbsence(cmd *cobra.Command, s *absence) {
	s.down = true
	flags := cmd.Flags()
	flags.BoolVarP(&s.yes, "yes", "y", false, "do not ask")
	s.bindSkipDrain(flags)
	bindTimeout(flags, &s.timeout)
	a.group(cmd, policyFlags, func(flags *pflag.FlagSet) {
		a.bindCommonPolicy(flags)
		a.bindOutage(flags)
	})
	a.group(cmd, drainFlags, func(flags *pflag.FlagSet) { s.settings.bind(flags, true) })
}

func (a *app) suspendCommand() *cobra.Command {
	var s absence
	cmd := &cobra.Command{
		Use:   "suspend NODE",
		Short: "Make a control-plane Node ready to go down for a while",
		Long: `Check that quorum and the API can spare the host, record that it counts as down, drain it
and move leadership away. With host access, stop its controllers and API server too, until
it reboots. Exit status 0 means that it may go down. Until it is resumed, other
removals and absences wait.`,
		Example: a.examples(`offramp suspend cp-1 --yes && ssh cp-1 systemctl reboot
offramp resume cp-1 --rebooted
offramp plan cp-1 --down`),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeNodes(true),
		RunE: a.action(func(ctx context.Context, args []string) error {
			s.request.Host = nodeName(args[0])
			return a.suspend(ctx, &s)
		}),
	}
	a.bindAbsence(cmd, &s)
	return cmd
}

func (a *app) suspend(ctx context.Context, s *absence) error {
	return a.withPlan(ctx, &s.goal, s.settings, s.yes, s.timeout, nil, func(session *session, v *view, start starter) error {
		if goOn, err := a.review(ctx, v, s.yes, "Suspend "+v.Host+"?"); !goOn {
			return err
		}
		ctx, cancel := start(v)
		defer cancel()
		p, err := a.orWithoutHost(ctx, session, &s.request, s.yes, func() (plan.Plan, error) { return session.Suspension(s.request).Run(ctx) })
		end := &view{Plan: p}
		if a.advise(end, v.state.Distro); p.HostMayStop {
			end.next = append(end.next, item{text: "once you have told it to reboot:"}, a.suggest("resume", "--rebooted", operand(p.Host)))
		} else if countsAsDown(p) {
			end.next = append(end.next, item{text: "it counts as down, but must not go down; to take it back:"}, a.suggest("resume", operand(p.Host)))
		}
		return a.end(ctx, end, s.request, err)
	})
}

// countsAsDown looks at the steps too, since a plan's record is the one that it would store.
func countsAsDown(p plan.Plan) bool {
	return p.Record.Suspended(p.Host) && (len(p.Steps) == 0 || p.Steps[0].Kind != plan.RecordAbsence)
}

func (a *app) resumeCommand() *cobra.Command {
	var request plan.Request
	var timeout duration
	cmd := &cobra.Command{
		Use:   "resume NODE",
		Short: "Wait until a suspended Node is back, and put it to work again",
		Long: `Wait until the host's member passes a linearizable read, and so has caught up, and its Node
and API server work. Then uncordon it, if offramp cordoned it, and let other work go on.

After telling a host to reboot, give --rebooted: until it begins to, it looks as if it were back.`,
		Example: a.examples(`offramp resume cp-1 --rebooted
offramp resume cp-1 --timeout 20m`),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeNodes(true),
		RunE: a.action(func(ctx context.Context, args []string) error {
			request.Host = nodeName(args[0])
			ctx, cancel := limit(ctx, timeout)
			defer cancel()
			return a.resume(ctx, request)
		}),
	}
	cmd.Flags().BoolVar(&request.Rebooted, "rebooted", false, "also wait until its Node shows a new boot ID")
	bindTimeout(cmd.Flags(), &timeout)
	a.group(cmd, policyFlags, a.bindWaitDeadline)
	return cmd
}

func (a *app) resume(ctx context.Context, request plan.Request) error {
	s, err := a.open(ctx, act, drain.Options{})
	if err != nil {
		return err
	}
	defer s.close()
	s.host.allowPods()
	s.Progress = a.newProgress().plan
	var p plan.Plan
	if err = s.useHost(&request); err == nil {
		err = s.withEtcd(ctx, func() (err error) {
			p, err = s.Resumption(request).Run(ctx)
			return err
		})
	}
	end := &view{Plan: p}
	a.advise(end, s.distroName())
	return a.end(ctx, end, request, err)
}
