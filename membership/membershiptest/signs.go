package membershiptest

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/plan"
)

// This file holds what Kubernetes says of the hosts besides their Nodes. Like the real
// objects, it lags behind the truth.

// mirrorPods always say Ready: whatever breaks a static pod also cuts off the kubelet
// that would report it.
func (c *Cluster) mirrorPods() (pods []corev1.Pod) {
	for _, h := range c.hosts {
		node := c.nodeOf(h)
		if node == nil || !c.options.StaticPods {
			continue
		}
		add := func(component string, args ...string) {
			pods = append(pods, corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: component + "-" + node.Name, Labels: map[string]string{"component": component}},
				Spec:       corev1.PodSpec{NodeName: node.Name, Containers: []corev1.Container{{Command: args}}},
				Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
			})
		}
		if h.machine.APIServer {
			add("kube-apiserver", "--advertise-address="+h.machine.Addresses[0])
		}
		if h.machine.Etcd && h.member != 0 {
			add("etcd", "--name="+c.options.Distro.memberName(h.name(), h.joins), "--initial-advertise-peer-urls=https://"+h.machine.Addresses[0]+":2380")
		}
	}
	return pods
}

// published is the EndpointSlice of the Service default/kubernetes.
func (c *Cluster) published() *discoveryv1.EndpointSlice {
	slice, members := &discoveryv1.EndpointSlice{}, c.etcd.Members()
	for _, h := range c.hosts {
		if c.isPublished(h, members) {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{h.address}})
		}
	}
	return slice
}

func (c *Cluster) isPublished(h *host, members []plan.Member) bool {
	return servesAPI(h, members) || h.machine.APIServer && c.Now().Sub(h.servedAt) < unpublishedAfter
}

// seemsToServe reports whether the host's API server is down, and no sign shows it yet.
func (c *Cluster) seemsToServe(h *host, members []plan.Member) bool {
	m, _ := find(members, h.member)
	if !h.machine.APIServer || h.retired || h.machine.Etcd && m.Health != plan.Healthy {
		return false
	}
	if node := c.nodeOf(h); c.options.Unpublished {
		return node != nil && node.Status.Conditions[0].Status == corev1.ConditionTrue
	}
	return c.isPublished(h, members)
}

// unnamed reports whether the Node is an etcd server's, and lacks the name of its member.
func (c *Cluster) unnamed(node *corev1.Node) bool {
	program := c.options.Distro.program
	return program != "" && node != nil && node.Labels[kube.EtcdLabel] != "" && node.Annotations[program.MemberName()] == ""
}

func (c *Cluster) configMap(name types.NamespacedName) *corev1.ConfigMap {
	if i := slices.IndexFunc(c.configMaps, func(m corev1.ConfigMap) bool { return m.Namespace == name.Namespace && m.Name == name.Name }); i >= 0 {
		return &c.configMaps[i]
	}
	return nil
}

var coreDNS = types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: "coredns"}

// listNodeHosts writes the hosts file that k3s keeps for CoreDNS.
func (c *Cluster) listNodeHosts() {
	if c.options.Distro.program != k3sfamily.K3s {
		return
	}
	var lines strings.Builder
	for _, h := range c.hosts {
		lines.WriteString(h.address + " " + h.name() + "\n")
	}
	c.configMaps = append(c.configMaps, corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: coreDNS.Namespace, Name: coreDNS.Name},
		Data:       map[string]string{"NodeHosts": lines.String()},
	})
}

// forgetNodeHost is what k3s does as it releases its own finalizer from a Node, and at no other time.
func (c *Cluster) forgetNodeHost(before, after *corev1.Node) {
	config := c.configMap(coreDNS)
	if config == nil || !slices.Contains(before.Finalizers, k3sfamily.NodeFinalizer) || slices.Contains(after.Finalizers, k3sfamily.NodeFinalizer) {
		return
	}
	lines := slices.Collect(strings.Lines(config.Data["NodeHosts"]))
	config.Data["NodeHosts"] = strings.Join(slices.DeleteFunc(lines, func(line string) bool { return strings.HasSuffix(line, " "+before.Name+"\n") }), "")
}
