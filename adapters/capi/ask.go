package capi

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// MayDelete answers whether a Machine's member could be removed now, as a controller asks before
// it remediates or scales down. Delete the Machine only on Proceed. It changes nothing, and
// reserves nothing: [Gate.Step] checks again.
func (g Gate) MayDelete(ctx context.Context, c Cluster, machine *clusterv1.Machine) (plan.Plan, error) {
	return g.ask(ctx, c, machine, plan.MayRemove, (*membership.Remover).MayRemove)
}

// MoveLeader moves etcd's leadership off a Machine, as a controller may before it deletes it.
// Unless the verdict is Done, call it again after the plan's RetryAfter.
func (g Gate) MoveLeader(ctx context.Context, c Cluster, machine *clusterv1.Machine) (plan.Plan, error) {
	return g.ask(ctx, c, machine, plan.StepDown, (*membership.Remover).StepDown)
}

func (g Gate) ask(ctx context.Context, c Cluster, machine *clusterv1.Machine,
	unobserved func(plan.State, plan.Request, plan.Policy) (plan.Plan, error),
	observed func(*membership.Remover, context.Context, plan.Request) (plan.Plan, error),
) (plan.Plan, error) {
	if err := g.checkMachine(c, machine); err != nil {
		return plan.Plan{}, err
	}
	request := requestFor(c, machine)
	return g.consult(ctx, c, whyUnobserved(c, machine),
		func(state plan.State) (plan.Plan, error) { return unobserved(state, request, plan.Policy{}) },
		func(remover *membership.Remover) (plan.Plan, error) { return observed(remover, ctx, request) })
}
