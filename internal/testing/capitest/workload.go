//go:build e2e

package capitest

import (
	"context"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/internal/testing/capitest/forwarder"
	"github.com/offramp/offramp/internal/testing/k3smodel"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/internal/testing/tool"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

// Distro is what a Workload stands for.
type Distro string

// The distros.
const (
	Kubeadm Distro = "kubeadm"
	K3s     Distro = "k3s"
	RKE2    Distro = "rke2"
)

// kubernetesVersion is the one that a Workload begins with.
const kubernetesVersion = "v1.34.3"

// Distros lists them all.
var Distros = []Distro{Kubeadm, K3s, RKE2}

// Workload is a cluster of three servers, cp-1 to cp-3. Its one API server, which
// stands for all of theirs behind a balancer, stores into their real etcd, and so
// stops working if quorum is lost.
type Workload struct {
	*kubetest.Cluster
	Etcd *etcdtest.Cluster
	// Kubelets serves the port-forwards of every Node.
	Kubelets *forwarder.Forwarder

	t      testing.TB
	distro Distro
	// balancer is nil unless the Workload is for KCP.
	balancer *balancer

	mu      sync.Mutex
	servers []*Server
	// destroyed names the servers that were turned off while they were voters.
	destroyed []string
	paused    atomic.Bool
}

// Server is one host.
type Server struct {
	Name, Address string
	// version is its kubelet's, without the distro's suffix.
	version string
	kubelet *httptest.Server // Guarded by the Workload's mu.
}

func (s *Server) providerID() string { return "test://" + s.Address }

// NewWorkload starts a Workload, and returns once etcd would accept a change of membership.
func NewWorkload(t testing.TB, distro Distro, apiServerFlags ...string) *Workload {
	t.Helper()
	w := &Workload{t: t, distro: distro}
	w.startEtcd("")
	w.start(w.Etcd.Endpoints(), apiServerFlags)
	return w
}

// NewKCPWorkload is NewWorkload for [Management.ManageWithKCP]. Its members are etcd 3.6
// processes, and its API server outlasts the replacement of them all.
func NewKCPWorkload(t testing.TB) *Workload {
	t.Helper()
	binary, err := tool.Find("etcd-3.6")
	check(t, err)
	w := &Workload{t: t, distro: Kubeadm}
	w.startEtcd(binary)
	w.balancer = startBalancer(t, w.Etcd)
	w.start([]string{w.balancer.url()}, nil)
	return w
}

var founders = []string{"cp-1", "cp-2", "cp-3"}

func (w *Workload) startEtcd(binary string) {
	w.t.Helper()
	var members []string
	for _, name := range founders {
		members = append(members, w.memberName(name, 0))
	}
	w.Etcd = etcdtest.ForTest(w.t, etcdtest.Options{Names: members, Binary: binary, TLS: true, Timing: etcdtest.EtcdTiming})
}

func (w *Workload) start(etcdEndpoints, apiServerFlags []string) {
	t := w.t
	t.Helper()
	credentials := w.Etcd.Credentials()
	w.Cluster = kubetest.New(t, kubetest.Options{EtcdEndpoints: etcdEndpoints, APIServerFlags: append([]string{
		"--etcd-cafile=" + credentials.CAFile, "--etcd-certfile=" + credentials.CertFile, "--etcd-keyfile=" + credentials.KeyFile,
		// Each kind has an etcd client of its own, so fewer kinds start sooner.
		"--runtime-config=" + strings.Join(unusedAPIs, "=false,") + "=false",
	}, apiServerFlags...)})
	w.Kubelets = &forwarder.Forwarder{Dial: w.dialPod}
	t.Cleanup(w.stopKubelets)

	for _, name := range founders {
		m, _ := w.member(func(m plan.Member) bool { return m.Name == w.memberName(name, 0) })
		s := w.AddServer(name, etcdtest.Address(m))
		kubetest.Eventually(t, func() error { return w.register(t.Context(), s, m) })
	}
	if w.distro != Kubeadm {
		w.runMemberController()
	}
	check(t, w.Etcd.Settle(t.Context()))
}

var unusedAPIs = []string{"autoscaling/v1", "autoscaling/v2", "batch/v1", "certificates.k8s.io/v1", "resource.k8s.io/v1"}

func (w *Workload) memberName(server string, boots int) string {
	if w.distro == Kubeadm {
		return server
	}
	return fmt.Sprintf("%s-%08x", server, 0xabcd0000+boots)
}

// AddServer adds a host that has no Node and no member.
func (w *Workload) AddServer(name, address string) *Server {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := &Server{Name: name, Address: address, version: kubernetesVersion}
	w.servers = append(w.servers, s)
	return s
}

// Servers lists the hosts, running or not.
func (w *Workload) Servers() []*Server {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.servers)
}

func (w *Workload) server(name string) *Server {
	servers := w.Servers()
	return servers[slices.IndexFunc(servers, func(s *Server) bool { return s.Name == name })]
}

func (w *Workload) member(test func(plan.Member) bool) (plan.Member, bool) {
	members := w.Etcd.Members()
	if i := slices.IndexFunc(members, test); i >= 0 {
		return members[i], true
	}
	return plan.Member{}, false
}

// Member returns the member at a server's address, if there is one.
func (w *Workload) Member(server string) (plan.Member, bool) {
	return w.member(func(m plan.Member) bool { return etcdtest.Address(m) == w.server(server).Address })
}

// WithMembers names the servers that have a member, and gives the ID of any other member.
func (w *Workload) WithMembers() []string {
	var names []string
	servers := w.Servers()
	for _, m := range w.Etcd.Members() {
		if i := slices.IndexFunc(servers, func(s *Server) bool { return s.Address == etcdtest.Address(m) }); i >= 0 {
			names = append(names, servers[i].Name)
		} else {
			names = append(names, m.ID.String())
		}
	}
	slices.Sort(names)
	return names
}

// Lead makes a server's member the leader.
func (w *Workload) Lead(server string) {
	w.t.Helper()
	m, _ := w.Member(server)
	kubetest.Eventually(w.t, func() error {
		ctx, cancel := context.WithTimeout(w.t.Context(), 5*time.Second)
		defer cancel()
		if w.Etcd.Leader() == m.ID {
			return nil
		}
		return w.Etcd.MoveLeader(ctx, m.ID)
	})
}

// AddLearner does what a server does first when it joins, or joins again.
func (w *Workload) AddLearner(address string) (id plan.MemberID) {
	w.t.Helper()
	kubetest.Eventually(w.t, func() (err error) {
		id, err = w.Etcd.AddLearner(w.t.Context(), address)
		return err
	})
	return id
}

// Address returns a server's IP address.
func (w *Workload) Address(server string) string { return w.server(server).Address }

// Freeze stops a server's etcd, whose sockets stay open, until it is healed. In a
// Workload for KCP, the API server turns to the other members.
func (w *Workload) Freeze(server string) {
	m, _ := w.Member(server)
	w.Etcd.Freeze(m.ID)
	if w.balancer != nil {
		w.balancer.drop(m.ID)
	}
}

// Crash ends a server's etcd and kubelet by accident, so that it does not count as
// destroyed. It then marks the Node as the node controller would a minute later.
func (w *Workload) Crash(server string) {
	w.t.Helper()
	w.stop(server)
	kubetest.Eventually(w.t, func() error { return w.markUnreachable(w.t.Context(), server) })
}

// stop returns the member that the server had at that moment, if any.
func (w *Workload) stop(server string) (plan.Member, bool) {
	m, listed := w.Member(server)
	w.Etcd.Kill(m.ID)
	s := w.server(server)
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.kubelet != nil {
		_ = s.kubelet.Listener.Close()
	}
	return m, listed
}

// TurnOff ends a server's etcd and kubelet.
func (w *Workload) TurnOff(server string) {
	m, listed := w.stop(server)
	w.mu.Lock()
	defer w.mu.Unlock()
	if listed && m.Role == plan.Voter && !slices.Contains(w.destroyed, server) {
		w.destroyed = append(w.destroyed, server)
	}
}

// Destroyed names the servers that were turned off while they were voters.
func (w *Workload) Destroyed() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.destroyed)
}

// PauseMemberController keeps the distro from acting on Nodes until resume is called.
func (w *Workload) PauseMemberController() (resume func()) {
	w.paused.Store(true)
	return func() { w.paused.Store(false) }
}

// runMemberController plays k3s's member controller, and RKE2's watch on its own Node.
func (w *Workload) runMemberController() {
	program := k3sfamily.Program(w.distro)
	background(w.t, func(ctx context.Context) {
		controller := k3smodel.Controller{Program: program, Members: w.Etcd.Members, Remove: func(id plan.MemberID) error {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			return w.Etcd.Remove(ctx, id)
		}}
		handle := func(object any) {
			node := object.(*corev1.Node).DeepCopy()
			if m, ok := w.Member(node.Name); ok && k3smodel.StopsEtcd(program, node) {
				w.Etcd.Kill(m.ID)
			}
			if w.paused.Load() {
				return
			}
			if changed, _ := controller.Reconcile(node); changed {
				_, _ = w.Client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{}) // The resync tries again.
			}
		}
		nodes := informers.NewSharedInformerFactory(w.Client, time.Second).Core().V1().Nodes().Informer()
		_, _ = nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: handle, UpdateFunc: func(_, object any) { handle(object) }})
		nodes.RunWithContext(ctx)
	})
}
