package membership

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/plan"
)

const (
	// confirmWithin is how long we try to learn how a script ended, after it has cut our way to
	// the host. It outlasts a stop of the API server, and leaves most of [plan.HoldTime].
	confirmWithin = 8 * time.Second
	confirmEvery  = 100 * time.Millisecond

	// A script says stopping before it stops something that our connection may pass through,
	// and deaf once an API server takes no more connections and is about to be killed.
	stopping = "stopping"
	deaf     = "deaf"
)

var hostStepKinds = []plan.StepKind{plan.HoldService, plan.StopControllers, plan.StopAPIServer, plan.KeepStopped, plan.StopServices, plan.RestoreHost}

// hostSteps returns the kinds of step that we have both the access and a script for.
func (r *Remover) hostSteps(o *observation) []plan.StepKind {
	scripter, ok := o.adapter.(Scripter)
	if !ok || r.Host == nil || !o.scope.actsOnHost {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(hostStepKinds), func(kind plan.StepKind) bool {
		_, offered := scripter.Script(plan.Step{Kind: kind}, &corev1.Node{})
		return !offered
	})
}

// hostCheck returns the check that a plan's steps on the host call for. Once the member has
// gone there is none: they are then tried, and stand in nobody's way.
func hostCheck(p plan.Plan) (check plan.Step, needed bool) {
	i := slices.IndexFunc(p.Steps, plan.Step.OnHost)
	if i < 0 || p.MemberGone() || p.Reason == plan.MemberReturned || p.Steps[0].Undoes() || !p.Steps[i].Leaves() {
		return check, false
	}
	return plan.Step{Kind: plan.CheckHost, Host: p.Steps[i].Host}, true
}

// previewHost returns what is known to stand in the way of the host access, without using it.
func (d *driver) previewHost(ctx context.Context, p plan.Plan) []plan.Attempt {
	check, needed := hostCheck(p)
	if !needed {
		return nil
	}
	if err := host.Check(ctx, d.Host, d.seen.node(check.Host)); err != nil {
		return []plan.Attempt{hostAttempt(check, err)}
	}
	return nil
}

// checkHost reaches the host once in a run, before anything is changed. Step does not, as it
// would at every pass of a drain; each script proves its host in any case.
func (d *driver) checkHost(ctx context.Context, p plan.Plan) (a plan.Attempt, failed bool) {
	check, needed := hostCheck(p)
	if !needed || !d.blocking || d.hostChecked {
		return a, false
	}
	_, err := d.runScript(ctx, check)
	d.hostChecked = err == nil
	return hostAttempt(check, err), err != nil
}

// onHost carries out a step by its script.
func (d *driver) onHost(ctx context.Context, step plan.Step) (plan.Attempt, error) {
	run := d.runScript
	if step.Kind == plan.StopControllers {
		run = d.stopControllers
	}
	facts, err := run(ctx, step)
	cutOff := facts.Has(stopping) && !errors.Is(err, host.ErrRefused)
	switch {
	case err == nil:
	case cutOff && step.Kind == plan.StopAPIServer && facts.Has(deaf):
		err = nil // We were connected through it.
	case cutOff || step.Kind == plan.StopServices && step.StopsItself:
		err = d.confirm(ctx, step)
	case step.Kind == plan.KeepStopped && errors.Is(err, host.ErrKubeletDown):
		err = nil // The host was quicker.
	}
	a := hostAttempt(step, err)
	switch {
	case ctx.Err() != nil:
		return a, ctx.Err()
	case step.Kind == plan.StopServices && err == nil:
		d.hostIsOff()
	case step.Kind == plan.KeepStopped || step.Kind == plan.RestoreHost || err == nil:
		a = d.remember(a)
	}
	return a, nil
}

// confirm learns the end of what a host is doing out of our sight. A script that is run again waits for the
// one before it. And one that stops the kubelet has disabled it first, so a closed port says as much.
func (d *driver) confirm(ctx context.Context, step plan.Step) (err error) {
	for began := d.now(); d.now().Sub(began) < confirmWithin && ctx.Err() == nil; {
		_, err = d.runScript(ctx, step)
		if err == nil || errors.Is(err, host.ErrKubeletDown) && step.Kind != plan.StopAPIServer {
			return nil
		}
		d.Cluster.Await(ctx, nil, confirmEvery)
	}
	if step.Kind != plan.StopAPIServer {
		return err
	}
	// A kubelet cannot admit us without its API server. The stop was under way, and only clients depend on it.
	d.warn(plan.Finding{
		Reason: plan.NotChecked, Object: plan.Object{Kind: "Host", Name: step.Host},
		Message: "the API server on " + step.Host + " was being stopped, and the end of that was not seen",
	})
	return nil
}

func (d *driver) runScript(ctx context.Context, step plan.Step) (host.Facts, error) {
	node := d.seen.node(step.Host)
	script, _ := d.seen.adapter.(Scripter).Script(step, node)
	return host.Run(ctx, d.Host, node, script)
}

func hostAttempt(step plan.Step, err error) plan.Attempt {
	switch {
	case err == nil:
		return finished(step)
	case !errors.Is(err, host.ErrRefused):
		return failed(step, plan.Unanswered, err.Error())
	}
	a := failed(step, plan.Refused, err.Error())
	if errors.Is(err, host.ErrWrongHost) {
		a.Why.Reason = plan.WrongHost
	}
	return a
}
