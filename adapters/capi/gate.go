package capi

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// retryIdle is when to look again while somebody else has the next move. A change
// to the Machine should wake the caller sooner.
const retryIdle = 10 * time.Second

// Gate is the work of a pre-terminate hook: it removes a deleting Machine's member,
// and says when to release the hook. Cluster API keeps the drain, the host and the
// Node. A Gate holds no state and writes nothing to Machines.
type Gate struct {
	// Hook is the caller's own. The default is [OfframpHook].
	Hook Hook
	// Remover connects to the cluster, as [Workload.Remover] does. It is not called
	// during a teardown. Unless the result has an Inventory, the Machines are used.
	Remover func(context.Context) (*membership.Remover, error)
	// Patience is how long other pre-terminate hooks may take before the member goes
	// regardless. The default is [DefaultPatience].
	Patience time.Duration
}

// Result is what became of one Machine.
type Result struct {
	// Plan is for a [Condition]. Call again after its RetryAfter, unless that is zero.
	plan.Plan
	// Release says that the hook must now be taken off.
	Release bool
}

// Adopts reports whether the hook belongs on the cluster's servers: it is on one
// already, or their etcd can be seen. So a cluster that never came up, or whose distro
// offramp does not know, is never held; nor is one in which it only reports.
func (g Gate) Adopts(ctx context.Context, c Cluster) bool {
	hook := cmp.Or(g.Hook, OfframpHook)
	if g.check(c) != nil || c.Paused() || c.Teardown() || hook.Role(c) == Reporter {
		return false
	}
	if slices.ContainsFunc(c.Machines, func(m clusterv1.Machine) bool { return hook.Holds(&m) }) {
		return true
	}
	remover, err := g.RemoverFor(ctx, c)
	if err != nil {
		return false // The sweep says why.
	}
	state, err := remover.Observe(ctx)
	return err == nil && (len(state.Etcd.Members) > 0 || state.HostsKnown && (state.ExternalDatastore || remover.NodesOnly))
}

func (g Gate) check(c Cluster) error {
	if c.Object == nil || g.Remover == nil {
		return errors.New("a Gate needs a Remover and a Cluster")
	}
	return nil
}

// Step makes at most one change to etcd on behalf of a deleting Machine.
//
// Go on calling it after the hook's release, until the Machine has gone: a k3s or
// RKE2 server, or one that was still joining, may add a member until it is stopped.
func (g Gate) Step(ctx context.Context, c Cluster, machine *clusterv1.Machine) (Result, error) {
	if err := g.check(c); err != nil {
		return Result{}, err
	}
	if machine == nil || machine.DeletionTimestamp == nil {
		return Result{}, errors.New("a Gate steps only a Machine that is being deleted")
	}
	request := plan.Request{Host: machine.Name, SkipDrain: true, KeepNode: true}
	if c.Paused() || paused(machine) {
		p, err := plan.Remove(plan.State{Unobserved: plan.ClusterPaused}, request, plan.Policy{})
		return Result{Plan: p}, err
	}
	hook := cmp.Or(g.Hook, OfframpHook)
	role := hook.Role(c)
	p, done, err := g.step(ctx, c, machine, request, role)
	return Result{Plan: p, Release: (done || role == Reporter) && hook.Holds(machine)}, err
}

// step also reports whether the Machine needs the hook no longer.
func (g Gate) step(ctx context.Context, c Cluster, machine *clusterv1.Machine, request plan.Request, role Role) (plan.Plan, bool, error) {
	var remover *membership.Remover
	unobserved := plan.State{Unobserved: plan.NeverStarted}
	if c.Teardown() || !c.neverStarted() {
		remover, unobserved = g.connect(ctx, c)
	}
	if remover == nil {
		unobserved.WaitingSince = lastProgress(machine)
		p, err := plan.Remove(unobserved, request, plan.Policy{})
		return p, p.HostMayStop, err
	}
	if role == Reporter {
		p, _, err := remover.Plan(ctx, request)
		p.Message, p.RetryAfter = p.Message+" (a report only: the Machine's owner removes its member)", retryIdle
		return p, false, err
	}

	request.OwnerRemoves, request.Deferral = role != Owner, g.deferral(c, machine, role, remover)
	p, err := remover.Step(ctx, request)
	if d := request.Deferral; d != nil && p.Reason == d.Why.Reason && p.Object == d.Why.Object {
		p.RetryAfter = min(retryIdle, g.patience())
	}
	// Without KCP's hook Cluster API would cut the drain short, so it stays until then.
	stoppable := p.HostMayStop && atPreTerminate(machine)
	handedOver := p.Reason == plan.HandedOver && request.Deferral == nil
	return p, err == nil && (stoppable || handedOver), err
}

// deferral says what the Machine's member should wait for, if anything.
func (g Gate) deferral(c Cluster, machine *clusterv1.Machine, role Role, remover *membership.Remover) *plan.Deferral {
	hook := cmp.Or(g.Hook, OfframpHook)
	if !hook.Holds(machine) {
		// With nothing to hold the host, there is no time to wait for anybody.
		if role == Owner {
			return nil
		}
		return &plan.Deferral{Yields: true}
	}
	now := time.Now
	if remover.Now != nil {
		now = remover.Now
	}
	if due, why := hook.Turn(c, machine, g.patience(), now()); !due {
		return &plan.Deferral{Why: why, Since: lastProgress(machine)}
	}
	return nil
}

func (g Gate) patience() time.Duration { return cmp.Or(g.Patience, DefaultPatience) }

// connect returns the Remover or, if there is none, the state that says why.
func (g Gate) connect(ctx context.Context, c Cluster) (*membership.Remover, plan.State) {
	if c.Teardown() {
		return nil, plan.State{Unobserved: plan.BeingDeleted}
	}
	remover, err := g.RemoverFor(ctx, c)
	if err != nil {
		return nil, plan.State{Now: time.Now(), Unobserved: plan.NotConnected, HostsProblem: "cannot connect to the cluster: " + err.Error()}
	}
	return remover, plan.State{}
}

// RemoverFor returns a copy of the Remover that knows the cluster's Machines and its
// endpoint, for the calls that a Gate does not make, such as PrepareJoin.
func (g Gate) RemoverFor(ctx context.Context, c Cluster) (*membership.Remover, error) {
	if err := g.check(c); err != nil {
		return nil, err
	}
	shared, err := g.Remover(ctx)
	if err != nil {
		return nil, err
	}
	remover := *shared
	if remover.Inventory == nil {
		hosts := Hosts(c.Machines, cmp.Or(g.Hook, OfframpHook))
		remover.Inventory = func(context.Context) ([]plan.Host, error) { return hosts, nil }
	}
	if endpoint := c.Object.Spec.ControlPlaneEndpoint; endpoint.IsValid() {
		remover.Endpoints = slices.Concat(remover.Endpoints, []string{"https://" + endpoint.String()})
	}
	return &remover, nil
}
