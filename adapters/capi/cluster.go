package capi

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Cluster is one workload cluster as its management cluster shows it.
type Cluster struct {
	// Object is the Cluster.
	Object *clusterv1.Cluster
	// ControlPlane is the object that its controlPlaneRef names, if there is one.
	ControlPlane metav1.Object
	// Machines must hold every one of its Machines for which [IsServer] is true.
	Machines []clusterv1.Machine
}

// Teardown reports whether the Cluster or its control plane is being deleted. No
// member then needs removing. It is never inferred from the Machines: all of them
// may have been deleted by mistake.
func (c Cluster) Teardown() bool {
	controlPlaneDeleted := c.ControlPlane != nil && c.ControlPlane.GetDeletionTimestamp() != nil
	return c.Object.DeletionTimestamp != nil || controlPlaneDeleted
}

// neverStarted reports whether the cluster's one server has not brought it up. Its
// provider will delete the Machine and try another, and there is nobody to ask.
func (c Cluster) neverStarted() bool {
	servers := 0
	for i := range c.Machines {
		if c.Machines[i].Status.NodeRef.IsDefined() {
			return false
		}
		if IsServer(&c.Machines[i]) {
			servers++
		}
	}
	return servers == 1 && meta.IsStatusConditionFalse(c.Object.Status.Conditions, clusterv1.ClusterControlPlaneInitializedCondition)
}

// Paused reports whether controllers must leave the cluster alone, as they must
// while clusterctl moves it.
func (c Cluster) Paused() bool {
	return ptr.Deref(c.Object.Spec.Paused, false) || paused(c.Object)
}

func paused(object metav1.Object) bool {
	_, ok := object.GetAnnotations()[clusterv1.PausedAnnotation]
	return ok
}

// Deleting returns the servers that are being deleted, in the order in which KCP and
// the RKE2 provider take them: oldest deletion first, then by name.
func (c Cluster) Deleting() []*clusterv1.Machine {
	var deleting []*clusterv1.Machine
	for i := range c.Machines {
		if m := &c.Machines[i]; m.DeletionTimestamp != nil && IsServer(m) {
			deleting = append(deleting, m)
		}
	}
	slices.SortFunc(deleting, func(a, b *clusterv1.Machine) int {
		return cmp.Or(a.DeletionTimestamp.Compare(b.DeletionTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return deleting
}
