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

	objects   Objects
	inventory []plan.Host
	// hostsErr is why the API server gave no objects.
	hostsErr error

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
	o := &observation{}
	var loadErr error
	read := sync.OnceValue(func() error {
		var group errgroup.Group
		group.Go(func() error {
			o.stored, o.version, loadErr = r.Store.Load(ctx)
			return nil
		})
		group.Go(func() error { return r.readHosts(ctx, o, s) })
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
		seen = r.probe(ctx, etcd.Hints{Hosts: func() []plan.Host {
			_ = read() // Reported below.
			return o.state.Hosts
		}})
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
	if s.everyNode {
		return o, nil
	}
	return o, r.widen(ctx, o)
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

func (o *observation) hints() etcd.Hints {
	hosts := o.state.Hosts
	hints := etcd.Hints{Hosts: func() []plan.Host { return hosts }}
	for _, e := range o.stored.Removals {
		if e.ClusterID != 0 {
			hints.ClusterID = e.ClusterID
		}
		if !e.Claimed.IsZero() {
			hints.Leaving = append(hints.Leaving, e.Member)
		}
		if !e.Claimed.IsZero() || e.Gone {
			hints.Retired = append(hints.Retired, e.Host)
		}
	}
	return hints
}

// assemble builds the state from all that has been read.
func (r *Remover) assemble(ctx context.Context, o *observation, seen plan.Etcd) (err error) {
	objects := o.objects
	if o.hostsErr != nil {
		objects = Objects{}
	}
	if o.state, err = Assemble(r.Adapter, objects, o.inventory, seen); err != nil {
		return err
	}
	if o.hostsErr != nil {
		o.state.HostsKnown, o.state.HostsProblem = false, o.hostsErr.Error()
	}
	if r.NodesOnly {
		o.state.Evidence = plan.NodesOnly
	}
	o.state.Now, o.state.Record = r.now(), o.stored
	o.state.Endpoints = r.locate(ctx, o.state.Endpoints)
	return nil
}

// update puts a fresh view of etcd into the state.
func (r *Remover) update(o *observation, seen sighting) error {
	if o.state.ExternalDatastore && len(seen.Members) > 0 {
		// The datastore may only have been presumed external.
		state, err := Assemble(r.Adapter, o.objects, o.inventory, seen.Etcd)
		if err != nil {
			return err
		}
		o.state.ExternalDatastore = state.ExternalDatastore
	}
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
