package capi

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/adapters/k3s"
	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/adapters/rke2"
	"github.com/offramp/offramp/membership"
)

// Role is how much a hook's controller may do in a cluster. Only one controller
// ever removes members.
type Role string

// The roles.
const (
	// Owner: no other controller removes members, so every guarantee holds.
	Owner Role = "Owner"
	// Assistant: KCP or the RKE2 provider removes them, after every other hook. We check, move
	// leadership and release, and remove only what it would skip or would remove unsafely.
	Assistant Role = "Assistant"
	// Reporter: their owner waits for nobody. That is Rancher, the k3s provider, and KCP below
	// Kubernetes 1.31. We change nothing and hold nothing.
	Reporter Role = "Reporter"
)

// An owner is a controller that removes members.
type owner struct {
	name   string
	hook   Hook
	kind   string
	leaves Role
	// adapter is nil if it runs more than one distro.
	adapter membership.Adapter
}

// owners has the least patient first. The k3s provider adds its hook only as it deletes a
// Machine, so the control plane's kind counts too.
var owners = []owner{
	{"Rancher", RancherHook, "RKEControlPlane", Reporter, nil},
	{"the k3s provider", K3sHook, "KThreesControlPlane", Reporter, k3s.New()},
	{"KCP", KCPHook, "KubeadmControlPlane", Assistant, kubeadm.New()},
	{"the RKE2 provider", RKE2Hook, "RKE2ControlPlane", Assistant, rke2.New()},
}

// Role returns the role of the hook's controller in a cluster. The hook of one of
// the four owners is always the Owner.
func (h Hook) Role(c Cluster) Role {
	if h != OfframpHook && slices.Contains(knownHooks, h) {
		return Owner
	}
	return c.owner().leaves
}

func (c Cluster) owner() owner {
	servers := c.servers()
	for _, o := range owners {
		if c.controlPlaneKind() != o.kind && !slices.ContainsFunc(servers, func(m *clusterv1.Machine) bool { return o.hook.Holds(m) }) {
			continue
		}
		if o.hook == KCPHook && kcpWaitsForNobody(servers) {
			o.name, o.leaves = "KCP below Kubernetes 1.31", Reporter
		}
		return o
	}
	return owner{leaves: Owner}
}

// kcpWaitsForNobody goes by KCP's own version, which is at least that of its newest Machine.
func kcpWaitsForNobody(servers []*clusterv1.Machine) bool {
	return len(servers) > 0 && !slices.ContainsFunc(servers, func(m *clusterv1.Machine) bool {
		v, err := version.ParseGeneric(m.Spec.Version)
		return err != nil || v.AtLeast(version.MajorMinor(1, 31))
	})
}

// AdapterFor returns the distro that the kind of a Cluster's control plane stands for, or nil.
func AdapterFor(cluster *clusterv1.Cluster) membership.Adapter {
	return Cluster{Object: cluster}.owner().adapter
}
