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
			Outdated:      meta.IsStatusConditionFalse(m.Status.Conditions, clusterv1.MachineUpToDateCondition),
			Restarting:    updatedInPlace(m),
			KeepsRunning:  keepsRunning(m),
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

// updatedInPlace reports whether an extension may restart the Machine's programs at any moment.
func updatedInPlace(m *clusterv1.Machine) bool {
	return m.DeletionTimestamp == nil && metav1.HasAnnotation(m.ObjectMeta, clusterv1.UpdateInProgressAnnotation)
}

// keepsRunning reports whether the Machine is one of Rancher's custom ones, whose host Rancher did not make and cannot stop.
func keepsRunning(m *clusterv1.Machine) bool {
	return m.Spec.InfrastructureRef.APIGroup == "rke.cattle.io" && m.Spec.InfrastructureRef.Kind == "CustomMachine"
}

func life(m *clusterv1.Machine, guards []Hook) plan.Life {
	switch {
	case m.DeletionTimestamp == nil:
		return plan.Running
	case infrastructureGone(m) && !keepsRunning(m):
		return plan.Stopped
	case infrastructureGone(m), waived(m), phase(m) == clusterv1.MachineDeletingWaitingForInfrastructureDeletionReason,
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

// withMachines lays the Machines' hosts over an inventory. That can add to what a Machine says,
// and never take from it: one that is out of date would make a deleted server look safe.
func withMachines(inventory, machines []plan.Host) []plan.Host {
	stages := []plan.Life{plan.Running, plan.Held, plan.Vanishing, plan.Stopped}
	hosts := slices.Clone(inventory)
	index := make(map[string]int, 2*len(hosts))
	for i, h := range hosts {
		index["machine "+h.Name], index["node "+h.NodeName] = i, i
	}
	for _, m := range machines {
		i, listed := index["machine "+m.Name]
		if !listed && m.NodeName != "" {
			i, listed = index["node "+m.NodeName]
			delete(index, "node "+m.NodeName) // A second Machine that names the Node is a host of its own.
		}
		if !listed {
			hosts = append(hosts, m)
			continue
		}
		h := &hosts[i]
		h.Name, h.Machine = m.Name, m.Machine
		h.Marked, h.Outdated = h.Marked || m.Marked, h.Outdated || m.Outdated
		h.Restarting, h.KeepsRunning = h.Restarting || m.Restarting, h.KeepsRunning || m.KeepsRunning
		if slices.Index(stages, m.Life) > slices.Index(stages, h.Life) {
			h.Life = m.Life
		}
	}
	return hosts
}
