// Package membership carries out what package plan decides.
//
// A [Remover] observes the cluster, plans, takes one step, and observes again. It
// keeps nothing in memory between calls: what must outlive a process is in the
// [Store], so a controller may die after any write.
package membership

import (
	"context"
	"errors"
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
