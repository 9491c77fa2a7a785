// Package membership carries out what package plan decides.
//
// A [Remover] observes the cluster, plans, takes one step, and observes again. It
// keeps nothing in memory between calls: what must outlive a process is in the
// [Store], so a controller may die after any write.
package membership

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// Remover takes hosts and members out of one cluster. It holds no state, costs
// nothing to make, and is safe for concurrent use.
//
// Its methods return a plan that says how things stand. Waiting and refusing are
// verdicts in that plan. An error means bad input, a failed callback, an ended
// context, or an API server that refuses the caller.
type Remover struct {
	Adapter Adapter
	Cluster Cluster
	// Etcd is required unless NodesOnly is set, or the datastore is external.
	Etcd Etcd
	// Store must be the same for every process that removes from this cluster.
	Store Store
	// Drainer is required unless every request skips the drain.
	Drainer Drainer
	Policy  plan.Policy

	// NodesOnly works without etcd, from Nodes and their annotations. It needs a
	// distro that removes members by request, and its evidence is weaker.
	NodesOnly bool
	// Inventory lists every control-plane host, with or without a Node: in Cluster
	// API, the Machines. What it says is merged with what the Nodes say.
	Inventory func(context.Context) ([]plan.Host, error)
	// Endpoints are further addresses through which hosts reach or join the cluster.
	Endpoints []string
	// LookupHost resolves the names of endpoints, for a caller whose resolver does not know
	// them. The default is that of [net.DefaultResolver].
	LookupHost func(ctx context.Context, name string) (addresses []string, err error)

	// MoveDependants is called while other hosts are still joined through the target.
	MoveDependants Callback
	// ShiftTraffic takes the target out of the API's load balancer.
	ShiftTraffic Callback
	// StopHost stops the target for good. Without it, the caller stops the host when
	// a plan has HostMayStop, and says so with [plan.Request.HostStopped].
	StopHost Callback
	// Progress is given each plan just before it is acted on or returned.
	Progress func(plan.Plan)

	// Now replaces the clock.
	Now func() time.Time
}

// Callback does a step that only the caller can do. It is called again and again
// until it reports done, and may be called once more after a restart. It must return
// promptly: nothing watches for a returning server while it runs. The host that it is
// given has only the addresses that no other host has taken.
type Callback func(ctx context.Context, host plan.Host, step plan.Step) (done bool, err error)

// Etcd is what a [Remover] needs of etcd. [*etcd.Client] implements it, and
// documents each method.
type Etcd interface {
	Observe(ctx context.Context, hints etcd.Hints) plan.Etcd
	MoveLeader(ctx context.Context, from, to plan.MemberID) error
	Remove(ctx context.Context, via, id plan.MemberID) error
	Disarm(ctx context.Context, via plan.MemberID, alarm plan.Alarm) error
}

// Drainer is what a [Remover] needs of a drain. [*drain.Drainer] implements it.
type Drainer interface {
	Pass(context.Context, drain.Target) (drain.Report, error)
	Run(context.Context, drain.Target) (drain.Report, error)
	Preview(context.Context, drain.Target) (drain.Report, error)
	Abort(context.Context, drain.Target) (uncordoned bool, err error)
}

func (r *Remover) validate() error {
	switch {
	case r.Adapter == nil || r.Cluster == nil || r.Store == nil:
		return errors.New("a Remover needs an Adapter, a Cluster and a Store")
	case r.NodesOnly && r.Etcd != nil:
		return errors.New("a Remover with access to etcd must not be NodesOnly")
	case r.NodesOnly && !r.Adapter.Traits().RemovalByRequest:
		return errors.New(r.Adapter.Name() + " has no controller that removes members, so it needs access to etcd")
	}
	return r.Policy.Validate()
}

func (r *Remover) now() time.Time {
	now := time.Now
	if r.Now != nil {
		now = r.Now
	}
	return now().UTC().Round(0) // As it will be once stored and read back.
}

// Observe reads the cluster and changes nothing. If the API server is down, the
// state holds what etcd alone can tell.
func (r *Remover) Observe(ctx context.Context) (plan.State, error) {
	o, err := r.observe(ctx, scope{unordered: true})
	if err != nil {
		return plan.State{}, err
	}
	return o.state, o.recordErr
}

// Plan is a dry run. It returns the plan for a request, with a preview of the drain,
// and the state that it was made from.
func (r *Remover) Plan(ctx context.Context, req plan.Request) (plan.Plan, plan.State, error) {
	d := r.removal(req)
	if p, settled, err := d.trivial(); settled {
		return p, plan.State{}, err
	}
	p, err := d.look(ctx)
	if err != nil {
		return plan.Plan{}, plan.State{}, err
	}
	p, err = d.previewDrain(ctx, p)
	return p, d.seen.state, err
}

// Step takes a removal as far as it can go without waiting, with at most one change
// of membership. Unless the verdict is Done, call it again after the plan's RetryAfter.
//
// A wait's deadline is kept in the record, so while the record cannot be reached the
// verdict stays Wait. [Remover.Run] times that case itself.
//
// Done forgets the removal. If the Node is gone by then and no Inventory lists the
// host, asking for that name again is a [*plan.UnknownHostError].
func (r *Remover) Step(ctx context.Context, req plan.Request) (plan.Plan, error) {
	d := r.removal(req)
	if p, settled, err := d.trivial(); settled {
		return p, err
	}
	return d.drive(ctx)
}

// Run calls [Remover.Step] until the removal is Done or Blocked. With no StopHost
// callback it also returns, with Wait, once all that remains is to stop the host; if
// the plan has ReturnCostsQuorum, go on calling Step until it is stopped. With one, the
// stop has the policy's WaitDeadline, or for as long as a return would cost quorum.
//
// If ctx ends, Run returns the last plan and ctx's error. Running again resumes.
func (r *Remover) Run(ctx context.Context, req plan.Request) (plan.Plan, error) {
	d := r.removal(req)
	d.blocking = true
	if p, settled, err := d.trivial(); settled {
		return p, err
	}
	var unrecordedSince time.Time
	for {
		p, err := d.drive(ctx)
		// A wait takes its deadline from the record, and so has none while that cannot be written.
		if err != nil || p.Verdict != plan.Wait || d.seen.loaded && p.Record.Equal(d.seen.stored) {
			unrecordedSince = time.Time{}
		} else if now := r.now(); unrecordedSince.IsZero() {
			unrecordedSince = now
		} else if waited := now.Sub(unrecordedSince); waited >= r.Policy.WithDefaults().WaitDeadline {
			p.Verdict, p.Message = plan.Blocked, fmt.Sprintf("%s; no progress for %s", p.Message, waited.Round(time.Second))
		}
		finished := p.Verdict == plan.Done || p.Verdict == plan.Blocked
		if p.Reason == plan.HostNotStopped {
			// The wait may be older than this call, whose callback is owed the whole deadline.
			overdue := p.Verdict == plan.Blocked && r.now().Sub(d.stopAsked) >= r.Policy.WithDefaults().WaitDeadline
			finished = r.StopHost == nil || overdue && !p.ReturnCostsQuorum
		}
		if err != nil || finished {
			return p, err
		}
		r.Cluster.Await(ctx, d.seen.node(p.Host), p.RetryAfter)
	}
}

// Sweep clears leftovers, with at most one change of membership. Call it again after
// the plan's RetryAfter, and periodically once it is Done.
func (r *Remover) Sweep(ctx context.Context) (plan.Plan, error) { return r.sweep().drive(ctx) }

// SweepReport says what [Remover.Sweep] would do. It writes nothing, so it starts no
// grace period.
func (r *Remover) SweepReport(ctx context.Context) (plan.Plan, error) { return r.sweep().look(ctx) }

// PrepareJoin sweeps, and then answers whether a new member may join now. Create the
// new host only on Proceed.
func (r *Remover) PrepareJoin(ctx context.Context, joiner plan.Joiner) (plan.Plan, error) {
	d := r.sweep()
	swept, err := d.drive(ctx)
	if err != nil || d.seen.recordErr != nil { // The record may hold a removal that is in the way.
		return swept, err
	}
	p, err := plan.Join(d.seen.state, joiner, r.Policy)
	if leftover := p.Reason == plan.OrphanMember || p.Reason == plan.StaleLearner; leftover && p.Verdict == plan.Wait {
		// The sweep knows why the leftover is still there.
		p.Message, p.Remedy, p.RetryAfter = swept.Message, swept.Remedy, max(swept.RetryAfter, retryAtOnce)
		if swept.Verdict == plan.Blocked {
			p.Verdict, p.Reason = swept.Verdict, swept.Reason
		}
	}
	return p, err
}
