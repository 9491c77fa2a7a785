package drain_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/drain"
)

const drainLabel = "cluster.x-k8s.io/drain"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type podChange func(*corev1.Pod)

// newPod is running and Ready on Node "n", and belongs to StatefulSet "web".
func newPod(name string, changes ...podChange) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name), Labels: map[string]string{}},
		Spec:       corev1.PodSpec{NodeName: "n", Containers: []corev1.Container{{Name: "main", Image: "pause"}}},
		Status: corev1.PodStatus{
			Phase:      corev1.PodRunning,
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
	ownedBy("apps/v1", "StatefulSet", "web")(pod)
	for _, change := range changes {
		change(pod)
	}
	return pod
}

func ownedBy(apiVersion, kind, name string) podChange {
	return func(p *corev1.Pod) {
		controller := true
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, UID: types.UID(name), Controller: &controller}}
	}
}

func daemon(name string) podChange { return ownedBy("apps/v1", "DaemonSet", name) }

func labelled(key, value string) podChange { return func(p *corev1.Pod) { p.Labels[key] = value } }

func mounting(claim string) podChange {
	return withVolume("data", corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}})
}

func withVolume(name string, source corev1.VolumeSource) podChange {
	return func(p *corev1.Pod) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	}
}

var emptyDir = withVolume("scratch", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})

func unmanaged(p *corev1.Pod) { p.OwnerReferences = nil }
func finished(p *corev1.Pod)  { p.Status.Phase = corev1.PodSucceeded }
func finalized(p *corev1.Pod) { p.Finalizers = []string{"example.com/hold"} }
func mirror(p *corev1.Pod) {
	p.OwnerReferences, p.Annotations = nil, map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
}

func matching(key, value string) []drain.PodMatch {
	return []drain.PodMatch{{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}}}
}

// result is a Report with assertions that can be chained.
type result struct {
	t testing.TB
	drain.Report
}

func (r result) is(state drain.State) result {
	r.t.Helper()
	if r.State != state || (state == drain.Done) != (len(r.Blockers) == 0) || (state == drain.Done) != (r.RetryAfter == 0) {
		r.t.Fatalf("want %s, got %s\n%#v", state, r.Report, r.Report)
	}
	return r
}

func (r result) blockedBy(reason drain.Reason, parts ...string) result {
	r.t.Helper()
	if !mentions(r.Blockers, reason, parts) {
		r.t.Fatalf("no %s blocker with %q among %#v", reason, parts, r.Blockers)
	}
	return r
}

func (r result) warnsOf(reason drain.Reason, parts ...string) result {
	r.t.Helper()
	if !mentions(r.Warnings, reason, parts) {
		r.t.Fatalf("no %s warning with %q among %#v", reason, parts, r.Warnings)
	}
	return r
}

// lists checks the pods, each written "name action status".
func (r result) lists(want ...string) result {
	r.t.Helper()
	var got []string
	for _, p := range r.Pods {
		got = append(got, p.Name+" "+string(p.Action)+" "+string(p.Status))
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("pods are %q, want %q", got, want)
	}
	return r
}

func mentions(blockers []drain.Blocker, reason drain.Reason, parts []string) bool {
	return slices.ContainsFunc(blockers, func(b drain.Blocker) bool {
		return b.Reason == reason && b.Remedy != "" && containsAll(b.String(), parts)
	})
}

func containsAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}
