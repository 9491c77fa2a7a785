package membershiptest

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// ErrCrashed is what every call of a crashed process returns. A remover takes it for
// a refusal, and gives up: carry on with a new one.
var ErrCrashed error = apierrors.NewUnauthorized("the process has crashed")

// Call is a call that a process is about to make.
type Call struct {
	// Process counts the calls of [Cluster.Remover], from 0.
	Process int
	Kind    CallKind
}

// CallKind says what a [Call] does.
type CallKind string

// The calls. Those after Await are writes.
const (
	// ReadCluster stands for all the reads from Kubernetes that begin an observation.
	ReadCluster CallKind = "ReadCluster"
	ObserveEtcd CallKind = "ObserveEtcd"
	Await       CallKind = "Await"

	SaveRecord      CallKind = "SaveRecord"
	Drain           CallKind = "Drain"
	MoveLeader      CallKind = "MoveLeader"
	AddLearner      CallKind = "AddLearner"
	RemoveMember    CallKind = "RemoveMember"
	DisarmAlarm     CallKind = "DisarmAlarm"
	PatchNode       CallKind = "PatchNode"
	StopHost        CallKind = "StopHost"
	DeleteNode      CallKind = "DeleteNode"
	UpdateConfigMap CallKind = "UpdateConfigMap"
)

// process is one program's connections to the cluster.
type process struct {
	*Cluster
	number int
	client membership.Etcd
	// view observes etcd. It is called under the lock.
	view func(context.Context, etcd.Hints) plan.Etcd

	// gate keeps reads that run side by side behind one ReadCluster.
	gate    sync.Mutex
	reading bool

	// Guarded by Cluster.mu.
	crashed bool
	// pinned is the API server that the balancer gave its connection.
	pinned *host
	// sight is what it knew when it last began to observe etcd, at seenAt.
	sight  cause
	seenAt time.Time
}

// Remover returns a remover that stands for a new process. Its StopHost callback stops
// the modelled host. Code that does not use a remover can use its Cluster, Etcd, Store
// and Drainer, and is judged all the same.
//
// As through a balancer, the process stays connected to the first API server that
// works, and gets no answer once that stops, until it redials.
func (c *Cluster) Remover() *membership.Remover {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &process{Cluster: c, number: len(c.processes), client: memoryClient{c.memory}}
	if c.memory == nil {
		client, err := etcd.New(etcd.Config{Endpoints: c.etcd.Endpoints(), TLS: c.etcd.TLS(), ProbeTimeout: c.options.ProbeTimeout})
		if err != nil {
			panic("membershiptest: " + err.Error())
		}
		p.client = client
	}
	p.view = etcdCalls{p}.obscured
	c.processes = append(c.processes, p)
	r := &membership.Remover{
		Adapter: c.options.Distro.Adapter, Cluster: api{p}, Etcd: etcdCalls{p}, Store: store{p}, Drainer: drainer{p},
		StopHost: p.stopHost, Now: func() time.Time { c.catchUp(); return c.Now() },
	}
	if c.options.Machines {
		r.Inventory = p.inventory
	}
	return r
}

func (p *process) close() {
	if client, ok := p.client.(*etcd.Client); ok {
		_ = client.Close()
	}
}

// announce gives the interceptor its turn before a call.
func (p *process) announce(kind CallKind) {
	p.catchUp()
	p.gate.Lock()
	defer p.gate.Unlock()
	repeat := p.reading && kind == ReadCluster
	p.reading = kind == ReadCluster
	p.mu.Lock()
	intercept := p.intercept
	p.mu.Unlock()
	if intercept != nil && !repeat {
		intercept(Call{Process: p.number, Kind: kind})
	}
}

// call runs f under the lock, unless the process has crashed, and crashes it afterwards if that is due.
func (p *process) call(kind CallKind, f func() error) error {
	p.announce(kind)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.crashed {
		return ErrCrashed
	}
	err := f()
	if write := kind != ReadCluster && kind != ObserveEtcd; write && p.crashIn > 0 {
		if p.crashIn--; p.crashIn == 0 {
			p.crashed = true
			p.close()
			return ErrCrashed
		}
	}
	return err
}

// request is a call to the cluster's API server.
func (p *process) request(kind CallKind, f func() error) error {
	return p.call(kind, func() error {
		members := p.etcd.Members()
		if err := p.apiError(members, kind != ReadCluster); err != nil {
			return err
		}
		if p.pinned == nil {
			p.pinned = p.hosts[slices.IndexFunc(p.hosts, func(h *host) bool { return servesAPI(h, members) })]
		}
		if !servesAPI(p.pinned, members) {
			return context.DeadlineExceeded
		}
		return f()
	})
}

func (p *process) inventory(context.Context) (hosts []plan.Host, err error) {
	err = p.call(ReadCluster, func() error {
		for _, h := range p.hosts {
			// A Machine outlives its host until its Node has gone and its removal is finished.
			removing := slices.ContainsFunc(p.record.Operations, func(e plan.Operation) bool { return e.Host == h.name() })
			if p.host(h.name()) == h && (!h.off || !h.retired || removing || p.nodeOf(h) != nil) && h.machine.Machine != "" {
				hosts = append(hosts, h.machine)
			}
		}
		return nil
	})
	return hosts, err
}

func (p *process) stopHost(_ context.Context, target plan.Host, _ plan.Step) (done bool, err error) {
	// A Machine is stopped by its name. Any other host is stopped as by ssh: whoever has the address.
	meant := func(h *host) bool { return h.name() == target.Name }
	if target.Machine == "" && len(target.Addresses) > 0 {
		meant = func(h *host) bool { return h.address == target.Addresses[0] }
	}
	err = p.call(StopHost, func() error {
		for _, h := range p.hosts {
			if h.off || !meant(h) {
				continue
			}
			if h.stopAskedAt.IsZero() {
				h.stopAskedAt = p.Now()
			}
			if p.Now().Sub(h.stopAskedAt) < p.options.StopTakes {
				return nil
			}
			p.retire(p.cause(), h)
		}
		done = true
		return nil
	})
	return done, err
}

type api struct{ *process }

func (a api) Nodes(_ context.Context, options metav1.ListOptions) (nodes []corev1.Node, err error) {
	byLabel, labelErr := labels.Parse(options.LabelSelector)
	byField, fieldErr := fields.ParseSelector(options.FieldSelector)
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	err = a.request(ReadCluster, func() error {
		for _, node := range a.nodes {
			if byLabel.Matches(labels.Set(node.Labels)) && byField.Matches(fields.Set{metav1.ObjectNameField: node.Name}) {
				nodes = append(nodes, *node.DeepCopy())
			}
		}
		return nil
	})
	return nodes, err
}

func (a api) Pods(context.Context, string, string) (pods []corev1.Pod, err error) {
	err = a.request(ReadCluster, func() error {
		pods = a.mirrorPods()
		return nil
	})
	return pods, err
}

func (a api) EndpointSlice(_ context.Context, name types.NamespacedName) (slice *discoveryv1.EndpointSlice, err error) {
	err = a.request(ReadCluster, func() error {
		if a.options.Unpublished {
			return apierrors.NewNotFound(discoveryv1.Resource("endpointslices"), name.Name)
		}
		slice = a.published()
		return nil
	})
	return slice, err
}

func (a api) ConfigMap(_ context.Context, name types.NamespacedName) (found *corev1.ConfigMap, err error) {
	err = a.request(ReadCluster, func() error {
		if found = a.configMap(name).DeepCopy(); found == nil {
			return apierrors.NewNotFound(corev1.Resource("configmaps"), name.Name)
		}
		return nil
	})
	return found, err
}

func (a api) UpdateConfigMap(_ context.Context, changed *corev1.ConfigMap) error {
	return a.request(UpdateConfigMap, func() error {
		stored := a.configMap(types.NamespacedName{Namespace: changed.Namespace, Name: changed.Name})
		if stored == nil {
			return apierrors.NewNotFound(corev1.Resource("configmaps"), changed.Name)
		}
		changed.DeepCopyInto(stored)
		return nil
	})
}

func (a api) PatchNode(_ context.Context, name string, kind types.PatchType, patch []byte) error {
	return a.request(PatchNode, func() error { return a.patchNode(a.cause(), name, kind, patch) })
}

func (a api) DeleteNode(_ context.Context, name string, uid types.UID) error {
	return a.request(DeleteNode, func() error { return a.deleteNode(a.cause(), name, uid) })
}

func (api) Server() string { return "" }

func (a api) Redial() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pinned = nil
}

func (a api) Await(ctx context.Context, node *corev1.Node, limit time.Duration) {
	a.announce(Await)
	a.wait(ctx, limit, func() bool {
		if node == nil {
			return false
		}
		now := a.Node(node.Name)
		return now == nil || now.ResourceVersion != node.ResourceVersion
	})
}

type store struct{ *process }

func (s store) send(kind CallKind, f func() error) error {
	if s.options.Machines {
		return s.call(kind, f)
	}
	return s.request(kind, f)
}

func (s store) Load(context.Context) (record plan.Record, version membership.Version, err error) {
	err = s.send(ReadCluster, func() error {
		record, version = s.record, s.version
		return nil
	})
	return record, version, err
}

func (s store) Save(_ context.Context, record plan.Record, version membership.Version) (saved membership.Version, err error) {
	err = s.send(SaveRecord, func() error {
		if version != s.version {
			return membership.ErrConflict
		}
		s.revision++
		s.record, s.version = record, membership.Version(strconv.Itoa(s.revision))
		saved = s.version
		return nil
	})
	return saved, err
}
