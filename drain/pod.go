package drain

import (
	"bytes"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// pod is a pod as last seen, with what this call has decided and done about it.
type pod struct {
	*corev1.Pod
	verdict
	gone bool
	// returned means that the pod came back to the cordoned Node and is left there.
	returned bool
	// recorded means that returned has been worked out from the record.
	recorded bool

	inFlight, evicted bool
	sentAt            time.Time
	// reserved is the budget that the eviction in flight is expected to use.
	reserved *budget
	// refusal is the answer to the last eviction, if that failed.
	refusal *refusal
}

func (p *pod) finished() bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}

func (p *pod) terminating() bool { return p.evicted || p.DeletionTimestamp != nil }

// overdue reports whether the pod's grace period ended more than by ago.
func (p *pod) overdue(now time.Time, by time.Duration) bool {
	return by >= 0 && p.DeletionTimestamp != nil && now.Sub(p.DeletionTimestamp.Time) > by
}

// onlyFinalizersLeft reports whether the kubelet has done its part, which it
// shows by cutting the grace period to zero.
func (p *pod) onlyFinalizersLeft() bool {
	return len(p.Finalizers) > 0 && p.DeletionGracePeriodSeconds != nil && *p.DeletionGracePeriodSeconds == 0
}

func (p *pod) ready() bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (p *pod) mirror() bool {
	_, mirror := p.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

func (p *pod) controller() *metav1.OwnerReference { return metav1.GetControllerOfNoCopy(p.Pod) }

// controllerGroup is "" for the core group and for a pod with no controller.
func (p *pod) controllerGroup() string {
	if owner := p.controller(); owner != nil {
		if group, _, found := strings.Cut(owner.APIVersion, "/"); found {
			return group
		}
	}
	return ""
}

// daemonSet names the DaemonSet that runs the pod. A finished pod has none.
func (p *pod) daemonSet() (types.NamespacedName, bool) {
	if p.controllerGroup() != appsv1.GroupName || p.controller().Kind != "DaemonSet" || p.finished() {
		return types.NamespacedName{}, false
	}
	return types.NamespacedName{Namespace: p.Namespace, Name: p.controller().Name}, true
}

// canReturn reports whether the pod's replacement could land on a cordoned
// Node: it tolerates the cordon, or its creator set nodeName. A scheduler's
// binding leaves no managed field.
func (p *pod) canReturn() bool {
	if _, daemon := p.daemonSet(); daemon || p.mirror() || p.finished() || p.controller() == nil {
		return false
	}
	// Not Toleration.ToleratesTaint, whose signature differs in later k8s.io/api.
	tolerant := slices.ContainsFunc(p.Spec.Tolerations, func(t corev1.Toleration) bool {
		effect := t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule
		key := t.Key == "" || t.Key == corev1.TaintNodeUnschedulable
		value := t.Operator == corev1.TolerationOpExists || t.Value == ""
		return effect && key && value
	})
	pinned := slices.ContainsFunc(p.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return manages(e, "nodeName") })
	return tolerant || pinned
}

func manages(entry metav1.ManagedFieldsEntry, field string) bool {
	if entry.FieldsV1 == nil {
		return false
	}
	fields, err := entry.FieldsV1.MarshalJSON()
	return err == nil && bytes.Contains(fields, []byte(`"f:`+field+`"`))
}

func (p *pod) emptyDirs() (names []string) {
	for i := range p.Spec.Volumes {
		if volume := &p.Spec.Volumes[i]; volume.EmptyDir != nil {
			names = append(names, volume.Name)
		}
	}
	return names
}

func (p *pod) object() string { return "Pod " + nameOf(p).String() }

func (p *pod) owner() string {
	if owner := p.controller(); owner != nil {
		return owner.Kind + " " + owner.Name
	}
	return ""
}

// withOwner appends the pod's owner, if it has one, to text about the pod.
func (p *pod) withOwner(text string) string {
	if owner := p.owner(); owner != "" {
		return text + " (" + owner + ")"
	}
	return text
}

func (p *pod) blocker(reason Reason, message string) Blocker {
	return newBlocker(reason, p.object(), p.withOwner(message))
}

func (p *pod) summary() Pod {
	status := PodPresent
	if p.gone {
		status = PodGone
	} else if p.terminating() {
		status = PodTerminating
	}
	return Pod{
		Namespace: printable(p.Namespace), Name: printable(p.Name), Owner: printable(p.owner()),
		Action: p.action, Why: printable(p.why), Order: p.order, Status: status,
	}
}
