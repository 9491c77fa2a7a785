package capi

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/plan"
)

// Hosts turns the Machines of one cluster into hosts, in the same order.
//
// A deleting Machine is Held only by a hook whose owner sees to its member: one of
// this package's constants, or one of own. Any other hook, and any drain, may end at
// any moment, so that the Machine is Vanishing.
func Hosts(machines []clusterv1.Machine, own ...Hook) []plan.Host {
	guards := slices.Concat(knownHooks, own)
	hosts := make([]plan.Host, len(machines))
	for i := range machines {
		m := &machines[i]
		host := plan.Host{
			Name:          m.Name,
			Machine:       m.Name,
			NodeName:      m.Status.NodeRef.Name,
			ProviderID:    m.Spec.ProviderID,
			Life:          life(m, guards),
			Created:       m.CreationTimestamp.Time,
			Marked:        marked(m),
			FailureDomain: m.Spec.FailureDomain,
		}
		host.Etcd, host.APIServer = roles(m)
		for _, a := range m.Status.Addresses {
			if a.Address != "" && !slices.Contains(host.Addresses, a.Address) {
				host.Addresses = append(host.Addresses, a.Address)
			}
		}
		hosts[i] = host
	}
	return hosts
}

// IsServer reports whether a Machine is meant to run etcd or an API server.
func IsServer(machine metav1.Object) bool {
	etcd, apiServer := roles(machine)
	return etcd || apiServer
}

func roles(machine metav1.Object) (etcd, apiServer bool) {
	labels := machine.GetLabels()
	etcd, apiServer = labels[k3sfamily.RancherEtcdRole] == "true", labels[k3sfamily.RancherAPIRole] == "true"
	if etcd || apiServer {
		return etcd, apiServer
	}
	_, both := labels[clusterv1.MachineControlPlaneLabel]
	return both, both
}

func marked(m *clusterv1.Machine) bool {
	return metav1.HasAnnotation(m.ObjectMeta, clusterv1.DeleteMachineAnnotation) ||
		metav1.HasAnnotation(m.ObjectMeta, clusterv1.RemediateMachineAnnotation) ||
		meta.IsStatusConditionFalse(m.Status.Conditions, clusterv1.MachineOwnerRemediatedCondition)
}

func life(m *clusterv1.Machine, guards []Hook) plan.Life {
	switch {
	case m.DeletionTimestamp == nil:
		return plan.Running
	case infrastructureGone(m):
		return plan.Stopped
	case phase(m) == clusterv1.MachineDeletingWaitingForInfrastructureDeletionReason,
		// The garbage collector deletes the infrastructure at once, whatever the hooks.
		slices.Contains(m.Finalizers, metav1.FinalizerDeleteDependents):
		return plan.Vanishing
	case slices.ContainsFunc(guards, func(h Hook) bool { return h.Holds(m) }):
		return plan.Held
	}
	return plan.Vanishing
}

func infrastructureGone(m *clusterv1.Machine) bool {
	switch phase(m) {
	case clusterv1.MachineDeletingWaitingForBootstrapDeletionReason,
		clusterv1.MachineDeletingDeletingNodeReason,
		clusterv1.MachineDeletingDeletionCompletedReason:
		return true
	}
	// DoesNotExist is not enough: the object may be about to be created.
	ready := meta.FindStatusCondition(m.Status.Conditions, clusterv1.MachineInfrastructureReadyCondition)
	return ready != nil && ready.Status == metav1.ConditionFalse && ready.Reason == clusterv1.MachineInfrastructureDeletedReason
}

// phase is how far the Machine controller has got with a deletion, if it has begun.
func phase(m *clusterv1.Machine) string {
	deleting := meta.FindStatusCondition(m.Status.Conditions, clusterv1.MachineDeletingCondition)
	if deleting == nil || deleting.Status != metav1.ConditionTrue {
		return ""
	}
	return deleting.Reason
}
