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
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/testing/capitest/forwarder"
	"github.com/offramp/offramp/internal/testing/k3smodel"
	"github.com/offramp/offramp/plan"
)

// register starts a server's kubelet, and creates its Node and etcd's pod. It may be
// called again after an error.
func (w *Workload) register(ctx context.Context, s *Server, m plan.Member) error {
	port, err := w.startKubelet(s)
	if err != nil {
		return err
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: s.Name, Labels: map[string]string{kube.ControlPlaneLabel: ""}},
		Spec:       corev1.NodeSpec{ProviderID: s.providerID()},
		Status: corev1.NodeStatus{
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: s.Address}},
			Conditions: []corev1.NodeCondition{
				{Type: corev1.NodeReady, Status: corev1.ConditionTrue},
				// Without these its Machine is never Ready.
				{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionFalse},
				{Type: corev1.NodeDiskPressure, Status: corev1.ConditionFalse},
				{Type: corev1.NodePIDPressure, Status: corev1.ConditionFalse},
			},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: port}},
			NodeInfo:        corev1.NodeSystemInfo{KubeletVersion: s.version + map[Distro]string{K3s: "+k3s1", RKE2: "+rke2r1"}[w.distro]},
		},
	}
	if w.distro != Kubeadm {
		node.Labels[kube.ControlPlaneLabel] = "true"
		k3smodel.Publish(k3sfamily.Program(w.distro), node, m.Name, s.Address)
	}
	if _, err := w.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); client.IgnoreAlreadyExists(err) != nil {
		return err
	}

	pod := staticPod(s, "etcd", "--name="+m.Name, "--initial-advertise-peer-urls="+m.PeerURLs[0])
	if w.distro == K3s {
		if pod.ObjectMeta, err = w.proxyPod(ctx, "etcd-proxy-"+s.Name, pod.Spec); err != nil {
			return err
		}
	}
	return w.runPod(ctx, pod)
}

// runComponents creates the three other static pods that KCP asks of a healthy server.
func (w *Workload) runComponents(ctx context.Context, s *Server) error {
	for _, pod := range []*corev1.Pod{
		staticPod(s, "kube-apiserver", "--advertise-address="+s.Address, "--etcd-servers=https://127.0.0.1:2379"),
		staticPod(s, "kube-controller-manager"),
		staticPod(s, "kube-scheduler"),
	} {
		if err := w.runPod(ctx, pod); err != nil {
			return err
		}
	}
	return nil
}

func staticPod(s *Server, component string, flags ...string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: component + "-" + s.Name, Labels: map[string]string{"component": component, "tier": "control-plane"},
			Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "static"},
		},
		Spec: corev1.PodSpec{NodeName: s.Name, Containers: []corev1.Container{{
			Name: component, Image: component, Command: append([]string{component}, flags...),
		}}},
	}
}

// runPod creates a pod and says that it is Ready. Nothing runs.
func (w *Workload) runPod(ctx context.Context, pod *corev1.Pod) error {
	pods := w.Client.CoreV1().Pods(metav1.NamespaceSystem)
	if _, err := pods.Create(ctx, pod, metav1.CreateOptions{}); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	const running = `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`
	_, err := pods.Patch(ctx, pod.Name, types.MergePatchType, []byte(running), metav1.PatchOptions{}, "status")
	return err
}

// proxyPod describes a pod of the k3s provider's DaemonSet, which must exist for a drain to spare it.
func (w *Workload) proxyPod(ctx context.Context, name string, spec corev1.PodSpec) (metav1.ObjectMeta, error) {
	labels := map[string]string{"app": "etcd-proxy"}
	sets := w.Client.AppsV1().DaemonSets(metav1.NamespaceSystem)
	set, err := sets.Get(ctx, "etcd-proxy", metav1.GetOptions{})
	if err != nil {
		set, err = sets.Create(ctx, &appsv1.DaemonSet{
			ObjectMeta: metav1.ObjectMeta{Name: "etcd-proxy"},
			Spec: appsv1.DaemonSetSpec{
				Selector: &metav1.LabelSelector{MatchLabels: labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: spec.Containers}},
			},
		}, metav1.CreateOptions{})
	}
	if err != nil {
		return metav1.ObjectMeta{}, err
	}
	return metav1.ObjectMeta{Name: name, Labels: labels, OwnerReferences: []metav1.OwnerReference{
		*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet")),
	}}, nil
}

func (w *Workload) markUnreachable(ctx context.Context, name string) error {
	nodes := w.Client.CoreV1().Nodes()
	node, err := nodes.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.Now()}}
	_, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
	return err
}

// startKubelet serves a server's port-forwards, unless it does already.
func (w *Workload) startKubelet(s *Server) (port int32, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.kubelet == nil {
		listener, err := net.Listen("tcp", net.JoinHostPort(s.Address, "0"))
		if err != nil {
			return 0, err
		}
		mux := http.NewServeMux()
		mux.Handle(forwarder.Pattern, w.Kubelets)
		s.kubelet = &httptest.Server{Listener: listener, TLS: &tls.Config{}, Config: &http.Server{Handler: mux, ErrorLog: log.New(io.Discard, "", 0)}}
		s.kubelet.StartTLS()
	}
	return int32(s.kubelet.Listener.Addr().(*net.TCPAddr).Port), nil
}

// stopKubelets needs no lock, since it runs after everything that could start one has ended.
func (w *Workload) stopKubelets() {
	for _, s := range w.Servers() {
		if s.kubelet != nil {
			s.kubelet.Close()
		}
	}
}

// dialPod connects to the etcd behind a pod, whose name ends with its Node's.
func (w *Workload) dialPod(_, pod, port string) (net.Conn, error) {
	refused := fmt.Errorf("dial tcp4 127.0.0.1:%s: connect: connection refused", port)
	node, isEtcd := strings.CutPrefix(pod, "etcd-")
	if !isEtcd || port != "2379" {
		return nil, refused
	}
	m, ok := w.Member(strings.TrimPrefix(node, "proxy-"))
	if !ok || len(m.ClientURLs) == 0 {
		return nil, refused
	}
	endpoint, err := url.Parse(m.ClientURLs[0])
	if err != nil {
		return nil, err
	}
	return net.Dial("tcp", endpoint.Host)
}
