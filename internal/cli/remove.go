package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/offramp/offramp/drain"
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
	flags.Var(&r.timeout, "timeout", "give up waiting after this long, with exit status 3")
	a.bindRemovalPolicy(cmd)
	a.group(cmd, drainFlags, func(flags *pflag.FlagSet) { r.settings.bind(flags, true) })
	return cmd
}

func (a *app) remove(ctx context.Context, r *removal) error {
	options, err := r.settings.options()
	if err != nil {
		return err
	}
	options.EvictTimeout = drain.Never // A drain may take as long as it makes progress.
	var shown *progress                // The drain's preview is not progress.
	options.Progress = func(report drain.Report) {
		if shown != nil {
			shown.drain(report)
		}
	}
	r.request.SpareMachines, r.request.Unwatched = true, !r.attended(a)
	// The time that a person takes to answer is not counted, so each part has the whole timeout.
	planning, cancel := limit(ctx, r.timeout)
	defer cancel()
	var v *view
	s, err := a.open(planning, act, options)
	if err == nil {
		defer s.close()
		if r.yes {
			s.host.allowPods()
		}
		if r.shiftCommand != "" {
			shifter := newBackground(ctx, a.hook("shift", r.shiftCommand, "so the member is kept"))
			defer shifter.close()
			s.ShiftTraffic, r.request.ShiftTraffic = shifter.poll, true
		}
		v, err = a.planLive(planning, s, &r.goal)
	}
	if err != nil && timedOut(planning) {
		return a.unanswered(r.request)
	} else if err != nil {
		return err
	}
	if goOn, err := a.review(ctx, r, v); !goOn {
		return err
	}
	if h := hostNamed(v.state, v.Host); h != nil && h.Node != nil {
		r.request.NodeUID = h.Node.UID // What was agreed to was this very Node.
	}
	// With --yes and no view of etcd yet, there is nothing that the removal could be bounded by.
	if blind := v.Before.Voters == 0 && v.Verdict == plan.Wait; !blind || !r.yes {
		r.request.Confirmed = v.Confirmation()
	}

	s.host.allowPods()
	shown = a.newProgress()
	ctx, cancel = limit(ctx, r.timeout)
	defer cancel()
	p, err := a.carryOut(ctx, s, r, shown, v.state.Traits)
	if err == nil && p.Reason == plan.HostAccessFailed && s.dropHost(&r.request, p.Message) {
		a.log.section(yellow, "NOTE", sentences(p.Message, "without host access, clients of its API server hang until the host is stopped")...)
		if r.yes || a.agrees(ctx, "Go on without?") {
			p, err = a.carryOut(ctx, s, r, shown, v.state.Traits)
		}
	}
	switch {
	case p.Verdict == "" && timedOut(ctx):
		return a.unanswered(r.request)
	case p.Verdict == "":
		return err
	case timedOut(ctx):
		err = nil
	case p.Reason == plan.NeedsWatching:
		err = errUnwatched
	}
	end := &view{Plan: p}
	a.advise(end, v.state.Distro)
	if p.Reason == plan.HostNotStopped || p.Reason == plan.AddressReused {
		end.next = append(end.next, a.suggest("remove", requestWords(r.stopped())...))
	}
	if errors.Is(err, errUnwatched) || err == nil {
		a.log.line("")
		a.finish(end)
	} else {
		a.conclude(end)
	}
	if exposed := p.MemberGone() && needsWatching(p, v.state.Traits); exposed {
		a.log.section(red, "DANGER", item{text: "Nothing is watching now, and a placeholder lasts five minutes at most. If the server joins again, " +
			"stopping it loses quorum: run this again, with --stop-services or --stop-command or in a terminal, before you stop it."})
	}
	return err
}

// review shows the plan and reports whether to go on with it.
func (a *app) review(ctx context.Context, r *removal, v *view) (bool, error) {
	if v.Reason == plan.OwnedByMachine {
		v.next = []item{deleteMachine(hostNamed(v.state, v.Host))}
	}
	_, hasStep := v.Next()
	stuck := v.Verdict == plan.Blocked && !hasStep && !v.HostMayStop && v.Reason != plan.NeedsWatching
	// With the API server down it is not known whose Node this is, nor what would be agreed to.
	if stuck || !v.state.HostsKnown {
		v.caption = append(v.caption, "nothing was changed")
		a.advise(v, v.state.Distro)
		a.finish(v)
		return false, nil
	}
	a.conclude(v)
	if v.Verdict == plan.Done && v.Record.Equal(v.state.Record) {
		a.finish(v)
		return false, nil
	}
	a.screen.view(v)
	a.log.line("")
	switch {
	case v.Reason == plan.NeedsWatching && !hasStep:
		return false, errUnwatched
	case r.yes:
		return true, nil
	case !isTerminal(a.stdin):
		return false, usagef("there is no terminal to ask on, so nothing was changed; give --yes to go ahead")
	}
	if a.agrees(ctx, "Remove "+targetName(v.Plan)+"?") {
		return true, nil
	}
	return false, errors.New("not confirmed, so nothing was changed")
}

func targetName(p plan.Plan) string { return cmp.Or(p.Host, "member "+p.Member.String()) }

// attended reports whether the host will be stopped while offramp runs.
func (r *removal) attended(a *app) bool {
	return r.stopCommand != "" || r.request.StopServices || r.request.HostStopped || isTerminal(a.stdin)
}

const keepsNode = "so the Node is kept"

func (a *app) carryOut(ctx context.Context, s *session, r *removal, shown *progress, traits plan.Traits) (plan.Plan, error) {
	s.Progress = shown.plan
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

// unanswered finishes a removal whose --timeout passed before there was any plan.
func (a *app) unanswered(request plan.Request) error {
	p, err := plan.Remove(plan.State{
		Unobserved: plan.NotConnected, HostsProblem: "--timeout passed before the cluster had been read, so nothing was changed",
	}, request, a.policy)
	if err == nil {
		a.finish(&view{Plan: p, next: sentences("check any credential plugin of the kubeconfig too, or allow longer")})
	}
	return err
}
