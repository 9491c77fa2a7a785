package capi

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/membership"
)

// MovableStore keeps a cluster's record in the management cluster, where it can be written
// whatever becomes of the workload's etcd. It is the ConfigMap CLUSTER-offramp, which is moved
// and deleted with the Cluster. It takes over from a [RecordStore], as
// [membership.NewConfigMapStore] says. The clients must be those of the Cluster's namespace,
// and must not read from a cache. If an argument is nil, so is the result.
func MovableStore(configMaps membership.ConfigMaps, leases membership.Leases, cluster metav1.Object) membership.Store {
	if configMaps == nil || leases == nil || isNil(cluster) {
		return nil
	}
	return membership.NewConfigMapStore(configMaps, leases, recordName(cluster), ownedBy(cluster))
}

// RecordStore keeps the record in the Lease CLUSTER-offramp instead. That needs no right to
// write ConfigMaps, but clusterctl move does not carry it.
func RecordStore(leases membership.Leases, cluster metav1.Object) membership.Store {
	if leases == nil || isNil(cluster) {
		return nil
	}
	return membership.NewLeaseStore(leases, recordName(cluster), ownedBy(cluster))
}

func recordName(cluster metav1.Object) string { return cluster.GetName() + "-offramp" }

func ownedBy(cluster metav1.Object) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: clusterv1.GroupVersion.String(), Kind: "Cluster", Name: cluster.GetName(), UID: cluster.GetUID()}
}
