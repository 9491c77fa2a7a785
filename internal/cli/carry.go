package cli

import (
	"context"
	"errors"

	"github.com/spf13/pflag"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/plan"
)

// This file is what the commands that change a cluster share: plan, show, ask, and carry out.

func bindTimeout(flags *pflag.FlagSet, timeout *duration) {
	flags.Var(timeout, "timeout", "give up waiting after this long, with exit status 3")
}

// starter is called once the plan has been agreed to. It returns the context in which to carry that out.
type starter func(agreed *view) (context.Context, context.CancelFunc)

// withPlan opens a session, lets prepare set it up, plans the goal, and passes the plan on. The time
// that a person takes to answer is not counted, so planning and carrying out each have the whole timeout.
func (a *app) withPlan(
	ctx context.Context, g *goal, settings drainSettings, yes bool, timeout duration,
	prepare func(*session), then func(*session, *view, starter) error,
) error {
	options, err := settings.options()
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
	planning, cancel := limit(ctx, timeout)
	defer cancel()
	var v *view
	s, err := a.open(planning, act, options)
	if err == nil {
		defer s.close()
		if yes {
			s.host.allowPods()
		}
		if prepare != nil {
			prepare(s)
		}
		v, err = a.planLive(planning, s, g)
	}
	if err != nil && timedOut(planning) {
		return a.unanswered(g.request)
	} else if err != nil {
		return err
	}
	return then(s, v, func(agreed *view) (context.Context, context.CancelFunc) {
		if h := hostNamed(agreed.state, agreed.Host); h != nil && h.Node != nil {
			g.request.NodeUID = h.Node.UID // What was agreed to was this very Node.
		}
		s.host.allowPods()
		shown = a.newProgress()
		s.Progress = shown.plan
		return limit(ctx, timeout)
	})
}

// review shows the plan and reports whether to go on with it.
func (a *app) review(ctx context.Context, v *view, yes bool, question string) (bool, error) {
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
	if v.Reason == plan.NeedsWatching && !hasStep {
		return false, errUnwatched
	}
	err := a.confirm(ctx, yes, question)
	return err == nil, err
}

func (a *app) confirm(ctx context.Context, yes bool, question string) error {
	switch {
	case yes:
		return nil
	case !isTerminal(a.stdin):
		return usagef("there is no terminal to ask on, so nothing was changed; give --yes to go ahead")
	case a.agrees(ctx, question):
		return nil
	}
	return errors.New("not confirmed, so nothing was changed")
}

// orWithoutHost does the work, and again without host access if that fails and was not asked for by name.
func (a *app) orWithoutHost(ctx context.Context, s *session, request *plan.Request, yes bool, work func() (plan.Plan, error)) (plan.Plan, error) {
	p, err := work()
	if err != nil || p.Reason != plan.HostAccessFailed || !s.dropHost(request, p.Message) {
		return p, err
	}
	a.log.section(yellow, "NOTE", sentences(p.Message, "without host access, clients of its API server hang until the host is stopped")...)
	if yes || a.agrees(ctx, "Go on without?") {
		return work()
	}
	return p, nil
}

// end makes the last plan the command's result. To run out of time is no error: that plan says what was waited for.
func (a *app) end(ctx context.Context, v *view, request plan.Request, err error) error {
	switch {
	case v.Verdict == "" && timedOut(ctx):
		return a.unanswered(request)
	case v.Verdict == "":
		return err
	case timedOut(ctx):
		err = nil
	}
	if err == nil || errors.Is(err, errUnwatched) {
		a.log.line("")
		a.finish(v)
	} else {
		a.conclude(v)
	}
	return err
}

// unanswered finishes a command whose --timeout passed before there was any plan.
func (a *app) unanswered(request plan.Request) error {
	p, err := plan.Remove(plan.State{
		Unobserved: plan.NotConnected, HostsProblem: "--timeout passed before the cluster had been read, so nothing was changed",
	}, request, a.policy)
	if err == nil {
		a.finish(&view{Plan: p, next: sentences("check any credential plugin of the kubeconfig too, or allow longer")})
	}
	return err
}
