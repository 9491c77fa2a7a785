package saved

import (
	"errors"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/kube"
)

// Contents says what kinds of things the files hold at least one of.
type Contents struct {
	Pods, Budgets, Leases, State bool
	// NodeRows says that some server is known only from a row of `kubectl get nodes`.
	NodeRows bool
}

// Contents tells what can be checked.
func (f *Files) Contents() Contents {
	c := Contents{Pods: f.holds(kindPod), Budgets: f.holds(kindBudget), Leases: f.holds(kindLease), State: len(f.states) > 0}
	whole := map[string]bool{}
	for _, node := range f.find(kindNode, isServer) {
		whole[node.name] = whole[node.name] || node.row == nil
	}
	for _, ok := range whole {
		c.NodeRows = c.NodeRows || !ok && !c.State
	}
	return c
}

func (f *Files) holds(k kind) bool {
	return slices.ContainsFunc(f.objects, func(o *object) bool { return o.kind == k })
}

// Leases returns the Leases in kube-system.
func (f *Files) Leases() ([]coordinationv1.Lease, error) {
	return load[coordinationv1.Lease](f, kindLease, func(o *object) bool { return o.namespace == metav1.NamespaceSystem })
}

// Workload returns what bears on the drain of one Node.
func (f *Files) Workload(node string) (drain.Saved, error) {
	nodes, err := f.nodes(func(o *object) bool { return o.name == node })
	if err != nil {
		return drain.Saved{}, err
	}
	// A saved state has hosts and no Node objects.
	w := drain.Saved{Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}}}
	if len(nodes) > 0 {
		w.Node = &latest(nodes)[0]
	}
	onNode := func(o *object) bool { return o.isOn(node) }
	var errs [5]error
	w.Pods, errs[0] = load[corev1.Pod](f, kindPod, onNode)
	w.Attachments, errs[1] = load[storagev1.VolumeAttachment](f, kindAttachment, onNode)

	namespaces, claims, volumes := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, pod := range w.Pods {
		namespaces[pod.Namespace] = true
		for _, claim := range kube.Claims(&pod) {
			claims[claim.String()] = true
		}
	}
	w.Budgets, errs[2] = load[policyv1.PodDisruptionBudget](f, kindBudget, func(o *object) bool { return namespaces[o.namespace] })
	w.Claims, errs[3] = load[corev1.PersistentVolumeClaim](f, kindClaim, func(o *object) bool { return claims[o.namespace+"/"+o.name] })
	for _, claim := range w.Claims {
		volumes[claim.Spec.VolumeName] = true
	}
	w.Volumes, errs[4] = load[corev1.PersistentVolume](f, kindVolume, func(o *object) bool { return volumes[o.name] })
	return w, errors.Join(errs[:]...)
}

// isOn reports whether a pod runs on the Node, or a volume is attached to it. Only an
// object that mentions the Node is decoded. One that is damaged counts, so that it is reported.
func (o *object) isOn(node string) bool {
	var placed struct{ Spec struct{ NodeName string } }
	return mentions(o.raw, node) && (unmarshal(o, &placed) != nil || placed.Spec.NodeName == node)
}
