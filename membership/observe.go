package membership

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// scope says what an observation is for.
type scope struct {
	// target is a host that must be looked for even if it has no role label.
	target string
	// actsOnHost says that it is for work that may use host access.
	actsOnHost bool
	// watches says that it is for the removal of a host that is not said to be stopped, which may return.
	watches bool
	// everyNode asks for workers too.
	everyNode bool
	// sweeps asks for them where the distro's finalizers land on workers.
	sweeps bool
	// etcdOptional lets a Remover with no Etcd observe a cluster that runs it.
	etcdOptional bool
	// unordered lets etcd be probed while the record is still being read. Such a
	// state must not be acted on: a whole removal could fall between the two.
	unordered bool
	// patience is how long a glance waits for the API server. It is zero otherwise.
	patience time.Duration
}

func (s scope) glances() bool { return s.patience > 0 }

// observation is a state, and what acting on it takes.
type observation struct {
	state plan.State
	// freshUntil is how long, by the real clock, a change may be sent and waited for.
	freshUntil time.Time

	// began is when, by that clock, the record and the Nodes were asked for.
	began time.Time
	scope scope

	// adapter is the distro that the Nodes showed, and reads is what was read for it.
	adapter Adapter
	reads   Reads

	objects     Objects
	inventory   []plan.Host
	description Description
	// hostsErr is why the API server gave no objects, and publishedErr why it withheld only its own addresses.
	hostsErr, publishedErr error
	lookups                map[string]lookup

	stored  plan.Record
	version Version
	// loaded says that stored is real. If not, recordErr is set when that will not pass.
	loaded    bool
	recordErr error
}

func (r *Remover) observe(ctx context.Context, s scope) (*observation, error) {
	if err := r.validate(s); err != nil {
		return nil, err
	}
	adapter, err := r.adapterFor(Objects{})
	if err != nil {
		return nil, err
	}
	o := &observation{began: time.Now(), scope: s, adapter: adapter, lookups: map[string]lookup{}}
	o.scope.everyNode = s.everyNode || o.sweepsWorkers()
	read := sync.OnceValue(func() error {
		if err := r.read(ctx, o); err != nil {
			return err
		}
		if o.hostsErr != nil && !s.unordered {
			r.Cluster.Redial()
		}
		return r.assemble(ctx, o, plan.Etcd{})
	})

	var seen sighting
	if s.unordered {
		go func() { _ = read() }()
		// An error from read is reported below.
		seen = r.probeEarly(ctx, etcd.Hints{
			Hosts:     func() []plan.Host { _ = read(); return o.state.Hosts },
			Datastore: func() []string { _ = read(); return o.description.DatastoreEndpoints },
		})
	} else {
		// The record comes first. Were etcd probed first, another process could remove a member
		// and clear its claim in between, and we would count that member as a survivor.
		if client, ok := r.Etcd.(warmer); ok {
			client.Warm() // The probe must wait for the record, but its connections need not.
		}
		if read() == nil {
			seen = r.probe(ctx, o.hints())
		}
	}
	if err := cmp.Or(read(), ctx.Err()); err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	if err := r.update(o, seen); err != nil {
		return nil, err
	}
	// A member with no host may run on a Node that lacks a role label.
	mayLackLabel := o.hostless() > 0 && !o.state.ExternalDatastore
	if mayLackLabel || o.sweepsWorkers() {
		return o, r.widen(ctx, o)
	}
	return o, nil
}

func (o *observation) sweepsWorkers() bool {
	return o.scope.sweeps && o.adapter.Traits().RemovalByRequest
}

// assemble builds the state from all that has been read.
func (r *Remover) assemble(ctx context.Context, o *observation, seen plan.Etcd) (err error) {
	objects := o.objects
	if o.hostsErr != nil {
		objects = Objects{}
	}
	if o.description, err = describe(o.adapter, objects); err != nil {
		return err
	}
	if err := r.checkDistro(o, objects.Nodes); err != nil {
		return err
	}
	o.state = o.description.state(o.adapter, objects, o.hosts(), seen)
	if o.publishedErr != nil {
		o.state.PublishedProblem = o.publishedErr.Error()
	}
	if o.hostsErr != nil {
		o.state.HostsKnown, o.state.HostsProblem = false, o.hostsErr.Error()
	}
	if o.state.Evidence = plan.Live; r.NodesOnly {
		o.state.Evidence = plan.NodesOnly
	}
	o.state.Now, o.state.Record, o.state.HostSteps = r.now(), o.stored, r.hostSteps(o)
	r.locate(ctx, o)
	return nil
}

// hosts is the inventory, with the hosts that have outlived their place in it.
func (o *observation) hosts() []plan.Host {
	if len(o.inventory) == 0 {
		return nil
	}
	return slices.Concat(o.inventory, o.stored.Lingering(o.inventory))
}

// checkDistro refuses an adapter that is not the cluster's. Its traits would be wrong, and
// with them every rule that depends on how the distro behaves.
func (r *Remover) checkDistro(o *observation, nodes []corev1.Node) error {
	hasServers := slices.ContainsFunc(nodes, func(n corev1.Node) bool { return kube.IsServer(n.Labels) })
	recognised := o.description.Recognised || slices.ContainsFunc(nodes, func(n corev1.Node) bool { return o.adapter.Recognises(&n) })
	// A guess at the distro proves nothing against NodesOnly, and with no Nodes nothing is done.
	guessed := r.Adapter == nil && len(nodes) == 0
	switch {
	case hasServers && !recognised:
		return fmt.Errorf("%w: no Node of this cluster is one of %s", plan.ErrInvalid, o.adapter.Name())
	case r.NodesOnly && !guessed && !o.adapter.Traits().RemovalByRequest:
		return fmt.Errorf("%s has no controller that removes members, so it needs access to etcd, not NodesOnly", o.adapter.Name())
	}
	return nil
}

// update puts a fresh view of etcd into the state.
func (r *Remover) update(o *observation, seen sighting) error {
	o.state.ExternalDatastore = o.description.external(seen.Etcd) // It may only have been presumed so.
	runsEtcd := o.state.HostsKnown && !o.state.ExternalDatastore
	doesWithout := r.NodesOnly || o.scope.etcdOptional
	if runsEtcd && r.Etcd == nil && !doesWithout {
		return fmt.Errorf("%w: this cluster runs etcd, so the Remover needs Etcd, or NodesOnly", ErrNoEtcd)
	}
	o.state.Etcd, o.state.Now, o.state.Record, o.freshUntil = seen.Etcd, r.now(), o.stored, seen.freshUntil
	return nil
}

func (o *observation) nodeNamed(name string) *corev1.Node {
	i, found := slices.BinarySearchFunc(o.objects.Nodes, name, func(n corev1.Node, name string) int { return strings.Compare(n.Name, name) })
	if !found {
		return nil
	}
	return &o.objects.Nodes[i]
}

// host returns the named host, or one with nothing but that name.
func (o *observation) host(name string) plan.Host {
	if i := slices.IndexFunc(o.state.Hosts, func(h plan.Host) bool { return h.Name == name }); i >= 0 {
		return o.state.Hosts[i]
	}
	return plan.Host{Name: name}
}

// node returns the Node of the named host, or nil.
func (o *observation) node(host string) *corev1.Node {
	if h := o.host(host); h.Node != nil {
		return o.nodeNamed(h.NodeName)
	}
	return nil
}
