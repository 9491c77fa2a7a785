package kube

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// The labels by which control-plane Nodes are found.
const (
	ControlPlaneLabel = "node-role.kubernetes.io/control-plane"
	EtcdLabel         = "node-role.kubernetes.io/etcd"
	// MasterLabel is the older name of ControlPlaneLabel.
	MasterLabel = "node-role.kubernetes.io/master"
)

// IsServer reports whether a Node's labels give it a control-plane or etcd role.
func IsServer(node labels.Set) bool {
	return node.Has(ControlPlaneLabel) || node.Has(MasterLabel) || node.Has(EtcdLabel)
}

// DrainLabel on a pod tells a drain what to do with it, as it tells Cluster API's.
const DrainLabel = "cluster.x-k8s.io/drain"

// IdentityLabel is on the Lease that each API server keeps for itself.
const IdentityLabel = "apiserver.kubernetes.io/identity"

// NodeReady reports whether the Node's kubelet says that it is.
func NodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// Where offramp stores things in a cluster. Releases have written these, so they never change.
const (
	// The record is in this annotation of this Lease.
	RecordNamespace  = metav1.NamespaceSystem
	RecordName       = "offramp"
	RecordAnnotation = "offramp.io/record"
	// MovedAnnotation has what the record was, on a Lease that a ConfigMap has taken over from.
	MovedAnnotation = "offramp.io/moved-record"
	// RequestAnnotation goes on a Node beside the distro's removal annotation. It says which
	// member that was meant for, so that one restored from a snapshot stands out.
	RequestAnnotation = "offramp.io/removal-request"
)
