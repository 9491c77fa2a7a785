package membership

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/plan"
)

// drainSlice is how long a blocking drain runs before the cluster is looked at again.
// The member or its kubelet may die meanwhile, which changes the order of the steps.
const drainSlice = 10 * time.Second

func (d *driver) drainTarget(p plan.Plan, step plan.Step) drain.Target {
	h := d.seen.host(step.Host)
	return drain.Target{Node: h.NodeName, UID: types.UID(h.Node.UID), KubeletCutOff: step.KubeletCutOff, Since: p.Record.DrainBegan(step.Host)}
}

// recheckDrain spares a plan its drain, if one finished earlier and the Node is still empty.
func (d *driver) recheckDrain(ctx context.Context, p plan.Plan) (plan.Plan, error) {
	step, ready := p.Next()
	if !ready || !step.Recheck || d.Drainer == nil {
		return p, nil
	}
	// The plan is for a new drain. The preview is of the old one, with what that passed over.
	target := d.drainTarget(p, step)
	target.Since = d.seen.stored.DrainBegan(p.Host)
	if report, err := d.Drainer.Preview(ctx, target); err != nil || report.State != drain.Done {
		return p, ctx.Err() // The drain itself will say what is in the way.
	}
	d.drained = target.UID
	return d.replan()
}

func (d *driver) drain(ctx context.Context, p plan.Plan, step plan.Step) (plan.Attempt, error) {
	// Once the member is gone, the watch for its return must not be delayed.
	waits := d.blocking && !p.MemberGone()
	run, target := d.Drainer.Pass, d.drainTarget(p, step)
	if waits {
		run, target.ReturnAfter = d.Drainer.Run, drainSlice
	}
	report, err := run(ctx, target)
	if ctx.Err() != nil && len(report.Blockers) > 0 {
		d.shown.Attempts = slices.Concat(d.shown.Attempts, []plan.Attempt{report.Attempt(step)}) // It says what time ran out on.
	}
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return apiAttempt(ctx, step, err)
	}
	a := report.Attempt(step)
	switch {
	case a.Outcome == plan.Finished:
		d.drained, d.podWarnings = target.UID, a.Findings
		return d.remember(finished(step)), nil
	case waits && d.kubeletDiedDuring(report, step):
		return a, ErrConflict // It may have taken the member with it, which changes the plan.
	case waits:
		a.RetryAfter = retryAtOnce
	}
	return a, nil
}

func (d *driver) kubeletDiedDuring(report drain.Report, step plan.Step) bool {
	wasUp := d.seen.host(step.Host).Node.Kubelet == plan.Healthy
	return wasUp && report.State == drain.Blocked && report.Blockers[0].Reason == drain.ReasonKubeletUnreachable
}

// previewDrain returns what the plan's drain would meet with, if it has one.
func (d *driver) previewDrain(ctx context.Context, p plan.Plan) ([]plan.Attempt, error) {
	i := slices.IndexFunc(p.Steps, func(s plan.Step) bool { return s.Kind == plan.Drain })
	if i < 0 || d.Drainer == nil {
		return nil, nil
	}
	report, err := d.Drainer.Preview(ctx, d.drainTarget(p, p.Steps[i]))
	return []plan.Attempt{report.Forecast(p.Steps[i])}, err
}
