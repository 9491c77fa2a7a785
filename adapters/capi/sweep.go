package capi

import (
	"cmp"
	"context"
	"slices"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// Sweep clears what removals have left behind, at most one member at a time. Call it
// periodically, and when a Machine has gone. Only the [Owner] applies the sweep;
// other roles get its report.
func (g Gate) Sweep(ctx context.Context, c Cluster) (plan.Plan, error) {
	if err := g.check(c); err != nil {
		return plan.Plan{}, err
	}
	if c.Paused() {
		return plan.Sweep(plan.State{Unobserved: plan.ClusterPaused}, plan.Policy{})
	}
	remover, unobserved := g.connect(ctx, c)
	if remover == nil {
		return plan.Sweep(unobserved, plan.Policy{})
	}
	role := cmp.Or(g.Hook, OfframpHook).Role(c)
	sweep := remover.Sweep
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
	return finishDeparted(ctx, c, remover, role, p)
}

// finishDeparted takes one last look for each removal whose Machine has gone. A Machine often
// goes in the same instant as its infrastructure, and may have added a member as it went.
func finishDeparted(ctx context.Context, c Cluster, remover *membership.Remover, role Role, swept plan.Plan) (plan.Plan, error) {
	for _, op := range swept.Record.Operations {
		remains := slices.ContainsFunc(c.Machines, func(m clusterv1.Machine) bool { return m.Name == op.Host })
		if !op.Gone() || op.Host == "" || remains {
			continue
		}
		last, err := remover.Step(ctx, plan.Request{Host: op.Host, SkipDrain: true, KeepNode: true, HostStopped: true, OwnerRemoves: role != Owner})
		if err != nil || last.Verdict == plan.Proceed || last.Reason == plan.Removed {
			last.RetryAfter = time.Millisecond // The sweep's own plan is out of date.
			return last, err
		}
	}
	return swept, nil
}
