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
	// Patience is how long other hooks may take; see [Hook.Turn]. The default is
	// [DefaultPatience].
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
	if c.Paused() || paused(machine) {
		return Result{Plan: pausedPlan(machine.Name)}, nil
	}
	hook := cmp.Or(g.Hook, OfframpHook)
	role := hook.Role(c)
	p, done, err := g.step(ctx, c, machine, hook, role)
	return Result{Plan: p, Release: (done || role == Reporter) && hook.Holds(machine)}, err
}

func (g Gate) step(ctx context.Context, c Cluster, machine *clusterv1.Machine, hook Hook, role Role) (p plan.Plan, done bool, err error) {
	request := plan.Request{Host: machine.Name, SkipDrain: true, KeepNode: true, OwnerRemoves: role != Owner}
	if request.Teardown = c.Teardown(); request.Teardown {
		p, err = plan.Remove(plan.State{}, request, plan.Policy{})
		return p, err == nil, err
	}
	if c.neverStarted() {
		return plan.Plan{
			Verdict: plan.Done, Reason: plan.NothingToDo, Host: machine.Name, HostMayStop: true,
			Message: "the control plane was never initialized, so no member needs removing",
		}, true, nil
	}
	remover, err := g.RemoverFor(ctx, c)
	if err != nil {
		return overdue(unconnected(machine.Name, err), machine, time.Now(), plan.Policy{}), false, nil
	}
	if role == Reporter {
		request.OwnerRemoves = false
		p, _, err = remover.Plan(ctx, request)
		p.Message, p.RetryAfter = p.Message+" (a report only: the Machine's owner removes its member)", retryIdle
		return p, false, err
	}

	now := time.Now
	if remover.Now != nil {
		now = remover.Now
	}
	due, why := hook.Turn(c, machine, cmp.Or(g.Patience, DefaultPatience), now())
	if !hook.Holds(machine) {
		due = role == Owner // With nothing to hold the host, there is no time to wait for anybody.
	}
	if !due {
		early, urgent, err := preview(ctx, remover, request)
		switch {
		case err != nil:
			return plan.Plan{}, false, err
		case urgent:
		case !hook.Holds(machine):
			return plan.Plan{
				Verdict: plan.Done, Reason: plan.HandedOver, Host: machine.Name,
				Message: "the owning controller removes the member of " + machine.Name,
			}, false, nil
		case early.Verdict == plan.Proceed:
			early.Verdict, early.Reason, early.Object, early.Message, early.Remedy = plan.Wait, why.Reason, why.Object, why.Message, why.Remedy
			early.RetryAfter = min(retryIdle, cmp.Or(g.Patience, DefaultPatience))
			return overdue(early, machine, now(), remover.Policy), false, nil
		default: // Say now what will be in the way.
			if early.Verdict == plan.Wait {
				early = overdue(early, machine, now(), remover.Policy) // A preview stores no clock.
			}
			return early, false, nil
		}
	}
	if p, err = remover.Step(ctx, request); err != nil {
		return p, false, err
	}
	// Without KCP's hook Cluster API would cut the drain short, so it stays until then.
	return p, p.HostMayStop && atPreTerminate(machine) || due && p.Reason == plan.HandedOver, nil
}

// preview plans as if the drain were still to come. The removal is urgent if it would
// not wait for that: the member and its kubelet are down, there is no Node, the host
// may vanish, or the member has gone already and may return.
func preview(ctx context.Context, remover *membership.Remover, request plan.Request) (p plan.Plan, urgent bool, err error) {
	state, err := remover.Observe(ctx)
	if err != nil {
		return plan.Plan{}, false, err
	}
	request.SkipDrain = false
	if p, err = plan.Remove(state, request, remover.Policy); err != nil {
		return plan.Plan{}, false, err
	}
	next, ready := p.Next()
	ours := !request.OwnerRemoves || slices.ContainsFunc(p.Steps, func(s plan.Step) bool {
		return s.Kind == plan.RemoveMember || s.Kind == plan.StopHost
	})
	return p, p.HostMayStop || ready && ours && (next.Kind != plan.Drain || next.KubeletCutOff), nil
}

// Sweep clears what removals have left behind, at most one member at a time. Call it
// periodically, and when a Machine has gone. Only the [Owner] applies the sweep;
// other roles get its report.
func (g Gate) Sweep(ctx context.Context, c Cluster) (plan.Plan, error) {
	if err := g.check(c); err != nil {
		return plan.Plan{}, err
	}
	if c.Paused() {
		return pausedPlan(""), nil
	}
	if c.Teardown() {
		return plan.Plan{Verdict: plan.Done, Reason: plan.ClusterDeleted, Message: "the whole cluster is being deleted"}, nil
	}
	remover, err := g.RemoverFor(ctx, c)
	if err != nil {
		return unconnected("", err), nil
	}
	role := cmp.Or(g.Hook, OfframpHook).Role(c)
	sweep := remover.Sweep
	if role != Owner {
		sweep = remover.SweepReport
	}
	p, err := sweep(ctx)
	if err != nil || role == Reporter {
		return p, err
	}
	if role != Owner && p.Verdict != plan.Done {
		p.RetryAfter = max(p.RetryAfter, time.Minute) // Nothing was done, so nothing follows.
	}

	// A Machine often goes in the same instant as its infrastructure. Its removal then
	// needs one last look, for a member that it added as it went.
	for _, e := range p.Record.Removals {
		if !e.Gone || e.Host == "" || slices.ContainsFunc(c.Machines, func(m clusterv1.Machine) bool { return m.Name == e.Host }) {
			continue
		}
		if p.Verdict == plan.Proceed && role == Owner {
			break // That was this call's one change.
		}
		last, err := remover.Step(ctx, plan.Request{Host: e.Host, SkipDrain: true, KeepNode: true, HostStopped: true, OwnerRemoves: role != Owner})
		if err != nil || last.Verdict == plan.Proceed || last.Reason == plan.Removed {
			last.RetryAfter = time.Millisecond // The sweep's own plan is out of date.
			return last, err
		}
	}
	return p, nil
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

// overdue gives a deadline to a wait that the record knows nothing of.
func overdue(p plan.Plan, machine *clusterv1.Machine, now time.Time, policy plan.Policy) plan.Plan {
	// Other hooks have a deadline of their own, after which the removal goes on.
	if waited := now.Sub(lastProgress(machine)); p.Reason != plan.OtherHooks && waited >= policy.WithDefaults().WaitDeadline {
		p.Verdict = plan.Blocked
		p.Message += "; no progress for " + waited.Round(time.Second).String()
	}
	return p
}

func pausedPlan(host string) plan.Plan {
	return plan.Plan{Verdict: plan.Wait, Reason: plan.Paused, Host: host, Message: "the Cluster or the Machine is paused", Remedy: "unpause it"}
}

func unconnected(host string, err error) plan.Plan {
	return plan.Plan{
		Verdict: plan.Wait, Reason: plan.APIUnavailable, Host: host, RetryAfter: retryIdle,
		Message: "cannot connect to the cluster: " + err.Error(),
		Remedy:  "check its API endpoint, and its kubeconfig and etcd Secrets",
	}
}
