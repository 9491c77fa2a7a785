package membership

import (
	"cmp"
	"context"
	"slices"
	"strings"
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
	return drain.Target{Node: h.NodeName, UID: types.UID(h.Node.UID), KubeletCutOff: step.KubeletCutOff, Since: p.DrainBegan()}
}

// recheckDrain spares a plan its drain, if one finished earlier and the Node is still empty.
// It passes on the error of the planning before it.
func (d *driver) recheckDrain(ctx context.Context, p plan.Plan, err error) (plan.Plan, error) {
	step, ready := p.Next()
	if err != nil || !ready || !step.Recheck || d.Drainer == nil {
		return p, err
	}
	// The plan is for a new drain. The preview is of the old one, with what that passed over.
	stored := p
	stored.Record = d.seen.stored
	target := d.drainTarget(stored, step)
	if report, err := d.Drainer.Preview(ctx, target); err != nil || report.State != drain.Done {
		return p, ctx.Err() // The drain itself will say what is in the way.
	}
	d.drained = target.UID
	return d.replan()
}

func (d *driver) drain(ctx context.Context, p plan.Plan, step plan.Step) (*plan.Plan, error) {
	// Once the member is gone, the watch for its return must not be held up.
	waits := d.blocking && !p.MemberGone()
	run, target := d.Drainer.Pass, d.drainTarget(p, step)
	if waits {
		run, target.ReturnAfter = d.Drainer.Run, drainSlice
	}
	report, err := run(ctx, target)
	if ctx.Err() != nil && len(report.Blockers) > 0 {
		d.last = p.Hold(plan.Wait, drainFinding(report.Blockers[0], report.String()), d.now(), d.Policy)
	}
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return d.apiFailure(ctx, p, step, err)
	}
	if report.State == drain.Done {
		d.finish(step)
		d.drained, d.warnings = target.UID, drainWarnings(report)
		return nil, nil
	}

	verdict := plan.Wait
	if report.State == drain.Blocked {
		verdict = plan.Blocked
		// A kubelet that died since we looked may have taken the member with it.
		if waits && report.Blockers[0].Reason == drain.ReasonKubeletUnreachable && d.seen.host(step.Host).Node.Kubelet == plan.Healthy {
			verdict = plan.Wait
		}
	}
	held := p.DrainLeft(left(report)).Hold(verdict, drainFinding(report.Blockers[0], report.String()), d.now(), d.Policy)
	held.Findings = slices.Concat(held.Findings, drainWarnings(report))
	switch {
	case waits && held.Verdict == plan.Wait:
		held.RetryAfter = retryAtOnce
	case report.RetryAfter > 0:
		held.RetryAfter = min(held.RetryAfter, report.RetryAfter)
	}
	return &held, nil
}

// left counts the pods that a drain still waits for or, after those, the volumes.
func left(report drain.Report) int {
	if report.Phase == drain.Detaching {
		return len(report.Blockers)
	}
	return len(slices.DeleteFunc(slices.Clone(report.Pods), func(p drain.Pod) bool { return p.Action == drain.Skip || p.Status == drain.PodGone }))
}

func (d *driver) previewDrain(ctx context.Context, p plan.Plan) (plan.Plan, error) {
	i := slices.IndexFunc(p.Steps, func(s plan.Step) bool { return s.Kind == plan.Drain })
	if i < 0 || d.Drainer == nil {
		return p, nil
	}
	report, err := d.Drainer.Preview(ctx, d.drainTarget(p, p.Steps[i]))
	if err != nil {
		return p, err
	}
	return WithDrainPreview(p, report), nil
}

// WithDrainPreview adds to a plan what a preview of its drain found. The plan is
// Blocked if the drain is its next step and needs a person.
func WithDrainPreview(p plan.Plan, report drain.Report) plan.Plan {
	p.Findings = slices.Concat(p.Findings, drainWarnings(report))
	for i, b := range report.Blockers {
		next, ready := p.Next()
		switch {
		case i == 0 && report.State == drain.Blocked && ready && next.Kind == plan.Drain:
			p = p.Hold(plan.Blocked, drainFinding(b, report.String()), time.Time{}, plan.Policy{})
		case b.Reason != drain.ReasonEvictionPending:
			p.Findings = append(p.Findings, drainFinding(b, b.String()))
		}
	}
	return p
}

func drainWarnings(report drain.Report) []plan.Finding {
	var findings []plan.Finding
	for _, w := range report.Warnings {
		findings = append(findings, drainFinding(w, w.String()))
	}
	return findings
}

func drainFinding(b drain.Blocker, message string) plan.Finding {
	kind, name, _ := strings.Cut(b.Object, " ")
	return plan.Finding{Reason: plan.Draining, Object: plan.Object{Kind: kind, Name: name}, Message: message, Remedy: b.Remedy}
}
