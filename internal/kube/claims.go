package kube

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Claims names a pod's PersistentVolumeClaims, including those of its ephemeral volumes.
func Claims(pod *corev1.Pod) (names []types.NamespacedName) {
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			names = append(names, types.NamespacedName{Namespace: pod.Namespace, Name: claim.ClaimName})
		} else if volume.Ephemeral != nil {
			names = append(names, types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name + "-" + volume.Name})
		}
	}
	return names
}
