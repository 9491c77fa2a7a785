package capi

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"unicode"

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

// StoppedAnnotation goes on a Cluster. Its value lists, with commas, the Machines whose hosts
// somebody has turned off for good. It is for hosts that deleting a Machine does not stop.
const StoppedAnnotation = "offramp.io/stopped-hosts"

// Teardown reports whether the Cluster or its control plane is being deleted. No
// member then needs removing. It is never inferred from the Machines: all of them
// may have been deleted by mistake.
func (c Cluster) Teardown() bool {
	deleted := func(object metav1.Object) bool { return !isNil(object) && object.GetDeletionTimestamp() != nil }
	return deleted(c.Object) || deleted(c.ControlPlane)
}

// isNil also sees a nil pointer inside the interface.
func isNil(object metav1.Object) bool {
	value := reflect.ValueOf(object)
	return object == nil || value.Kind() == reflect.Pointer && value.IsNil()
}

func (c Cluster) controlPlaneKind() string {
	if c.Object == nil {
		return ""
	}
	return c.Object.Spec.ControlPlaneRef.Kind
}

func (c Cluster) servers() (servers []*clusterv1.Machine) {
	for i := range c.Machines {
		if m := &c.Machines[i]; IsServer(m) {
			servers = append(servers, m)
		}
	}
	return servers
}

func (c Cluster) saidStopped(machine string) bool {
	separates := func(r rune) bool { return r == ',' || unicode.IsSpace(r) }
	return slices.Contains(strings.FieldsFunc(c.Object.Annotations[StoppedAnnotation], separates), machine)
}

// unlabelled reports whether the Machine is plainly a server's, and lacks the label that says so.
func (c Cluster) unlabelled(m *clusterv1.Machine, own ...Hook) bool {
	owner := metav1.GetControllerOfNoCopy(m)
	ownedByControlPlane := owner != nil && owner.Kind == c.controlPlaneKind()
	hooked := slices.ContainsFunc(slices.Concat(knownHooks, own), func(h Hook) bool { return h.Holds(m) })
	return !IsServer(m) && (ownedByControlPlane || hooked)
}

// neverStarted reports whether the cluster's one server has not brought it up. Its
// provider will delete the Machine and try another, and there is nobody to ask.
func (c Cluster) neverStarted() bool {
	hasNode := slices.ContainsFunc(c.Machines, func(m clusterv1.Machine) bool { return m.Status.NodeRef.IsDefined() })
	return !hasNode && len(c.servers()) == 1 && meta.IsStatusConditionFalse(c.Object.Status.Conditions, clusterv1.ClusterControlPlaneInitializedCondition)
}

// Paused reports whether controllers must leave the cluster alone, as they must
// while clusterctl moves it.
func (c Cluster) Paused() bool {
	return c.Object != nil && (ptr.Deref(c.Object.Spec.Paused, false) || paused(c.Object))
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
		if m := &c.Machines[i]; m.DeletionTimestamp != nil && (IsServer(m) || c.unlabelled(m)) { // Stepping the second kind says what is wrong.
			deleting = append(deleting, m)
		}
	}
	slices.SortFunc(deleting, func(a, b *clusterv1.Machine) int {
		return cmp.Or(a.DeletionTimestamp.Compare(b.DeletionTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return deleting
}
