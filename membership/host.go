package membership

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/plan"
)

// machineAnnotation is put on Nodes by Cluster API.
const machineAnnotation = "cluster.x-k8s.io/machine"

// binding is the value of the annotation offramp.io/removal-request.
type binding struct {
	Version   int            `json:"version"`
	ClusterID plan.ClusterID `json:"clusterID,omitempty"`
	Member    plan.MemberID  `json:"member,omitempty"`
	NodeUID   types.UID      `json:"nodeUID"`
}

const bindingVersion = 1

// HostOf returns what any distro's Node says of its host. An [Adapter] adds the rest:
// whether it runs etcd, what its member is called, and which finalizers are the distro's.
func HostOf(node *corev1.Node) plan.Host {
	_, controlPlane := node.Labels[kube.ControlPlaneLabel]
	_, master := node.Labels[kube.MasterLabel]
	h := plan.Host{
		Name:          node.Name,
		NodeName:      node.Name,
		Machine:       node.Annotations[machineAnnotation],
		ProviderID:    node.Spec.ProviderID,
		APIServer:     controlPlane || master,
		Created:       node.CreationTimestamp.UTC(),
		FailureDomain: node.Labels[corev1.LabelTopologyZone],
		Node: &plan.Node{
			UID:             string(node.UID),
			Kubelet:         kubeletHealth(node),
			Cordoned:        node.Spec.Unschedulable,
			BootID:          node.Status.NodeInfo.BootID,
			OtherFinalizers: slices.Clone(node.Finalizers),
		},
	}
	if node.DeletionTimestamp != nil {
		h.Node.Deleted = node.DeletionTimestamp.UTC()
	}
	// A kubelet that is down says nothing about the API server beside it.
	if h.APIServer && h.Node.Kubelet == plan.Healthy {
		h.API = plan.Healthy
	}
	// Internal addresses come first, as the ones to dial.
	for _, internal := range []bool{true, false} {
		for _, a := range node.Status.Addresses {
			if (a.Type == corev1.NodeInternalIP) != internal {
				continue
			}
			if a.Type == corev1.NodeExternalIP && !slices.Contains(h.Addresses, a.Address) {
				h.Node.ExternalIPs = append(h.Node.ExternalIPs, a.Address)
			}
			h.Addresses = append(h.Addresses, a.Address)
		}
	}
	var b binding
	// A Node restored under a new UID is not the one that was annotated.
	if text := node.Annotations[kube.RequestAnnotation]; text != "" && json.Unmarshal([]byte(text), &b) == nil && b.NodeUID == node.UID {
		h.Node.RequestedFor = b.Member
	}
	return h
}

func kubeletHealth(node *corev1.Node) plan.Health {
	for _, c := range node.Status.Conditions {
		switch {
		case c.Type != corev1.NodeReady:
		case c.Status == corev1.ConditionTrue:
			return plan.Healthy
		case c.Status == corev1.ConditionFalse:
			return plan.Unhealthy
		default:
			return plan.Unreachable
		}
	}
	return plan.Unknown
}
