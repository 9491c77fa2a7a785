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
	"github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/plan"
)

// Remover takes hosts and members out of one cluster. It holds no state, costs
// nothing to make, and is safe for concurrent use.
//
// Its methods return a plan that says how things stand. Waiting and refusing are
// verdicts in that plan. An error means bad input, a failed callback, an ended
// context, or an API server that refuses the caller.
type Remover struct {
	// Adapter is the cluster's distro. It is required unless Detect is set.
	Adapter Adapter
	// Detect picks the adapter from the objects of an observation, so that finding the distro
	// costs no round trip. Given no Nodes, it returns the one it last picked, or else a guess.
	Detect  func(Objects) (Adapter, error)
	Cluster Cluster
	// Etcd is required unless NodesOnly is set, or the datastore is external.
	Etcd Etcd
	// LocalEtcd is observed in place of an Etcd that dials the Nodes, while no Node is
	// known. So a control-plane host can ask its own member when the API server is down.
	LocalEtcd Etcd
	// Store must be the same for every process that removes from this cluster.
	Store Store
	// Drainer is required unless every request skips the drain.
	Drainer Drainer
	Policy  plan.Policy

	// NodesOnly works without etcd, from Nodes and their annotations. It needs a
	// distro that has a removal annotation, and its evidence is weaker.
	NodesOnly bool
	// Inventory lists every control-plane host, with or without a Node: in Cluster
	// API, the Machines. What it says is merged with what the Nodes say.
	Inventory func(context.Context) ([]plan.Host, error)
	// Endpoints are further addresses through which hosts reach or join the cluster.
	Endpoints []string
	// LookupHost resolves the names of endpoints, for a caller whose resolver does not know
	// them. The default is that of [net.DefaultResolver].
	LookupHost func(ctx context.Context, name string) (addresses []string, err error)

	// Host is root access to the target. With it, the target's controllers and API server leave in
	// good order before its member does, and a server that would join again is kept from restarting.
	// Without it, clients of that API server hang until the host is stopped.
	Host host.Access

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
type Callback func(ctx context.Context, target plan.Host, step plan.Step) (done bool, err error)

// Etcd is what a [Remover] needs of etcd. [*etcd.Client] implements it, and
// documents each method. If it also has that type's Warm, each observation begins with it.
type Etcd interface {
	Observe(ctx context.Context, hints etcd.Hints) plan.Etcd
	MoveLeader(ctx context.Context, from, to plan.MemberID) error
	AddLearner(ctx context.Context, via plan.MemberID, peerURL string) error
	Remove(ctx context.Context, via, id plan.MemberID) error
	Disarm(ctx context.Context, via plan.MemberID, alarm plan.Alarm) error
}

// warmer is an [Etcd] that can open its connections ahead of a probe.
type warmer interface{ Warm() }

var _ warmer = (*etcd.Client)(nil)

// ErrNoEtcd is wrapped by the error of a [Remover] that has no Etcd, for a cluster that runs it.
var ErrNoEtcd = errors.New("no access to etcd is configured")

var errNil = errors.New("the Remover is nil")

// Drainer is what a [Remover] needs of a drain. [*drain.Drainer] implements it.
type Drainer interface {
	Pass(context.Context, drain.Target) (drain.Report, error)
	Run(context.Context, drain.Target) (drain.Report, error)
	Preview(context.Context, drain.Target) (drain.Report, error)
	Abort(context.Context, drain.Target) (uncordoned bool, err error)
}

func (r *Remover) validate(s scope) error {
	if r == nil {
		return errNil
	}
	etcdAlone := s.glances() && r.Cluster == nil
	switch {
	case r.Adapter == nil && r.Detect == nil:
		return errors.New("a Remover needs an Adapter, or Detect")
	case !etcdAlone && (r.Cluster == nil || r.Store == nil):
		return errors.New("a Remover needs a Cluster and a Store")
	case r.NodesOnly && (r.Etcd != nil || r.LocalEtcd != nil):
		return errors.New("a Remover with access to etcd must not be NodesOnly")
	}
	return r.Policy.Validate()
}

func (r *Remover) adapterFor(objects Objects) (Adapter, error) {
	if r.Adapter != nil {
		return r.Adapter, nil
	}
	return r.Detect(objects)
}

func (r *Remover) now() time.Time {
	now := time.Now
	if r.Now != nil {
		now = r.Now
	}
	return now().UTC().Round(0) // As it will be once stored and read back.
}

// Observe reads the cluster and changes nothing. If the API server is down, the
// state holds what etcd alone can tell. With an error there is no state.
func (r *Remover) Observe(ctx context.Context) (plan.State, error) {
	o, err := r.observe(ctx, scope{unordered: true})
	if err == nil {
		err = o.recordErr
	}
	if err != nil {
		return plan.State{}, err
	}
	return o.state, nil
}

// Glance is Observe for a diagnosis, which must come promptly from whatever answers. An
// API server counts as down if it refuses us, takes longer than patience, or is missing
// because the Remover has no Cluster. If only the record cannot be read, the state has an
// empty one and unread says so; such a state is for showing, not for planning.
func (r *Remover) Glance(ctx context.Context, patience time.Duration) (state plan.State, unread []string, err error) {
	if patience <= 0 {
		return plan.State{}, nil, errors.New("a glance needs a patience of more than zero")
	}
	o, err := r.observe(ctx, scope{unordered: true, patience: patience})
	if err != nil {
		return plan.State{}, nil, err
	}
	if o.recordErr != nil && o.state.HostsKnown {
		unread = []string{"removals under way (" + o.recordErr.Error() + ")"}
	}
	return o.state, unread, nil
}
