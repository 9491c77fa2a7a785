//go:build e2e

package capitest

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/testing/capitest/forwarder"
	"github.com/offramp/offramp/internal/testing/k3smodel"
	"github.com/offramp/offramp/internal/testing/kubetest"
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

	mu      sync.Mutex
	servers []*Server
	// destroyed names the servers that were turned off while they were voters.
	destroyed []string
	paused    atomic.Bool
}

// Server is one host.
type Server struct {
	Name, Address string
	kubelet       *httptest.Server
}

func (s *Server) providerID() string { return "test://" + s.Address }

// NewWorkload starts a Workload, and returns once etcd would accept a change of membership.
func NewWorkload(t testing.TB, distro Distro, apiServerFlags ...string) *Workload {
	t.Helper()
	w := &Workload{t: t, distro: distro}
	names := []string{"cp-1", "cp-2", "cp-3"}
	var members []string
	for _, name := range names {
		members = append(members, w.memberName(name, 0))
	}
	w.Etcd = etcdtest.ForTest(t, etcdtest.Options{Names: members, TLS: true, Timing: etcdtest.EtcdTiming})
	credentials := w.Etcd.Credentials()
	w.Cluster = kubetest.New(t, kubetest.Options{EtcdEndpoints: w.Etcd.Endpoints(), APIServerFlags: append([]string{
		"--etcd-cafile=" + credentials.CAFile, "--etcd-certfile=" + credentials.CertFile, "--etcd-keyfile=" + credentials.KeyFile,
		// Each kind has an etcd client of its own, so fewer kinds start sooner.
		"--runtime-config=" + strings.Join(unusedAPIs, "=false,") + "=false",
	}, apiServerFlags...)})
	w.Kubelets = &forwarder.Forwarder{Dial: w.dialPod}

	for i, name := range names {
		m, _ := w.member(func(m plan.Member) bool { return m.Name == members[i] })
		w.register(w.AddServer(name, etcdtest.Address(m)), m)
	}
	if distro != Kubeadm {
		w.runMemberController()
	}
	check(t, w.Etcd.Settle(t.Context()))
	return w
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
	s := &Server{Name: name, Address: address}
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

// TurnOff ends a server's etcd and kubelet.
func (w *Workload) TurnOff(server string) {
	m, listed := w.Member(server)
	w.Etcd.Kill(m.ID)
	if s := w.server(server); s.kubelet != nil {
		_ = s.kubelet.Listener.Close()
	}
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

// dialPod connects to the etcd behind a pod, whose name ends with its Node's.
func (w *Workload) dialPod(_, pod, port string) (net.Conn, error) {
	node := strings.TrimPrefix(strings.TrimPrefix(pod, "etcd-"), "proxy-")
	m, ok := w.Member(node)
	if !ok || len(m.ClientURLs) == 0 || port != "2379" {
		return nil, fmt.Errorf("dial tcp4 127.0.0.1:%s: connect: connection refused", port)
	}
	endpoint, err := url.Parse(m.ClientURLs[0])
	if err != nil {
		return nil, err
	}
	return net.Dial("tcp", endpoint.Host)
}

// register starts a server's kubelet, and creates its Node and pods.
func (w *Workload) register(s *Server, m plan.Member) {
	listener, err := net.Listen("tcp", net.JoinHostPort(s.Address, "0"))
	check(w.t, err)
	mux := http.NewServeMux()
	mux.Handle(forwarder.Pattern, w.Kubelets)
	s.kubelet = &httptest.Server{Listener: listener, TLS: &tls.Config{}, Config: &http.Server{Handler: mux, ErrorLog: log.New(io.Discard, "", 0)}}
	s.kubelet.StartTLS()
	w.t.Cleanup(s.kubelet.Close)

	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: s.Name, Labels: map[string]string{kube.ControlPlaneLabel: "true"}},
		Spec:       corev1.NodeSpec{ProviderID: s.providerID()},
		Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: s.Address}},
			Conditions:      []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(listener.Addr().(*net.TCPAddr).Port)}},
			NodeInfo:        corev1.NodeSystemInfo{KubeletVersion: "v1.34.3" + map[Distro]string{K3s: "+k3s1", RKE2: "+rke2r1"}[w.distro]},
		},
	}
	if w.distro != Kubeadm {
		k3smodel.Publish(k3sfamily.Program(w.distro), node, m.Name, s.Address)
	}
	ctx := w.t.Context()
	_, err = w.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	check(w.t, err)

	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: "etcd-" + s.Name, Labels: map[string]string{"component": "etcd"},
			Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "static"},
		},
		Spec: corev1.PodSpec{NodeName: s.Name, Containers: []corev1.Container{{
			Name: "etcd", Image: "etcd", Command: []string{"etcd", "--name=" + m.Name, "--initial-advertise-peer-urls=" + m.PeerURLs[0]},
		}}},
	}
	if w.distro == K3s {
		pod.ObjectMeta = w.proxyPod("etcd-proxy-"+s.Name, pod.Spec)
	}
	pods := w.Client.CoreV1().Pods(metav1.NamespaceSystem)
	pod, err = pods.Create(ctx, pod, metav1.CreateOptions{})
	check(w.t, err)
	pod.Status.Phase = corev1.PodRunning
	_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	check(w.t, err)
}

// proxyPod describes a pod of the k3s provider's DaemonSet, which must exist for a drain to spare it.
func (w *Workload) proxyPod(name string, spec corev1.PodSpec) metav1.ObjectMeta {
	labels := map[string]string{"app": "etcd-proxy"}
	sets := w.Client.AppsV1().DaemonSets(metav1.NamespaceSystem)
	set, err := sets.Get(w.t.Context(), "etcd-proxy", metav1.GetOptions{})
	if err != nil {
		set, err = sets.Create(w.t.Context(), &appsv1.DaemonSet{
			ObjectMeta: metav1.ObjectMeta{Name: "etcd-proxy"},
			Spec: appsv1.DaemonSetSpec{
				Selector: &metav1.LabelSelector{MatchLabels: labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: spec.Containers}},
			},
		}, metav1.CreateOptions{})
		check(w.t, err)
	}
	return metav1.ObjectMeta{Name: name, Labels: labels, OwnerReferences: []metav1.OwnerReference{
		*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet")),
	}}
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
