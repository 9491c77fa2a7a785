package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/offramp/offramp/plan"
)

// removal is the command line of remove.
type removal struct {
	goal
	settings                  drainSettings
	yes                       bool
	stopCommand, shiftCommand string
	timeout                   duration
}

// errUnwatched is how the command puts [plan.NeedsWatching], since the cure is another command line.
var errUnwatched = usagef("this server would join again by itself, and stopping it after that would lose quorum, " +
	"so offramp must watch until it is stopped: give --stop-services or --stop-command, run in a terminal, or give --host-stopped if it is already off")

func (a *app) removeCommand() *cobra.Command {
	var r removal
	cmd := &cobra.Command{
		Use:   "remove NODE | --member HEXID",
		Short: "Drain a control-plane Node, remove its etcd member and delete it",
		Long: `Show the plan, ask, and carry it out, checking again before every step. Ctrl-C stops it
safely, and the same command resumes.

Where it can be root on the host, as through a temporary pod, it first stops the
controllers and the API server there, so that clients do not notice. If the removal does
not follow, the host starts them again by itself.

With --stop-services it then stops and disables the distro on the host, and deletes the
Node. With --stop-command it runs that in a shell instead, with OFFRAMP_NODE and
OFFRAMP_ADDRESS in its environment. With neither, it exits 3 and keeps the Node; stop
the host and run it again with --host-stopped.`,
		Example: a.examples(`offramp remove cp-1 --stop-services
offramp remove cp-1
offramp remove cp-1 --host-stopped
offramp remove cp-1 --yes ` + stopExample + `
offramp remove --member 6a405fa76062f71c`),
		Args:              r.args(""),
		ValidArgsFunction: a.completeNodes(true),
	}
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		// An unset variable in a script must not pass for a step that was taken.
		for _, name := range []string{"stop-command", "shift-command"} {
			if f := cmd.Flags().Lookup(name); f.Changed && strings.TrimSpace(f.Value.String()) == "" {
				return usagef("--%s is empty", name)
			}
		}
		return a.remove(ctx, &r)
	})
	flags := cmd.Flags()
	r.bindMember(flags)
	r.bindSteps(flags)
	flags.BoolVarP(&r.yes, "yes", "y", false, "do not ask")
	flags.StringVar(&r.stopCommand, "stop-command", "", "shell `command` that stops the host for good, and exits 0 once it is off")
	flags.StringVar(&r.shiftCommand, "shift-command", "", "shell `command` that takes the host out of the API's load balancer, before anything there is stopped")
	cmd.MarkFlagsMutuallyExclusive("stop-services", "stop-command")
	bindTimeout(flags, &r.timeout)
	a.bindRemovalPolicy(cmd)
	a.group(cmd, drainFlags, func(flags *pflag.FlagSet) { r.settings.bind(flags, true) })
	return cmd
}

func (a *app) remove(ctx context.Context, r *removal) error {
	r.request.SpareMachines, r.request.Unwatched = true, !r.attended(a)
	var prepare func(*session)
	if r.shiftCommand != "" {
		shifter := newBackground(ctx, a.hook("shift", r.shiftCommand, "so the member is kept"))
		defer shifter.close()
		prepare = func(s *session) { s.ShiftTraffic, r.request.ShiftTraffic = shifter.poll, true }
	}
	return a.withPlan(ctx, &r.goal, r.settings, r.yes, r.timeout, prepare, func(s *session, v *view, start starter) error {
		if v.Reason == plan.OwnedByMachine {
			v.next = []item{deleteMachine(hostNamed(v.state, v.Host))}
		}
		if goOn, err := a.review(ctx, v, r.yes, "Remove "+targetName(v.Plan)+"?"); !goOn {
			return err
		}
		// With --yes and no view of etcd yet, there is nothing that the removal could be bounded by.
		if blind := v.Before.Voters == 0 && v.Verdict == plan.Wait; !blind || !r.yes {
			r.request.Confirmed = v.Confirmation()
		}
		ctx, cancel := start(v)
		defer cancel()
		p, err := a.orWithoutHost(ctx, s, &r.request, r.yes, func() (plan.Plan, error) { return a.carryOut(ctx, s, r, v.state.Traits) })
		return a.endRemoval(ctx, r, p, v.state, err)
	})
}

func (a *app) endRemoval(ctx context.Context, r *removal, p plan.Plan, state *plan.State, err error) error {
	if p.Reason == plan.NeedsWatching {
		err = errUnwatched
	}
	end := &view{Plan: p}
	a.advise(end, state.Distro)
	if p.Reason == plan.HostNotStopped || p.Reason == plan.AddressReused {
		end.next = append(end.next, a.suggest("remove", requestWords(r.stopped())...))
	}
	err = a.end(ctx, end, r.request, err)
	if exposed := p.MemberGone() && needsWatching(p, state.Traits); exposed {
		a.log.section(red, "DANGER", item{text: "Nothing is watching now, and a placeholder lasts five minutes at most. If the server joins again, " +
			"stopping it loses quorum: run this again, with --stop-services or --stop-command or in a terminal, before you stop it."})
	}
	return err
}

func targetName(p plan.Plan) string { return cmp.Or(p.Host, "member "+p.Member.String()) }

// attended reports whether the host will be stopped while offramp runs.
func (r *removal) attended(a *app) bool {
	return r.stopCommand != "" || r.request.StopServices || r.request.HostStopped || isTerminal(a.stdin)
}

const keepsNode = "so the Node is kept"

func (a *app) carryOut(ctx context.Context, s *session, r *removal, traits plan.Traits) (plan.Plan, error) {
	stopWith := func(stop hostWork) (plan.Plan, error) {
		stopper := newBackground(ctx, stop)
		defer stopper.close()
		s.StopHost = stopper.poll
		return s.Run(ctx, r.request)
	}
	if r.stopCommand != "" {
		p, err := stopWith(a.hook("stop", r.stopCommand, keepsNode))
		if err == nil && p.Reason == plan.HostNotStopped { // The library's deadline came first.
			err = a.hookOverdue("stop", keepsNode)
		}
		return p, err
	}
	p, err := s.Run(ctx, r.request)
	if err == nil && p.Reason == plan.HostNotStopped && needsWatching(p, traits) && isTerminal(a.stdin) {
		return stopWith(func(ctx context.Context, _ plan.Host) error { return a.askUntilStopped(ctx, targetName(p)) })
	}
	return p, err
}
