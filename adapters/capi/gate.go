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

// retryIdle is when to look again while somebody else has the next move. A change
// to the Machine should wake the caller sooner.
const retryIdle = 10 * time.Second

// Gate is the work of a pre-terminate hook: it removes a deleting Machine's member,
// and says when to release the hook. Cluster API keeps the drain, the host and the
// Node. A Gate holds no state and writes nothing to Machines.
type Gate struct {
	// Hook is the caller's own. The default is [OfframpHook].
	Hook Hook
	// Remover connects to the cluster, as [Workload.Remover] does. It is not called during a
	// teardown. An Inventory in the result adds to the Machines; its StopHost and Drainer are not used.
	Remover func(context.Context) (*membership.Remover, error)
	// Patience is how long other pre-terminate hooks may take before the member goes
	// regardless. The default is [DefaultPatience], and [Forever] sets no limit.
	Patience time.Duration
	// ReleaseLast lets a cluster's only server be deleted, as KCP does, although that
	// ends the cluster. By default it is held.
	ReleaseLast bool
}

// Result is what became of one Machine.
type Result struct {
	// Plan is for a [Condition]. Call again after its RetryAfter, unless that is zero.
	plan.Plan
	// Release says that the hook must now be taken off.
	Release bool
}

func (g Gate) hook() Hook { return cmp.Or(g.Hook, OfframpHook) }

func (g Gate) patience() time.Duration { return cmp.Or(g.Patience, DefaultPatience) }

// Adopts reports whether the hook belongs on the cluster's servers: it is on one
// already, or their etcd can be seen. So a cluster that never came up, or whose distro
// offramp does not know, is never held; nor is one in which it only reports.
func (g Gate) Adopts(ctx context.Context, c Cluster) bool {
	if g.check(c) != nil || c.Paused() || c.Teardown() || g.hook().Role(c) == Reporter {
		return false
	}
	if slices.ContainsFunc(c.Machines, func(m clusterv1.Machine) bool { return g.hook().Holds(&m) }) {
		return true
	}
	remover, err := g.RemoverFor(ctx, c)
	if err != nil {
		return false // The sweep says why.
	}
	state, err := remover.Observe(ctx)
	return err == nil && (len(state.Etcd.Members) > 0 || state.HostsKnown && (state.ExternalDatastore || remover.NodesOnly))
}

// Step takes the removal of a deleting Machine's member as far as it can go without waiting.
//
// Go on calling it after the hook's release, until the Machine has gone: a k3s or
// RKE2 server, or one that was still joining, may add a member until it is stopped.
func (g Gate) Step(ctx context.Context, c Cluster, machine *clusterv1.Machine) (Result, error) {
	if err := g.checkDeleting(c, machine); err != nil {
		return Result{}, err
	}
	request, role := requestFor(c, machine), g.hook().Role(c)
	unobserved := func(state plan.State) (plan.Plan, error) {
		state.WaitingSince = lastProgress(machine)
		return plan.Remove(state, request, plan.Policy{})
	}
	why := whyUnobserved(c, machine)
	if why.Unobserved == "" && g.ReleaseLast && len(c.servers()) == 1 {
		why = waiver(machine.Name + " is the cluster's last server")
		request.Deferral = g.turn(c, machine, time.Now())
	}
	p, err := g.consult(ctx, c, why, unobserved, func(remover *membership.Remover) (plan.Plan, error) {
		if role == Reporter {
			return report(ctx, c, remover, request)
		}
		// The owners pass over a Machine with no nodeRef, whether or not its host has a Node.
		request.OwnerRemoves = role != Owner && machine.Status.NodeRef.IsDefined()
		request.Deferral = g.deferral(c, machine, request.OwnerRemoves, remover)
		return remover.Step(ctx, request)
	})
	if d := request.Deferral; d != nil && p.Reason == d.Why.Reason && p.Object == d.Why.Object {
		p.RetryAfter = min(retryIdle, g.patience())
	}

	// Without KCP's hook Cluster API would cut the drain short, so it stays until that has finished.
	stoppable := p.HostMayStop && (atPreTerminate(machine) || why.Unobserved != "")
	handedOver := p.Reason == plan.HandedOver && request.Deferral == nil
	done := err == nil && (stoppable || handedOver) || role == Reporter && p.Reason != plan.Paused
	return Result{Plan: withStopAdvice(p), Release: done && g.hook().Holds(machine)}, err
}

func requestFor(c Cluster, machine *clusterv1.Machine) plan.Request {
	return plan.Request{Host: machine.Name, SkipDrain: true, KeepNode: true, OwnerStops: true, HostStopped: c.saidStopped(machine.Name)}
}

func report(ctx context.Context, c Cluster, remover *membership.Remover, request plan.Request) (plan.Plan, error) {
	p, _, err := remover.Plan(ctx, request)
	p.Message += " (a report only: " + c.owner().name + " removes the member, and waits for no other hook)"
	p.RetryAfter = retryIdle
	return p, err
}

// withStopAdvice says how to tell a Gate that a host is off, where the plan waits for that.
func withStopAdvice(p plan.Plan) plan.Plan {
	if p.Reason == plan.HostNotStopped && p.Verdict != plan.Proceed {
		p.Remedy = "stop everything on the host for good, then add " + p.Host + " to the Cluster's annotation " + StoppedAnnotation
	}
	return p
}

// deferral says what the Machine's member should wait for, if anything.
func (g Gate) deferral(c Cluster, machine *clusterv1.Machine, ownerRemoves bool, remover *membership.Remover) *plan.Deferral {
	switch held := g.hook().Holds(machine); {
	case held && remover.Now != nil:
		return g.turn(c, machine, remover.Now())
	case held:
		return g.turn(c, machine, time.Now())
	case ownerRemoves:
		return &plan.Deferral{Yields: true}
	}
	return nil // With nothing to hold the host, there is no time to wait for anybody.
}

func (g Gate) turn(c Cluster, machine *clusterv1.Machine, now time.Time) *plan.Deferral {
	if due, why := g.hook().Turn(c, machine, g.patience(), now); !due {
		return &plan.Deferral{Why: why, Since: lastProgress(machine)}
	}
	return nil
}
