package drain

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/kube"
)

// Saved is a set of objects read from a cluster earlier. All but Node are optional,
// and those of other Nodes are ignored.
type Saved struct {
	Node    *corev1.Node
	Pods    []corev1.Pod
	Budgets []policyv1.PodDisruptionBudget
	// Namespaces serve rules with namespace selectors. One that is missing has
	// only its kubernetes.io/metadata.name label.
	Namespaces  []corev1.Namespace
	Attachments []storagev1.VolumeAttachment
	// Claims and Volumes tell which attached volumes belong to skipped pods.
	Claims  []corev1.PersistentVolumeClaim
	Volumes []corev1.PersistentVolume
}

// PreviewSaved is [Drainer.Preview] without a cluster or a clock: nothing is
// overdue, and every pod's DaemonSet is taken to exist.
func PreviewSaved(saved Saved, target Target, options Options) (Report, error) {
	settings, err := options.compile()
	if err != nil {
		return Report{}, err
	}
	if saved.Node == nil {
		return Report{}, errors.New("the saved objects include no Node")
	}
	if target.Node = cmp.Or(target.Node, saved.Node.Name); target.Node != saved.Node.Name {
		return Report{}, fmt.Errorf("the saved Node is %q, not %q", saved.Node.Name, target.Node)
	}

	v := newView(settings, target, lookOnly)
	v.setNode(saved.Node)
	for _, p := range saved.Pods {
		if p.Spec.NodeName == target.Node {
			// Files that people write have no UIDs.
			p.UID = cmp.Or(p.UID, types.UID(nameOf(&p).String()))
			v.applyPods(kube.Change[*corev1.Pod]{Updated: []*corev1.Pod{&p}})
		}
	}
	v.applyBudgets(everything(pointers(saved.Budgets)))
	v.applyAttachments(everything(pointers(saved.Attachments)))
	v.setNamespaces(pointers(saved.Namespaces))
	volumes := map[string]*corev1.PersistentVolume{}
	for _, volume := range pointers(saved.Volumes) {
		volumes[volume.Name] = volume
	}
	for _, claim := range pointers(saved.Claims) {
		v.claims[nameOf(claim)] = newVolume(claim.Spec.VolumeName, volumes[claim.Spec.VolumeName])
	}
	var now time.Time
	if err := v.adoptRecord(now); err != nil {
		return Report{}, err
	}
	v.updateRecord()
	return v.report(v.survey(now), now), nil
}

func pointers[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i := range items {
		all[i] = &items[i]
	}
	return all
}
