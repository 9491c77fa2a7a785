package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// An observation may be acted on for actWithin after it ended and at most staleAfter
// after it began. That bounds calls which etcd would let hang for ever, and keeps a
// process that was paused from acting on what it saw before.
const (
	actWithin  = 5 * time.Second
	staleAfter = 2*etcd.MaxProbeTimeout + actWithin
	// renewWithin is how long its look at etcd may be renewed without the rest. The claim
	// that rests on it is allowed for during a minute, even if the removal is aborted.
	renewWithin = 30 * time.Second
)

// sighting is a view of etcd, and when it expires.
type sighting struct {
	plan.Etcd
	freshUntil time.Time
}

// scope says what an observation is for.
type scope struct {
	// target is a host that must be looked for even if it has no role label.
	target string
	// watches says that it is for the removal of a host that is not said to be stopped, which may return.
	watches bool
	// everyNode asks for workers too.
	everyNode bool
	// unordered lets etcd be probed while the record is still being read. Such a
	// state must not be acted on: a whole removal could fall between the two.
	unordered bool
}

// observation is a state, and what acting on it takes.
type observation struct {
	state plan.State
	// freshUntil is how long, by the real clock, a change may be sent and waited for.
	freshUntil time.Time

	// began is when, by that clock, the record and the Nodes were asked for.
	began time.Time
	scope scope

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
	if err := r.validate(); err != nil {
		return nil, err
	}
	o := &observation{began: time.Now(), scope: s, lookups: map[string]lookup{}}
	var loadErr error
	read := sync.OnceValue(func() error {
		var group errgroup.Group
		group.Go(func() error {
			o.stored, o.version, loadErr = r.Store.Load(ctx)
			return nil
		})
		group.Go(func() error { return r.readHosts(ctx, o) })
		if err := group.Wait(); err != nil {
			return err
		}
		if o.loaded = loadErr == nil; !o.loaded && transient(loadErr) {
			o.hostsErr = cmp.Or(o.hostsErr, fmt.Errorf("reading the removal record: %w", loadErr))
		} else if !o.loaded {
			o.recordErr = fmt.Errorf("reading the removal record: %w", loadErr)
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
		seen = r.probe(ctx, etcd.Hints{
			Hosts:     func() []plan.Host { _ = read(); return o.state.Hosts },
			Datastore: func() []string { _ = read(); return o.description.DatastoreEndpoints },
		})
	} else {
		if client, ok := r.Etcd.(interface{ Warm() }); ok {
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
	if o.unclaimed() == 0 || o.state.ExternalDatastore {
		return o, nil
	}
	return o, r.widen(ctx, o) // The member's Node may lack a role label.
}

func (r *Remover) probe(ctx context.Context, hints etcd.Hints) (seen sighting) {
	began := time.Now()
	if hints.Traits = r.Adapter.Traits(); r.Etcd != nil {
		seen.Etcd = r.Etcd.Observe(ctx, hints)
	} else if !r.NodesOnly {
		seen.Problem = "no access to etcd is configured"
	}
	seen.freshUntil = began.Add(min(time.Since(began)+actWithin, staleAfter))
	return seen
}

// renewable reports whether too little time is left to act, and a new probe would give more.
func (o *observation) renewable() bool {
	return time.Until(o.freshUntil) < actWithin/2 && time.Since(o.began) < renewWithin
}

// assemble builds the state from all that has been read.
func (r *Remover) assemble(ctx context.Context, o *observation, seen plan.Etcd) (err error) {
	objects := o.objects
	if o.hostsErr != nil {
		objects = Objects{}
	}
	if o.description, err = describe(r.Adapter, objects); err != nil {
		return err
	}
	if err := r.checkDistro(objects.Nodes, o.description); err != nil {
		return err
	}
	o.state = o.description.state(r.Adapter, objects, o.inventory, seen)
	if o.publishedErr != nil {
		o.state.PublishedProblem = o.publishedErr.Error()
	}
	if o.hostsErr != nil {
		o.state.HostsKnown, o.state.HostsProblem = false, o.hostsErr.Error()
	}
	if o.state.Evidence = plan.Live; r.NodesOnly {
		o.state.Evidence = plan.NodesOnly
	}
	o.state.Now, o.state.Record = r.now(), o.stored
	r.locate(ctx, o)
	return nil
}

// checkDistro refuses an adapter that is not the cluster's. Its traits would be wrong, and
// with them every rule that depends on how the distro behaves.
func (r *Remover) checkDistro(nodes []corev1.Node, d Description) error {
	servers := slices.ContainsFunc(nodes, func(n corev1.Node) bool { _, etcd := n.Labels[EtcdLabel]; return etcd || HostOf(&n).APIServer })
	if _, err := Detect(nodes, r.Adapter); err != nil && servers && !d.Recognised {
		return fmt.Errorf("%w: no Node of this cluster is one of %s", plan.ErrInvalid, r.Adapter.Name())
	}
	return nil
}

// update puts a fresh view of etcd into the state.
func (r *Remover) update(o *observation, seen sighting) error {
	o.state.ExternalDatastore = o.description.external(seen.Etcd) // It may only have been presumed so.
	if r.Etcd == nil && !r.NodesOnly && o.state.HostsKnown && !o.state.ExternalDatastore {
		return errors.New("this cluster runs etcd, so the Remover needs Etcd, or NodesOnly")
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
