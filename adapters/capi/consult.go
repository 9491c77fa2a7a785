package capi

import (
	"context"
	"errors"
	"slices"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// whyUnobserved says why the cluster is not to be looked at, if that is so. The Machine may be nil.
func whyUnobserved(c Cluster, machine *clusterv1.Machine) plan.State {
	switch {
	case c.Paused() || machine != nil && paused(machine):
		return plan.State{Unobserved: plan.ClusterPaused}
	case c.Teardown():
		return plan.State{Unobserved: plan.BeingDeleted}
	case machine == nil:
	case waived(machine):
		return waiver("the Machine has the annotation " + WaiveAnnotation + "=" + machine.Annotations[WaiveAnnotation])
	case c.neverStarted():
		return plan.State{Unobserved: plan.NeverStarted}
	}
	return plan.State{}
}

func waiver(why string) plan.State {
	return plan.State{Unobserved: plan.Waived, Why: plan.Finding{Message: why}}
}

// unserved is why a cluster cannot be worked on until somebody supplies what it lacks.
type unserved struct{ plan.Finding }

func (u unserved) Error() string { return u.Message }

// consult does some work on the cluster. If that is not to be looked at, or cannot be, the
// plan is made from a state that says why.
func (g Gate) consult(ctx context.Context, c Cluster, why plan.State,
	unobserved func(plan.State) (plan.Plan, error), work func(*membership.Remover) (plan.Plan, error),
) (p plan.Plan, err error) {
	if why.Unobserved != "" {
		return unobserved(why)
	}
	remover, err := g.RemoverFor(ctx, c)
	if err == nil {
		p, err = work(remover)
	}
	var lack unserved
	switch {
	case errors.As(err, &lack):
		return unobserved(plan.State{Unobserved: plan.Unserved, Why: lack.Finding})
	case errors.Is(err, distro.ErrUnknown):
		return unobserved(plan.State{Unobserved: plan.Unserved, Why: plan.Finding{
			Reason: plan.UnknownDistro, Object: plan.Object{Kind: "Cluster", Name: c.Object.Name}, Message: err.Error(),
			Remedy: "give the Workload an Adapter; offramp's own are for kubeadm, k3s and RKE2",
		}})
	case remover == nil && !errors.Is(err, plan.ErrInvalid):
		return unobserved(plan.State{Now: time.Now(), Unobserved: plan.NotConnected, HostsProblem: "cannot connect to the cluster: " + err.Error()})
	}
	return p, err
}

// RemoverFor returns a copy of the Remover that knows the cluster's Machines and its
// endpoint, for the calls that a Gate does not make, such as PrepareJoin.
func (g Gate) RemoverFor(ctx context.Context, c Cluster) (*membership.Remover, error) {
	if err := g.check(c); err != nil {
		return nil, err
	}
	shared, err := g.Remover(ctx)
	switch {
	case err != nil:
		return nil, err
	case shared == nil:
		return nil, misconfigured("Gate.Remover", "returned neither a remover nor an error")
	}
	remover, machines := *shared, Hosts(c.Machines, g.hook())
	remover.StopHost, remover.Drainer = nil, nil // Those are Cluster API's work.
	remover.Inventory = func(ctx context.Context) ([]plan.Host, error) {
		if shared.Inventory == nil {
			return machines, nil
		}
		inventory, err := shared.Inventory(ctx)
		return withMachines(inventory, machines), err
	}
	if endpoint := c.Object.Spec.ControlPlaneEndpoint; endpoint.IsValid() {
		remover.Endpoints = slices.Concat(remover.Endpoints, []string{"https://" + endpoint.String()})
	}
	return &remover, nil
}
