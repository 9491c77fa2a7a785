// Package membershiptest is a control plane for unit tests: in memory, deterministic,
// with its own clock, and run by the real adapters.
//
// It models etcd's membership rules, Nodes and their kubelets, and the controllers of
// k3s and RKE2 as read from their source. It judges every action of the code under
// test, so that unsafe code fails its test: see [Cluster.Violations]. With
// [Options.Etcd], the same model runs over real etcd from package etcdtest.
//
// It does not model pods beyond a count, disruption budgets, volumes, admission, RBAC
// or watches. Test those against a real API server.
package membershiptest

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// Options describe a cluster. The zero value is three kubeadm servers, cp-1 to cp-3,
// with cp-1 leading.
type Options struct {
	Distro Distro
	// Servers is the number of etcd hosts. With Etcd, it is the number of its members.
	Servers int
	// Names are those of these hosts and their Nodes, in place of Servers and of cp-1….
	Names []string
	// EtcdOnly keeps API servers off those hosts.
	EtcdOnly bool
	// APIOnly and Workers add hosts named api-1… and worker-1….
	APIOnly, Workers int
	// External makes the etcd members those of an external datastore, with no hosts.
	External bool
	// Colocated makes them those of an external datastore that runs on the servers, as
	// Kubespray installs it. They are named etcd1….
	Colocated bool
	// Machines gives removers an inventory, and keeps the record outside the cluster,
	// as a management cluster does.
	Machines bool
	// Tunnel makes a member Unknown to removers unless its kubelet works.
	Tunnel bool
	// StaticPods gives each server the mirror pods that kubeadm's has.
	StaticPods bool
	// Unpublished keeps the API servers from publishing their addresses.
	Unpublished bool

	// Now is the test's own clock. The cluster's starts from it, and catches up with it at
	// each call of a remover; [Cluster.Advance] adds to it. By default the cluster's
	// clock starts at the present, and moves only when advanced.
	Now func() time.Time
	// StopTakes is how long a host runs on after a remover's callback is first called.
	StopTakes time.Duration
	// RejoinAfter is how soon a removed k3s or RKE2 server joins again. The default
	// is the worst case: it exits at once, and systemd restarts it after 5 seconds.
	RejoinAfter time.Duration
	// Idles has only the holder of the member controller's lease exit by itself, as real
	// k3s does. Any other removed server stays out until [Cluster.Heal] restarts it.
	Idles bool

	// Etcd replaces the model of etcd. Its members must have the names that
	// [Distro.MemberNames] gives. The clock then runs by itself, and a wait takes a
	// fifth of the time that it stands for.
	Etcd Etcd
	// ProbeTimeout is for the removers' clients of that etcd.
	ProbeTimeout time.Duration

	// skipAddresses keeps the addresses and IDs of a second cluster apart from the first's.
	skipAddresses int
}

// Etcd is the etcd under a [Cluster]. An etcdtest.Cluster is one, and documents the methods.
type Etcd interface {
	Members() []plan.Member
	Leader() plan.MemberID
	Alarms(context.Context) ([]plan.Alarm, error)
	Endpoints() []string
	TLS() *tls.Config

	NewAddress() string
	AddLearner(ctx context.Context, address string) (plan.MemberID, error)
	Start(ctx context.Context, id plan.MemberID, name string) error
	Promote(context.Context, plan.MemberID) error
	Remove(context.Context, plan.MemberID) error
	MoveLeader(ctx context.Context, to plan.MemberID) error
	RaiseAlarm(context.Context, plan.Alarm) error
	Settle(context.Context) error

	Kill(plan.MemberID)
	Freeze(plan.MemberID)
	Partition(plan.MemberID)
	Heal(plan.MemberID)
}

// Cluster is a modelled control plane. Nothing in it moves except during a call, and
// its controllers act only as its clock advances. It is safe for concurrent use.
//
// A method that is given the name of no host panics, as the test is wrong.
type Cluster struct {
	options Options
	etcd    Etcd
	// memory is etcd again when that is the model.
	memory *memoryEtcd
	clock  *clock

	mu         sync.Mutex
	hosts      []*host
	nodes      map[string]*corev1.Node
	configMaps []corev1.ConfigMap
	// revision numbers resource versions and UIDs.
	revision int
	record   plan.Record
	version  membership.Version
	// alarmed saves asking a real etcd until an alarm has been raised.
	alarmed bool

	controller controllerState
	late       []lateRemoval
	// lateBy, if not zero, delays the next removal.
	lateBy time.Duration
	// crashIn, if not zero, counts the writes until a crash.
	crashIn   int
	intercept func(Call)
	// beforeTick, if set, models what else runs on the hosts.
	beforeTick func()
	processes  []*process
	judge
}

// host is a server and all that runs on it.
type host struct {
	// machine is what an inventory says of it.
	machine plan.Host
	address string
	member  plan.MemberID
	// joins counts its members so far, and keptOut the times that a placeholder turned it away.
	joins, keptOut int

	// off: the host is gone for good. retired: the code under test stopped it.
	off, retired bool
	// halted: its server is killed or frozen, and does nothing.
	halted, killed bool
	kubeletDead    bool
	apiDead        bool
	agentless      bool
	// firewalled: removers cannot reach its etcd, although everything else can.
	firewalled bool
	// idle: its member was removed, and nothing has made the server exit since.
	idle bool
	// splits: once removed, it restarts as a cluster of its own. split: it has.
	splits, split bool

	pods         int
	drainBlocker *drain.Blocker
	ourCordon    bool

	// These are zero until the event.
	removedAt, cutOffAt, stopAskedAt time.Time
	// servedAt is when its API server last worked. namedAt is when its Node last named its
	// member, and namesAt is when it will next.
	servedAt, namedAt, namesAt time.Time
}

func (h *host) name() string { return h.machine.Name }

// New builds a cluster in which every member has been healthy for a while.
func New(options Options) (*Cluster, error) {
	if options.Distro.Adapter == nil {
		options.Distro = Kubeadm()
	}
	if options.Now != nil && options.Etcd != nil {
		return nil, errors.New("Options.Now cannot be combined with Options.Etcd, which keeps real time")
	}
	options.RejoinAfter = cmp.Or(options.RejoinAfter, 5*time.Second)
	if options.Colocated {
		options.Distro.MemberName = func(host string, _ int) string { return "etcd" + strings.TrimPrefix(host, "cp-") }
	}
	c := &Cluster{options: options, etcd: options.Etcd, clock: newClock(options), nodes: map[string]*corev1.Node{}}
	names, err := options.serverNames()
	if err != nil {
		return nil, err
	}
	memberNames := options.Distro.memberNamesOf(names)
	if c.etcd == nil {
		c.memory = newMemoryEtcd(c.clock, memberNames, options.skipAddresses)
		c.etcd = c.memory
	}
	members := c.etcd.Members()
	for i, memberName := range memberNames {
		j := slices.IndexFunc(members, func(m plan.Member) bool { return m.Name == memberName })
		if j < 0 {
			return nil, fmt.Errorf("etcd has no member named %s; name its members with Distro.MemberNames", memberName)
		}
		if !options.External {
			h := c.addHost(names[i], address.Host(members[j].PeerURLs[0]), !options.Colocated, !options.EtcdOnly)
			h.member, h.joins = members[j].ID, 1
			c.register(h)
		}
	}
	for i := range options.APIOnly {
		c.register(c.addHost(fmt.Sprintf("api-%d", i+1), c.etcd.NewAddress(), false, true))
	}
	for i := range options.Workers {
		c.register(c.addHost(fmt.Sprintf("worker-%d", i+1), fmt.Sprintf("198.18.%d.%d", i/250, i%250+1), false, false))
	}
	if options.Distro.Configure != nil {
		c.configMaps = options.Distro.Configure(options.External)
	}
	if options.Colocated {
		c.configMaps = kubeadmConfig(externalEtcd(members))
	}
	c.listNodeHosts()
	c.controller.nextPromotion = c.Now().Add(promoteEvery)
	return c, nil
}

// ForTest is [New] for a test, which fails at its end if any invariant was broken.
func ForTest(t testing.TB, options Options) *Cluster {
	t.Helper()
	c, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, v := range c.Violations() {
			t.Error(v)
		}
		c.Close()
	})
	return c
}

// Close closes the removers' connections to a real etcd, which stays the caller's.
func (c *Cluster) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.processes {
		p.close()
	}
}

func serverName(i int) string { return fmt.Sprintf("cp-%d", i+1) }

func defaultNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = serverName(i)
	}
	return names
}

func (o *Options) serverNames() ([]string, error) {
	distinct := slices.Compact(slices.Sorted(slices.Values(o.Names)))
	switch {
	case o.Servers < 0:
		return nil, errors.New("Options.Servers is negative")
	case len(distinct) < len(o.Names) || slices.Contains(o.Names, ""):
		return nil, errors.New("Options.Names has an empty name, or one twice")
	case len(o.Names) > 0:
		return o.Names, nil
	case o.Etcd != nil:
		return defaultNames(len(o.Etcd.Members())), nil
	}
	return defaultNames(cmp.Or(o.Servers, 3)), nil
}

func (c *Cluster) addHost(name, at string, etcd, api bool) *host {
	h := &host{address: at, servedAt: c.Now(), namedAt: c.Now(), machine: plan.Host{
		Name: name, Machine: name, Addresses: []string{at}, Etcd: etcd, APIServer: api, Created: c.Now(),
	}}
	c.hosts = append(c.hosts, h)
	return h
}

// host finds the newest host of a name.
func (c *Cluster) host(name string) *host {
	for _, h := range slices.Backward(c.hosts) {
		if h.name() == name {
			return h
		}
	}
	panic("membershiptest: no host is named " + name)
}

// with runs f on the named host, under the lock.
func (c *Cluster) with(name string, f func(*host)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f(c.host(name))
}

// Members returns etcd's true member list, whether or not it has quorum.
func (c *Cluster) Members() []plan.Member { return c.etcd.Members() }

// MemberHosts names the hosts that have a member, in order of creation. A member
// with no host is given by its ID.
func (c *Cluster) MemberHosts() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	members := c.etcd.Members()
	var names []string
	for _, h := range c.hosts {
		if i := slices.IndexFunc(members, func(m plan.Member) bool { return m.ID == h.member }); i >= 0 {
			names, members = append(names, h.name()), slices.Delete(members, i, i+1)
		}
	}
	for _, m := range members {
		names = append(names, m.ID.String())
	}
	return names
}

// ID returns the member that a host last ran.
func (c *Cluster) ID(name string) (id plan.MemberID) {
	c.with(name, func(h *host) { id = h.member })
	return id
}

// Address returns a host's IP address.
func (c *Cluster) Address(name string) (at string) {
	c.with(name, func(h *host) { at = h.address })
	return at
}

// Leader returns the member that leads, or zero.
func (c *Cluster) Leader() plan.MemberID { return c.etcd.Leader() }

// HasQuorum reports whether a majority of the voters is running and connected.
func (c *Cluster) HasQuorum() bool { return hasQuorum(c.etcd.Members()) }

// Stopped reports whether a host is off for good.
func (c *Cluster) Stopped(name string) (off bool) {
	c.with(name, func(h *host) { off = h.off })
	return off
}

// KeptOut counts the times that a host's server has tried to join again, and a placeholder was in its way.
func (c *Cluster) KeptOut(name string) (times int) {
	c.with(name, func(h *host) { times = h.keptOut })
	return times
}

// Node returns a copy of a Node, or nil.
func (c *Cluster) Node(name string) *corev1.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nodes[name].DeepCopy()
}

// ConfigMap returns a copy of a ConfigMap in kube-system, or nil.
func (c *Cluster) ConfigMap(name string) *corev1.ConfigMap {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.configMap(types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: name}).DeepCopy()
}

// Record returns the stored removal record.
func (c *Cluster) Record() plan.Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.record
}

func hasQuorum(members []plan.Member) bool {
	voters, up := 0, 0
	for _, m := range members {
		if m.Role == plan.Voter {
			voters++
			if m.Health == plan.Healthy {
				up++
			}
		}
	}
	return 2*up > voters
}

func find(members []plan.Member, id plan.MemberID) (plan.Member, bool) {
	if i := slices.IndexFunc(members, func(m plan.Member) bool { return m.ID == id }); i >= 0 {
		return members[i], true
	}
	return plan.Member{}, false
}
