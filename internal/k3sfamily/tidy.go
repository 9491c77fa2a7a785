package k3sfamily

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/membership"
)

// k3s keeps a hosts file for CoreDNS, with a line "ADDRESS NODE [HOSTNAME]" for each
// address of a Node. Only the handler of [NodeFinalizer] takes a Node's lines out.
var coreDNS = types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: "coredns"}

const nodeHosts = "NodeHosts"

// KeepName implements [membership.Tidier]. Every generation of the controller leaves a Node
// alone whose acknowledgement equals its member's name, and the removal annotation stays for RKE2 to see.
func (a Adapter) KeepName(member string) membership.Annotations {
	return membership.Annotations{a.Program.Removed(): &member, a.Program.MemberName(): &member}
}

// Forget implements [membership.Tidier]. RKE2's CoreDNS has no such file.
func (a Adapter) Forget(node *corev1.Node) (types.NamespacedName, func(*corev1.ConfigMap) bool) {
	if a.Program != K3s || !slices.Contains(node.Finalizers, NodeFinalizer) {
		return types.NamespacedName{}, nil
	}
	return coreDNS, func(config *corev1.ConfigMap) bool {
		var kept strings.Builder
		for line := range strings.Lines(config.Data[nodeHosts]) {
			if fields := strings.Fields(line); len(fields) < 2 || fields[1] != node.Name {
				kept.WriteString(line)
			}
		}
		if kept.String() == config.Data[nodeHosts] {
			return false
		}
		config.Data[nodeHosts] = kept.String()
		return true
	}
}
