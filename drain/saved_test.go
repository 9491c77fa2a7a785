package drain_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/offramp/offramp/drain"
)

func savedWith(pods ...*corev1.Pod) drain.Saved {
	saved := drain.Saved{Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}}
	for _, pod := range pods {
		saved.Pods = append(saved.Pods, *pod)
	}
	return saved
}

func previewOf(t *testing.T, saved drain.Saved, options drain.Options) result {
	return result{t, must(drain.PreviewSaved(saved, drain.Target{}, options))}
}

func parse[T any](text string) (value T) {
	must(0, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "\t", " ")), &value))
	return value
}

func TestFilters(t *testing.T) {
	terminating := func(p *corev1.Pod) { p.DeletionTimestamp = &metav1.Time{Time: time.Now()} }
	skipAll := drain.Options{Rules: []drain.Rule{{Action: drain.Skip}}}
	inNamespace := func(name string) drain.Options {
		selector := &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: name}}
		return drain.Options{Rules: []drain.Rule{{Action: drain.Skip, Pods: []drain.PodMatch{{NamespaceSelector: selector}}}}}
	}
	for _, c := range []struct {
		pod     *corev1.Pod
		options drain.Options
		want    drain.Action
	}{
		{pod: newPod("plain"), want: drain.Evict},
		{pod: newPod("static", mirror), options: drain.ClusterAPI(), want: drain.Skip},
		{pod: newPod("finished static", mirror, finished), want: drain.Skip},
		{pod: newPod("daemon", daemon("d"), emptyDir), want: drain.Skip},
		{pod: newPod("strict daemon", daemon("d")), options: drain.Options{RefuseDaemonSets: true}, want: drain.Refuse},
		{pod: newPod("finished daemon", daemon("d"), finished), want: drain.Evict},
		{pod: newPod("daemon to wait for", daemon("d"), labelled(drainLabel, "wait-completed")), want: drain.Skip},
		{pod: newPod("another group's DaemonSet", ownedBy("apps.kruise.io/v1alpha1", "DaemonSet", "d")), want: drain.Evict},
		{pod: newPod("unmanaged", unmanaged), options: drain.Options{DeleteEmptyDirData: true}, want: drain.Refuse},
		{pod: newPod("forced", unmanaged), options: drain.Options{EvictUnmanaged: true}, want: drain.Evict},
		{pod: newPod("emptyDir", emptyDir), options: drain.Options{EvictUnmanaged: true}, want: drain.Refuse},
		{pod: newPod("emptyDir allowed", emptyDir), options: drain.Options{DeleteEmptyDirData: true}, want: drain.Evict},
		{pod: newPod("a rule allows no loss", emptyDir), options: drain.Options{Rules: []drain.Rule{{Order: 1}}}, want: drain.Refuse},
		{pod: newPod("finished", unmanaged, emptyDir, finished), want: drain.Evict},
		{pod: newPod("terminating", unmanaged, emptyDir, terminating), want: drain.Evict},
		{pod: newPod("not selected", unmanaged), options: drain.Options{PodSelector: "a in (b)"}, want: drain.Skip},
		{pod: newPod("label in capitals", unmanaged, labelled(drainLabel, "Skip")), want: drain.Skip},
		{pod: newPod("label over rule", labelled(drainLabel, "WaitCompleted")), options: skipAll, want: drain.WaitCompleted},
		{pod: newPod("unknown label", labelled(drainLabel, "later")), want: drain.Evict},
		{pod: newPod("completed", labelled(drainLabel, "wait-completed"), finished), want: drain.Skip},
		{pod: newPod("first rule"), options: drain.Options{Rules: []drain.Rule{{Action: drain.WaitCompleted}, {Action: drain.Skip}}}, want: drain.WaitCompleted},
		{pod: newPod("this namespace"), options: inNamespace("ns"), want: drain.Skip},
		{pod: newPod("another namespace"), options: inNamespace("other"), want: drain.Evict},
	} {
		t.Run(c.pod.Name, func(t *testing.T) {
			state := map[drain.Action]drain.State{drain.Skip: drain.Done, drain.Refuse: drain.Blocked, drain.Evict: drain.Waiting, drain.WaitCompleted: drain.Waiting}
			if got := previewOf(t, savedWith(c.pod), c.options).is(state[c.want]).Pods[0]; got.Action != c.want {
				t.Fatalf("got %+v, want %s", got, c.want)
			}
		})
	}
}

func TestBudgetsAreExplained(t *testing.T) {
	for _, c := range []struct {
		spec, status string
		pod          podChange
		want         drain.Reason
		state        drain.State
	}{
		{"minAvailable: 2", "expectedPods: 3, desiredHealthy: 2, currentHealthy: 3, disruptionsAllowed: 1", nil, drain.ReasonEvictionPending, drain.Waiting},
		{"minAvailable: 2", "expectedPods: 3, desiredHealthy: 2, currentHealthy: 2", nil, drain.ReasonBudgetExhausted, drain.Waiting},
		{"minAvailable: 2", "expectedPods: 3, desiredHealthy: 2, currentHealthy: 2", func(p *corev1.Pod) { p.Status.Conditions = nil }, drain.ReasonEvictionPending, drain.Waiting},
		{"minAvailable: 3", "expectedPods: 3, desiredHealthy: 3, currentHealthy: 3", nil, drain.ReasonBudgetNeverAllows, drain.Blocked},
		{"minAvailable: 3", "expectedPods: 3, desiredHealthy: 3, observedGeneration: 0", nil, drain.ReasonBudgetStale, drain.Waiting},
		{"minAvailable: 90%", "expectedPods: 3, desiredHealthy: 3, currentHealthy: 3", nil, drain.ReasonBudgetNeverAllows, drain.Blocked},
		{"minAvailable: 100%", "observedGeneration: 0", nil, drain.ReasonBudgetNeverAllows, drain.Blocked},
		{"maxUnavailable: 0", "observedGeneration: 0", nil, drain.ReasonBudgetNeverAllows, drain.Blocked},
		{"maxUnavailable: 0%", "expectedPods: 3", nil, drain.ReasonBudgetNeverAllows, drain.Blocked},
		{"maxUnavailable: 0", "expectedPods: 3", ownedBy("kubevirt.io/v1", "VirtualMachineInstance", "vm"), drain.ReasonBudgetNeverAllows, drain.Waiting},
		{"maxUnavailable: 1", "currentHealthy: 1", unmanaged, drain.ReasonBudgetNeverAllows, drain.Blocked},
	} {
		t.Run(c.spec+", "+c.status, func(t *testing.T) {
			pod := newPod("web")
			if c.pod != nil {
				c.pod(pod)
			}
			if !strings.Contains(c.status, "observedGeneration") {
				c.status += ", observedGeneration: 1"
			}
			saved := savedWith(pod)
			saved.Budgets = parse[[]policyv1.PodDisruptionBudget](fmt.Sprintf(`[
				{metadata: {namespace: ns, name: b, generation: 1}, spec: {selector: {}, %s}, status: {%s}},
				{metadata: {namespace: other, name: b}, spec: {selector: {}, maxUnavailable: 0}}]`, c.spec, c.status))
			previewOf(t, saved, drain.ClusterAPI()).is(c.state).blockedBy(c.want, "ns/web")
		})
	}
}

func TestVolumesOfSkippedPodsAreLeftOut(t *testing.T) {
	generic := withVolume("cache", corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}})
	saved := savedWith(newPod("agent", daemon("d"), generic), newPod("job", labelled(drainLabel, "wait-completed"), finished, mounting("results")))
	saved.Claims = parse[[]corev1.PersistentVolumeClaim](`[
		{metadata: {namespace: ns, name: agent-cache}, spec: {volumeName: cache}},
		{metadata: {namespace: ns, name: results}, spec: {volumeName: results}}]`)
	saved.Attachments = parse[[]storagev1.VolumeAttachment](`[
		{metadata: {name: kept}, spec: {nodeName: "n", source: {persistentVolumeName: cache}}, status: {attached: true}},
		{metadata: {name: of-a-finished-pod}, spec: {nodeName: "n", source: {persistentVolumeName: results}}, status: {attached: true}},
		{metadata: {name: inline}, spec: {nodeName: "n", source: {inlineVolumeSpec: {}}}, status: {attached: true}},
		{metadata: {name: detached}, spec: {nodeName: "n", source: {persistentVolumeName: a}}},
		{metadata: {name: elsewhere}, spec: {nodeName: m, source: {persistentVolumeName: b}}, status: {attached: true}}]`)
	var got []string
	for _, b := range previewOf(t, saved, drain.Options{}).is(drain.Waiting).Blockers {
		got = append(got, b.Object)
	}
	if want := []string{"PersistentVolume results", "VolumeAttachment inline"}; !slices.Equal(got, want) {
		t.Fatalf("waiting for %q, want %q", got, want)
	}
}

func TestAReportDependsOnlyOnTheNodesObjects(t *testing.T) {
	noUID := func(p *corev1.Pod) { p.UID = "" }
	saved := savedWith(newPod("a", noUID), newPod("b", unmanaged, emptyDir, noUID), newPod("c", mirror))
	want := previewOf(t, saved, drain.Options{}).lists("a Evict Present", "b Refuse Present", "c Skip Present")
	saved.Pods = append(saved.Pods, saved.Pods[0], *newPod("d", func(p *corev1.Pod) { p.Spec.NodeName = "m" }))
	slices.Reverse(saved.Pods)
	if diff := cmp.Diff(want.Report, previewOf(t, saved, drain.Options{}).Report); diff != "" {
		t.Fatal(diff)
	}
}

func TestReportsAreSafeToPrint(t *testing.T) {
	const hostile = "x\x1b]0;title\a\n\u202e"
	secret := func(p *corev1.Pod) { p.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "TOKEN", Value: "s3cret"}} }
	var pods []*corev1.Pod
	for i := range 1000 {
		pods = append(pods, newPod(fmt.Sprint(hostile, i), ownedBy("v1", hostile, hostile), emptyDir, secret))
	}
	report := previewOf(t, savedWith(pods...), drain.Options{}).Report
	if text := fmt.Sprint(report, report.Pods, report.Blockers); strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		t.Errorf("control characters in %q", text[:200])
	}
	if line := report.String(); len(line) > 1000 || !strings.HasSuffix(line, "and 997 more") {
		t.Errorf("not fit for a condition: %s", line)
	}
	if strings.Contains(string(must(json.Marshal(report))), "s3cret") {
		t.Error("a pod's environment is in the report")
	}
}

func TestBadInput(t *testing.T) {
	negative := -time.Second
	invalid := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "a", Operator: "Near"}}}
	config := &rest.Config{Host: "https://127.0.0.1:1"}
	options := func(o drain.Options) error { _, err := drain.New(config, o); return err }
	target := func(name string) error {
		_, err := must(drain.New(config, drain.Options{})).Pass(t.Context(), drain.Target{Node: name})
		return err
	}
	saved := func(s drain.Saved, name string) error {
		_, err := drain.PreviewSaved(s, drain.Target{Node: name}, drain.Options{})
		return err
	}
	damaged := savedWith()
	damaged.Node.Spec.Unschedulable, damaged.Node.Annotations = true, map[string]string{"offramp.io/drain": "yes"}
	_, noConfig := drain.New(nil, drain.Options{})
	for want, err := range map[string]error{
		"no rest.Config":         noConfig,
		`pod selector "a in"`:    options(drain.Options{PodSelector: "a in"}),
		"concurrency -1":         options(drain.Options{Concurrency: -1}),
		"grace period -1s":       options(drain.Options{GracePeriod: &negative}),
		`action "Drain"`:         options(drain.Options{Rules: []drain.Rule{{Action: "Drain"}}}),
		"Skip takes no order":    options(drain.Options{Rules: []drain.Rule{{Action: drain.Skip, Order: 1}}}),
		`1 ("r"): pod selector`:  options(drain.Options{Rules: []drain.Rule{{Name: "r", Pods: []drain.PodMatch{{Selector: invalid}}}}}),
		"namespace selector":     options(drain.Options{Rules: []drain.Rule{{Pods: []drain.PodMatch{{NamespaceSelector: invalid}}}}}),
		`"" is not a Node name`:  target(""),
		`"a,b=c" is not a Node`:  target("a,b=c"),
		"no Node":                saved(drain.Saved{}, "n"),
		`Node is "n", not "m"`:   saved(savedWith(), "m"),
		"is damaged; remove it:": saved(damaged, "n"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error is %v, want one with %q", err, want)
		}
	}
}

func TestAProxysNotFoundIsNotAMissingNode(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/nodes/") {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion":"v1","kind":"PodList"}`)
	}))
	defer server.Close()
	drainer := must(drain.New(&rest.Config{Host: server.URL}, drain.Options{DisableEviction: true}))
	if report, err := drainer.Pass(t.Context(), drain.Target{Node: "n"}); err == nil || !strings.Contains(err.Error(), "reading the Node") || report.State == drain.Done {
		t.Fatalf("%s, error %v", report, err)
	}
}
