// Package kubeadm adapts offramp to clusters made by kubeadm.
//
// Members are removed by ID. A member's name and peer address are read from its
// static pod, since either can be overridden, and kubeadm-config says whether etcd is
// external, where it is reached, and where the cluster's endpoint is.
package kubeadm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/internal/flagtext"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

var configName = types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: "kubeadm-config"}

// New returns the adapter.
func New() membership.Adapter { return adapter{} }

type adapter struct{}

func (adapter) Name() string { return "kubeadm" }

func (adapter) Traits() plan.Traits { return plan.Traits{} }

// criSocket is the annotation that kubeadm put on every Node until 1.34.
const criSocket = "kubeadm.alpha.kubernetes.io/cri-socket"

// Recognises takes a control-plane Node that has kubeadm's annotation, or no sign of another
// distro. Those add to the kubelet's version, label etcd as a role, or are an operating system.
// Vendors' builds of kubeadm add to the version too, and are known by kubeadm-config.
func (adapter) Recognises(node *corev1.Node) bool {
	info := node.Status.NodeInfo
	_, etcdRole := node.Labels[kube.EtcdLabel]
	otherDistro := etcdRole || strings.Contains(info.KubeletVersion, "+") || strings.HasPrefix(info.OSImage, "Talos")
	return membership.HostOf(node).APIServer && (node.Annotations[criSocket] != "" || !otherDistro)
}

func (adapter) Reads() membership.Reads {
	return membership.Reads{PodSelector: "component in (etcd,kube-apiserver)", ConfigMaps: []types.NamespacedName{configName}}
}

func (adapter) Describe(objects membership.Objects) (membership.Description, error) {
	d, err := describeCluster(objects.ConfigMaps)
	if err != nil {
		return d, err
	}
	podsOn := map[string][]*corev1.Pod{}
	for i := range objects.Pods {
		if pod := &objects.Pods[i]; isStatic(pod) {
			podsOn[pod.Spec.NodeName] = append(podsOn[pod.Spec.NodeName], pod)
		}
	}
	d.Hosts = make([]plan.Host, len(objects.Nodes))
	for i := range objects.Nodes {
		h := membership.HostOf(&objects.Nodes[i])
		h.Etcd = h.APIServer && d.Datastore == membership.StackedEtcd
		for _, pod := range podsOn[h.Name] {
			addStaticPod(&h, pod, &d)
		}
		d.Hosts[i] = h
	}
	slices.Sort(d.DatastoreEndpoints)
	d.DatastoreEndpoints = slices.Compact(d.DatastoreEndpoints)
	return d, nil
}

func describeCluster(configMaps []corev1.ConfigMap) (membership.Description, error) {
	var d membership.Description
	i := slices.IndexFunc(configMaps, func(c corev1.ConfigMap) bool { return c.Namespace == configName.Namespace && c.Name == configName.Name })
	if d.Recognised = i >= 0; !d.Recognised {
		d.Unchecked = []string{"the cluster's endpoint is not known without ConfigMap " + configName.String()}
		return d, nil
	}
	var config struct {
		ControlPlaneEndpoint string `json:"controlPlaneEndpoint"`
		Etcd                 struct {
			External *struct {
				Endpoints []string `json:"endpoints"`
			} `json:"external"`
		} `json:"etcd"`
	}
	if yaml.Unmarshal([]byte(configMaps[i].Data["ClusterConfiguration"]), &config) != nil {
		// The parser's error may quote the text, which can hold secrets in extra arguments.
		return d, fmt.Errorf("the ClusterConfiguration in ConfigMap %s is not valid", configName)
	}
	if external := config.Etcd.External; external != nil {
		d.Datastore, d.DatastoreEndpoints = membership.External, external.Endpoints
	}
	if config.ControlPlaneEndpoint != "" {
		d.Endpoints = []string{config.ControlPlaneEndpoint}
	}
	return d, nil
}

// staticPod is the command line of a control-plane pod.
type staticPod []string

func isStatic(pod *corev1.Pod) bool {
	return pod.Name == pod.Labels["component"]+"-"+pod.Spec.NodeName && pod.Namespace == metav1.NamespaceSystem
}

func commandLine(pod *corev1.Pod) staticPod {
	if len(pod.Spec.Containers) == 0 {
		return nil
	}
	return slices.Concat(pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args)
}

// flag returns "" for a value that only the kubelet can expand.
func (args staticPod) flag(name string) string {
	if value, _ := flagtext.Value(args, name); !strings.Contains(value, "$(") {
		return value
	}
	return ""
}

func (args staticPod) list(name string) []string {
	return strings.FieldsFunc(args.flag(name), func(r rune) bool { return r == ',' })
}

func addStaticPod(h *plan.Host, pod *corev1.Pod, d *membership.Description) {
	args := commandLine(pod)
	// The control plane marks every pod of an unreachable Node unready, which says nothing.
	failing := h.Node.Kubelet == plan.Healthy && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status != corev1.ConditionTrue
	})
	switch pod.Labels["component"] {
	case "etcd":
		h.Etcd, h.MemberName, h.Node.MemberFailing = d.Datastore == membership.StackedEtcd, args.flag("--name"), failing
		for _, peerURL := range args.list("--initial-advertise-peer-urls") {
			h.MemberAddress = cmp.Or(h.MemberAddress, address.Host(peerURL))
			addAddress(h, peerURL)
		}
	case "kube-apiserver":
		h.APIServer, h.APIAddress = true, address.Host(args.flag("--advertise-address"))
		addAddress(h, h.APIAddress)
		if failing {
			h.API = plan.Unhealthy
		}
		stores := args.list("--etcd-servers")
		h.AnyMember = slices.ContainsFunc(stores, func(url string) bool { return address.Host(url) != address.Host(stores[0]) })
		if d.Datastore == membership.External {
			d.DatastoreEndpoints = append(d.DatastoreEndpoints, stores...) // kubeadm-config may be out of date.
		}
		if args.flag("--etcd-servers-overrides") != "" {
			d.Unchecked = append(d.Unchecked, "the API server on "+h.Name+" also uses a second etcd, which offramp does not look at")
		}
	}
}

func addAddress(h *plan.Host, location string) {
	if host := address.Host(location); host != "" && !slices.Contains(h.Addresses, host) {
		h.Addresses = append(h.Addresses, host)
	}
}
