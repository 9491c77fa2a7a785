package drain

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/kube"
)

// mode says which of the Drainer's methods a job serves.
type mode int

const (
	lookOnly  mode = iota // Preview
	onePass               // Pass
	untilDone             // Run
)

// view is what one call knows of the cluster. Its methods decide everything,
// with no I/O and no clock; a job feeds it and acts on it.
type view struct {
	*settings
	target Target
	mode   mode

	// node is nil if the Node is missing or has another UID.
	node   *corev1.Node
	record record
	// unsaved means that record differs from the Node's annotation.
	unsaved bool
	// sawCordon means that Run has seen the Node cordoned.
	sawCordon bool

	// pods is sorted by name and includes those that have gone.
	pods  []*pod
	byUID map[types.UID]*pod
	// budgets is keyed by namespace, then name.
	budgets map[string]map[string]*budget
	// covering caches budgetsOf until the pod or a selector changes.
	covering   map[*pod][]*budget
	namespaces map[string]labels.Set
	// orphaned says, of each DaemonSet looked up, whether it is missing.
	orphaned map[types.NamespacedName]bool
	// attachments is nil until VolumeAttachments have been read.
	attachments map[string]*storagev1.VolumeAttachment
	// claims gives the volume that each PersistentVolumeClaim is bound to.
	claims map[types.NamespacedName]volume
	// unreadable says, by kind, why objects cannot be read now.
	unreadable map[string]error
}

func newView(s *settings, target Target, m mode) *view {
	return &view{
		settings: s, target: target, mode: m,
		byUID:      map[types.UID]*pod{},
		budgets:    map[string]map[string]*budget{},
		covering:   map[*pod][]*budget{},
		namespaces: map[string]labels.Set{},
		orphaned:   map[types.NamespacedName]bool{},
		claims:     map[types.NamespacedName]volume{},
		unreadable: map[string]error{},
	}
}

// Keys of view.unreadable.
const (
	kindNodes       = "Nodes"
	kindPods        = "Pods"
	kindBudgets     = "PodDisruptionBudgets"
	kindAttachments = "VolumeAttachments"
)

// setNode pins the UID at first sight, so that a Node that is registered again
// in mid-drain is not taken for the old one.
func (v *view) setNode(node *corev1.Node) {
	v.node = nil
	if node != nil && cmp.Or(v.target.UID, node.UID) == node.UID {
		v.node, v.target.UID = node, node.UID
	}
}

func (v *view) applyNode(change kube.Change[*corev1.Node]) {
	v.unreadable[kindNodes] = change.Err
	if len(change.Updated) > 0 {
		v.setNode(change.Updated[0])
	} else if change.Reset || len(change.Deleted) > 0 {
		v.setNode(nil)
	}
}

func (v *view) applyPods(change kube.Change[*corev1.Pod]) {
	v.unreadable[kindPods] = change.Err
	if change.Reset {
		for _, p := range v.pods {
			p.gone = true
		}
	}
	for _, object := range change.Updated {
		p := v.byUID[object.UID]
		if p == nil {
			p = &pod{Pod: object}
			v.byUID[object.UID] = p
			at, _ := slices.BinarySearchFunc(v.pods, p, func(a, b *pod) int {
				return cmp.Or(
					cmp.Compare(a.Namespace, b.Namespace),
					cmp.Compare(a.Name, b.Name),
					a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
				)
			})
			v.pods = slices.Insert(v.pods, at, p)
		}
		p.Pod, p.gone = object, false
		delete(v.covering, p)
	}
	for _, object := range change.Deleted {
		if p := v.byUID[object.UID]; p != nil {
			p.gone = true
		}
	}
}

// present yields the pods that are on the Node.
func (v *view) present(yield func(*pod) bool) {
	for _, p := range v.pods {
		if !p.gone && !yield(p) {
			return
		}
	}
}

func (v *view) applyBudgets(change kube.Change[*policyv1.PodDisruptionBudget]) {
	v.unreadable[kindBudgets] = change.Err
	before, reselect := v.budgets, change.Reset || len(change.Deleted) > 0
	if change.Reset {
		v.budgets = map[string]map[string]*budget{}
	}
	for _, object := range change.Updated {
		b := cmp.Or(before[object.Namespace][object.Name], &budget{})
		reselect = reselect || b.PodDisruptionBudget == nil || b.Generation != object.Generation
		b.update(object)
		if v.budgets[object.Namespace] == nil {
			v.budgets[object.Namespace] = map[string]*budget{}
		}
		v.budgets[object.Namespace][object.Name] = b
	}
	for _, object := range change.Deleted {
		delete(v.budgets[object.Namespace], object.Name)
	}
	if reselect {
		clear(v.covering)
	}
}

func (v *view) applyAttachments(change kube.Change[*storagev1.VolumeAttachment]) {
	v.unreadable[kindAttachments] = change.Err
	if change.Reset {
		v.attachments = map[string]*storagev1.VolumeAttachment{}
	}
	for _, a := range slices.Concat(change.Updated, change.Deleted) {
		delete(v.attachments, a.Name)
	}
	for _, a := range change.Updated {
		if a.Spec.NodeName == v.target.Node && a.Status.Attached {
			v.attachments[a.Name] = a
		}
	}
}

func (v *view) setNamespaces(namespaces []*corev1.Namespace) {
	for _, n := range namespaces {
		v.namespaces[n.Name] = n.Labels
	}
	for p := range v.present {
		if v.namespaces[p.Namespace] == nil {
			v.namespaces[p.Namespace] = labels.Set{corev1.LabelMetadataName: p.Namespace}
		}
	}
}

// unreachable reports whether the node controller has lost the kubelet. One
// that says Ready=False is still there to stop pods.
func (v *view) unreachable() bool {
	return slices.ContainsFunc(v.node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
}

// cutOff reports whether the caller has said, one way or the other, not to wait for the kubelet.
func (v *view) cutOff() bool {
	givenUp := v.IgnoreUnreachable && v.unreachable()
	return v.target.KubeletCutOff || givenUp
}

// uncordoned reports whether somebody has taken away the cordon during Run.
func (v *view) uncordoned() bool { return v.sawCordon && !v.node.Spec.Unschedulable }

func (v *view) nodeObject() string { return "Node " + v.target.Node }

func everything[T kube.Object](items []T) kube.Change[T] {
	return kube.Change[T]{Reset: true, Updated: items}
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}
