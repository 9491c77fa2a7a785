package capi

import (
	"context"
	"slices"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// Sweep clears what removals have left behind, at most one member at a time. Call it
// periodically, when a Machine has gone, and after its RetryAfter. Only the [Owner] applies
// the sweep; other roles get its report.
func (g Gate) Sweep(ctx context.Context, c Cluster) (plan.Plan, error) {
	if err := g.check(c); err != nil {
		return plan.Plan{}, err
	}
	unobserved := func(state plan.State) (plan.Plan, error) { return plan.Sweep(state, plan.Policy{}) }
	return g.consult(ctx, c, whyUnobserved(c, nil), unobserved, func(remover *membership.Remover) (plan.Plan, error) {
		role, sweep := g.hook().Role(c), remover.Sweep
		if role != Owner {
			sweep = remover.SweepReport
		}
		p, err := sweep(ctx)
		// Proceed means that the sweep has made this call's one change, and has more to make.
		if changed := role == Owner && p.Verdict == plan.Proceed; err != nil || role == Reporter || changed {
			return p, err
		}
		if role != Owner && p.Verdict != plan.Done {
			p.RetryAfter = max(p.RetryAfter, time.Minute) // Nothing was done, so nothing follows.
		}
		return followDeparted(ctx, c, remover, role, p)
	})
}

// retryLingering leaves ample time to see a returning server, which is a learner for 15 seconds
// after the placeholder's eviction.
const retryLingering = time.Second

// followDeparted goes on with each removal whose Machine has gone. It takes one last look, since
// a Machine often goes in the same instant as its infrastructure, and may have added a member as
// it went. A host that its Machine's deletion did not stop is kept out until it is said to be off.
func followDeparted(ctx context.Context, c Cluster, remover *membership.Remover, role Role, swept plan.Plan) (plan.Plan, error) {
	result, lingering := swept, swept.Record.Lingering(Hosts(c.Machines))
	for _, op := range swept.Record.Operations {
		// A request for the name of a Machine's Node would mean that Machine.
		remains := slices.ContainsFunc(c.Machines, func(m clusterv1.Machine) bool { return m.Name == op.Host || m.Status.NodeRef.Name == op.Host })
		if !op.Gone() || op.Host == "" || remains {
			continue
		}
		runs := slices.ContainsFunc(lingering, func(h plan.Host) bool { return h.Name == op.Host }) && !c.saidStopped(op.Host)
		last, err := remover.Step(ctx, plan.Request{Host: op.Host, SkipDrain: true, KeepNode: true, HostStopped: !runs, OwnerRemoves: role != Owner})
		if err != nil || last.Verdict == plan.Proceed || last.Reason == plan.Removed {
			last.RetryAfter = time.Millisecond // The sweep's own plan is out of date.
			return last, err
		}
		if runs && result.Verdict == plan.Done {
			last.Findings = slices.Concat(last.Findings, swept.Findings)
			result = withStopAdvice(last)
		}
		if runs {
			result.RetryAfter = retryLingering
		}
	}
	return result, nil
}
