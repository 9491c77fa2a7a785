package capi

import (
	"encoding/json"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Hook is the annotation key of a pre-terminate hook. While a deleting Machine
// carries one, Cluster API drains its Node but keeps its infrastructure.
//
// A controller that embeds offramp in place of its own removal code uses the hook
// that it always had. One that runs beside the Machine's owner uses [OfframpHook].
type Hook string

const hookPrefix = clusterv1.PreTerminateDeleteHookAnnotationPrefix

// The hooks of the controllers that remove etcd members.
const (
	OfframpHook Hook = hookPrefix + "/offramp"
	// KCPHook is the kubeadm control plane provider's.
	KCPHook Hook = hookPrefix + "/kcp-cleanup"
	// RKE2Hook is the RKE2 provider's.
	RKE2Hook Hook = hookPrefix + "/rke2-cleanup"
	// K3sHook is the k3s provider's: the bare prefix, with the value "k3s".
	K3sHook Hook = hookPrefix
	// RancherHook is that of Rancher's bootstrap controller.
	RancherHook Hook = hookPrefix + "/rke-bootstrap-cleanup"
)

var knownHooks = []Hook{OfframpHook, KCPHook, RKE2Hook, K3sHook, RancherHook}

// value is what the hook's owner writes, so that its older releases recognise it.
func (h Hook) value() string {
	switch h {
	case KCPHook, RKE2Hook:
		return ""
	case K3sHook:
		return "k3s"
	case RancherHook:
		return "rke-bootstrap-controller"
	}
	return "offramp.io/v1"
}

// Holds reports whether the Machine carries the hook.
func (h Hook) Holds(machine metav1.Object) bool {
	value, ok := machine.GetAnnotations()[string(h)]
	// Anyone may use the bare prefix.
	return ok && (h != K3sHook || value == h.value())
}

// Add puts the hook on a Machine of any API version, and reports whether that
// changed it. Write it back with its resourceVersion as a precondition.
//
// A deleting Machine is left alone: its infrastructure may be going already, and the
// hook would make it look safe.
func (h Hook) Add(machine metav1.Object) bool {
	annotations := machine.GetAnnotations()
	if _, taken := annotations[string(h)]; taken || machine.GetDeletionTimestamp() != nil {
		return false
	}
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[string(h)] = h.value()
	machine.SetAnnotations(annotations)
	return true
}

// Release takes the hook off a Machine of any API version, and reports whether that changed it.
//
// On a Machine whose drain has finished, it also tells Cluster API not to drain or wait for
// volumes again. The kubelet may be cut off by now, so a second drain could stall.
func (h Hook) Release(machine metav1.Object) bool {
	if !h.Holds(machine) {
		return false
	}
	annotations := machine.GetAnnotations()
	for _, key := range h.exclusions(machine) {
		annotations[key] = "true"
	}
	delete(annotations, string(h))
	machine.SetAnnotations(annotations)
	return true
}

// ReleasePatch is Release as a JSON patch. Unlike an update it does not conflict with
// the Machine controller, which is busy at just that moment. The API server refuses
// it as Invalid if the hook has gone, or the Machine is a newer one of that name.
func (h Hook) ReleasePatch(machine metav1.Object) []byte {
	path := func(key string) string { return "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1") }
	operations := []map[string]string{
		{"op": "test", "path": "/metadata/uid", "value": string(machine.GetUID())},
		{"op": "remove", "path": path(string(h))},
	}
	for _, key := range h.exclusions(machine) {
		operations = append(operations, map[string]string{"op": "add", "path": path(key), "value": "true"})
	}
	patch, _ := json.Marshal(operations) // Strings always marshal.
	return patch
}

// exclusions are the annotations that prevent a second drain. Cluster API makes none once KCP's hook has gone.
func (h Hook) exclusions(machine metav1.Object) []string {
	if h == KCPHook || !drained(machine) {
		return nil
	}
	return []string{clusterv1.ExcludeNodeDrainingAnnotation, clusterv1.ExcludeWaitForNodeVolumeDetachAnnotation}
}

// drained reports whether a Machine of any API version has reached its pre-terminate hooks.
func drained(machine metav1.Object) bool {
	switch m := machine.(type) {
	case *clusterv1.Machine:
		return atPreTerminate(m)
	case runtime.Object:
		converted, err := FromV1beta1(m)
		return err == nil && atPreTerminate(&converted)
	}
	return false
}

// WaiveAnnotation on a deleting Machine has a [Gate] release it at once, with no look at the
// cluster. Its member is then left to whoever set that, and the value says why.
const WaiveAnnotation = "offramp.io/waive-removal"

func waived(m *clusterv1.Machine) bool { return metav1.HasAnnotation(m.ObjectMeta, WaiveAnnotation) }
