//go:build e2e

package drain_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/testing/kubetest"
)

var force = drain.Options{EvictUnmanaged: true}

func TestOneRequestPerPod(t *testing.T) {
	s := newScene(t)
	const pods, constant = 110, 8
	s.check(kubetest.Workload{Namespace: s.name, Pods: pods}.Deploy(s.ctx, s, s.name))
	report := s.run(force).is(drain.Done)
	s.wantOnNode()
	s.wantSent(pods, "/eviction")
	// The server decides how often a watch has to be resumed.
	if other := len(s.sent()) - len(s.sent("watch=true")) - pods; other > constant || len(report.Pods) != pods {
		t.Fatalf("%d pods reported, %d other requests: %q", len(report.Pods), other, s.sent("GET"))
	}
	if !s.node().Spec.Unschedulable {
		t.Fatal("the Node is not cordoned")
	}
}

func TestConcurrencyIsBounded(t *testing.T) {
	s := newScene(t)
	s.check(kubetest.Workload{Namespace: s.name, Pods: 12}.Deploy(s.ctx, s, s.name))
	var inFlight, arrived atomic.Int32
	full := make(chan struct{})
	s.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodPost {
				defer inFlight.Add(-1)
				if n := inFlight.Add(1); n > 3 {
					t.Errorf("%d evictions in flight", n)
				}
				if arrived.Add(1) == 3 {
					close(full)
				}
				select {
				case <-full:
				case <-r.Context().Done():
				}
			}
			return next.RoundTrip(r)
		})
	})
	s.run(drain.Options{EvictUnmanaged: true, Concurrency: 3}).is(drain.Done)
}

func TestNothingIsEvictedWhileAPodIsRefused(t *testing.T) {
	s := newScene(t)
	s.daemonSet("agent")
	s.add("bare", unmanaged)
	s.add("daemon", daemon("agent"))
	s.add("finished", unmanaged, emptyDir, finished)
	s.add("labelled", unmanaged, labelled(drainLabel, "skip"))
	s.add("orphan", daemon("deleted"))
	s.add("plain")
	s.add("scratch", emptyDir)
	s.add("static", mirror)

	for _, call := range []func(drain.Options) result{s.preview, s.pass, s.run} {
		call(drain.Options{}).is(drain.Blocked).
			blockedBy(drain.ReasonUnmanagedPod, "/bare").
			blockedBy(drain.ReasonUnmanagedPod, "/orphan", "DaemonSet deleted").
			blockedBy(drain.ReasonEmptyDirData, "/scratch", "StatefulSet web")
	}
	strict := drain.ClusterAPI()
	strict.RefuseDaemonSets = true
	s.run(strict).is(drain.Blocked).blockedBy(drain.ReasonDaemonSetPod, "DaemonSet agent")
	s.wantSent(0, "/eviction")

	s.run(drain.ClusterAPI()).is(drain.Done).lists(
		"bare Evict Gone", "daemon Skip Present", "finished Evict Gone", "labelled Skip Present",
		"orphan Evict Gone", "plain Evict Gone", "scratch Evict Gone", "static Skip Present")
	s.wantOnNode("daemon", "labelled", "static")
}

func TestPodSelectorAndGracePeriod(t *testing.T) {
	s := newScene(t)
	s.add("chosen", labelled("tier", "web"))
	s.add("other", unmanaged)
	cluster.Kubelet.Cut(s.name)
	grace := 6500 * time.Millisecond
	s.pass(drain.Options{PodSelector: "tier=web", GracePeriod: &grace}).is(drain.Waiting).blockedBy(drain.ReasonPodTerminating, "/chosen")
	s.wantOnNode("chosen~", "other")
	if got := *must(s.CoreV1().Pods(s.name).Get(s.ctx, "chosen", metav1.GetOptions{})).DeletionGracePeriodSeconds; got != 7 {
		t.Fatalf("grace period is %d s, want 7", got)
	}
}

func TestGroupsGoInOrder(t *testing.T) {
	s := newScene(t)
	s.add("first", labelled("app", "first"), finalized)
	s.add("job", labelled(drainLabel, "wait-completed"), labelled("app", "storage"))
	s.add("kept", labelled("app", "kept"))
	s.add("plain")
	s.add("storage", labelled("app", "storage"))
	here, elsewhere := matching("app", "storage"), matching("app", "storage")
	here[0].NamespaceSelector = &metav1.LabelSelector{MatchLabels: s.pool}
	elsewhere[0].NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"pool": "other"}}
	run := s.start(drain.Options{Rules: []drain.Rule{
		{Name: "elsewhere", Action: drain.Skip, Pods: elsewhere},
		{Name: "first", Order: -1, Pods: matching("app", "first")},
		{Name: "kept", Action: drain.Skip, Pods: matching("app", "kept")},
		{Name: "last", Order: 5, Pods: here},
	}})

	run.waitsFor(drain.ReasonPodFinalizers, "/first")
	s.wantOnNode("first~", "job", "kept", "plain", "storage")
	s.patchPod("first", `{"metadata":{"finalizers":null}}`)
	kubetest.Eventually(t, func() error {
		if got := s.onNode(); !slices.Equal(got, []string{"job", "kept", "storage"}) {
			return fmt.Errorf("pods on the Node: %q", got)
		}
		return nil
	})
	run.waitsFor(drain.ReasonPodNotCompleted, "/job")
	s.wantSent(0, "/storage/eviction")
	s.patchPod("job", `{"status":{"phase":"Succeeded"}}`, "status")
	run.end().is(drain.Done)
	s.wantOnNode("job", "kept")
}

func TestPreviewAndDryRunChangeNothing(t *testing.T) {
	s := newScene(t)
	s.add("done", finished)
	s.exhaustedBudget()
	before := s.node()

	live := s.preview(drain.Options{}).is(drain.Waiting).blockedBy(drain.ReasonBudgetExhausted, "/quorum", "/held")
	s.wantSent(len(s.sent()), "GET")
	saved := drain.Saved{
		Node:    before,
		Pods:    must(s.CoreV1().Pods(s.name).List(s.ctx, metav1.ListOptions{})).Items,
		Budgets: must(s.PolicyV1().PodDisruptionBudgets(s.name).List(s.ctx, metav1.ListOptions{})).Items,
	}
	if diff := cmp.Diff(live.Report, must(drain.PreviewSaved(saved, s.target, drain.Options{}))); diff != "" {
		t.Errorf("saved objects give another preview:\n%s", diff)
	}

	s.run(drain.Options{DryRun: true}).is(drain.Waiting).blockedBy(drain.ReasonBudgetExhausted, "/held")
	s.wantSent(2, "/eviction")
	s.pass(drain.Options{DryRun: true, DisableEviction: true}).is(drain.Waiting)
	s.wantSent(2, "DELETE")
	s.wantOnNode("done", "held")
	if s.node().ResourceVersion != before.ResourceVersion {
		t.Fatal("the Node was changed")
	}
}

func TestAReplacementOfTheSameNameIsNotEvicted(t *testing.T) {
	s := newScene(t)
	s.add("web-0")
	var once sync.Once
	s.before = func(r *http.Request) {
		if r.Method != http.MethodPost {
			return
		}
		once.Do(func() {
			pods, replacement := s.CoreV1().Pods(s.name), newPod("web-0")
			replacement.Namespace, replacement.UID, replacement.Spec.NodeName = s.name, "", s.name+"-spare"
			must(0, pods.Delete(s.ctx, "web-0", *metav1.NewDeleteOptions(0)))
			must(pods.Create(s.ctx, replacement, create))
			for !kubetest.Healthy(must(pods.Get(s.ctx, "web-0", metav1.GetOptions{}))) {
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	// Unlike Run, Pass cannot learn of the swap and call the request off.
	s.passes(drain.Options{}, drain.Done)
	s.wantSent(1, "/eviction")
	if !kubetest.Healthy(must(s.CoreV1().Pods(s.name).Get(s.ctx, "web-0", metav1.GetOptions{}))) {
		t.Fatal("the replacement was evicted")
	}
}

func TestAPodBoundJustBeforeTheCordonIsEvicted(t *testing.T) {
	for _, form := range []string{"Run", "Pass"} {
		t.Run(form, func(t *testing.T) {
			s := newScene(t)
			var once sync.Once
			s.before = func(r *http.Request) {
				if r.Method == http.MethodPatch {
					once.Do(func() { s.add("late") })
				}
			}
			if form == "Run" {
				s.run(drain.Options{}).is(drain.Done).lists("late Evict Gone")
			} else {
				s.pass(drain.Options{}).is(drain.Waiting).lists("late Evict Terminating")
			}
		})
	}
}

func TestPodsThatComeBack(t *testing.T) {
	tolerate := func(s *scene, spec *corev1.PodSpec) {
		spec.NodeName, spec.NodeSelector = "", s.pool
		spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	pin := func(s *scene, spec *corev1.PodSpec) { spec.NodeName = s.name }
	deploy := func(s *scene, place func(*scene, *corev1.PodSpec)) {
		labels, spec := map[string]string{"app": "operator"}, newPod("").Spec
		place(s, &spec)
		s.ok(s.AppsV1().ReplicaSets(s.name).Create(s.ctx, &appsv1.ReplicaSet{
			ObjectMeta: metav1.ObjectMeta{Name: "operator"},
			Spec: appsv1.ReplicaSetSpec{
				Selector: &metav1.LabelSelector{MatchLabels: labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
			},
		}, create))
	}
	awaitPods := func(s *scene, n int) {
		kubetest.Eventually(s, func() error {
			if got := s.onNode(); len(got) != n {
				return fmt.Errorf("pods on the Node: %q", got)
			}
			return nil
		})
	}

	for name, place := range map[string]func(*scene, *corev1.PodSpec){"toleration": tolerate, "nodeName": pin} {
		t.Run(name+" in Run", func(t *testing.T) {
			s := newScene(t)
			// This pod keeps the drain open until the other has come back for good.
			s.add("job", labelled(drainLabel, "wait-completed"))
			deploy(s, place)
			awaitPods(s, 2)
			run := s.start(drain.Options{})
			kubetest.Eventually(t, func() error {
				if report := run.latest.Load(); len(report.Warnings) == 0 {
					return fmt.Errorf("no warning in %s", report)
				}
				return nil
			})
			s.patchPod("job", `{"status":{"phase":"Succeeded"}}`, "status")
			run.end().is(drain.Done).warnsOf(drain.ReasonPodReturned, "ReplicaSet operator")
			s.pass(drain.Options{}).is(drain.Done).warnsOf(drain.ReasonPodReturned, "ReplicaSet operator")
			s.wantSent(3, "/eviction")
		})
		t.Run(name+" in passes", func(t *testing.T) {
			s := newScene(t)
			deploy(s, place)
			awaitPods(s, 1)
			s.passes(drain.Options{}, drain.Done)
			awaitPods(s, 1)
			s.pass(drain.Options{}).is(drain.Done).warnsOf(drain.ReasonPodReturned, "ReplicaSet operator")
			if n := len(s.sent("/eviction")); n < 1 || n > 3 {
				t.Fatalf("%d evictions", n)
			}
		})
	}
	t.Run("a newcomer does not restart a finished drain", func(t *testing.T) {
		s := newScene(t)
		s.pass(drain.Options{}).is(drain.Done)
		deploy(s, tolerate)
		awaitPods(s, 1)
		s.pass(drain.Options{}).is(drain.Done).warnsOf(drain.ReasonPodReturned, "ReplicaSet operator")
		s.wantSent(0, "/eviction")
	})
	t.Run("its budget cannot spare it", func(t *testing.T) {
		s := newScene(t)
		s.add("job", labelled(drainLabel, "wait-completed"))
		deploy(s, pin)
		kubetest.Eventually(t, func() error {
			if report := s.pass(drain.Options{}); len(report.Warnings) == 0 {
				return fmt.Errorf("no warning in %s", report.Report)
			}
			return nil
		})
		s.check(s.CoreV1().Pods(s.name).Delete(s.ctx, "job", *metav1.NewDeleteOptions(0)))
		awaitPods(s, 1)
		s.budget("quorum", 1, 1)
		s.pass(drain.Options{}).is(drain.Waiting).blockedBy(drain.ReasonPodReturned, "ReplicaSet operator", "/quorum")
	})
}

func TestFinalizers(t *testing.T) {
	s := newScene(t)
	s.add("held", finalized)
	run := s.start(drain.Options{StuckAfter: drain.Never})
	run.waitsFor(drain.ReasonPodFinalizers, "/held", "example.com/hold", "StatefulSet web")
	run.cancel()
	if <-run.ended; !errors.Is(run.err, context.Canceled) {
		t.Fatalf("error is %v, want the context's", run.err)
	}
	result{t, run.report}.is(drain.Waiting).blockedBy(drain.ReasonPodFinalizers, "/held")

	s.run(drain.Options{StuckAfter: time.Millisecond}).is(drain.Blocked).blockedBy(drain.ReasonPodFinalizers, "example.com/hold")
	s.run(drain.Options{SkipWaitForDeleteTimeout: time.Millisecond}).is(drain.Done).warnsOf(drain.ReasonPodFinalizers, "/held")
	s.wantOnNode("held~")
}

func TestTerminatingNamespace(t *testing.T) {
	s := newScene(t)
	s.add("doomed")
	s.check(s.CoreV1().Namespaces().Delete(s.ctx, s.name, metav1.DeleteOptions{}))
	// Admission learns of the deletion from a cache.
	kubetest.Eventually(t, func() error {
		if report := s.run(drain.Options{DryRun: true}); !mentions(report.Blockers, drain.ReasonNamespaceTerminating, nil) {
			return errors.New(report.String())
		}
		return nil
	})
	run := s.start(drain.Options{})
	run.waitsFor(drain.ReasonNamespaceTerminating, "/doomed")
	s.wantOnNode("doomed")
	// As the namespace controller would.
	s.check(s.CoreV1().Pods(s.name).Delete(s.ctx, "doomed", metav1.DeleteOptions{}))
	run.end().is(drain.Done)
}

func TestUnreachableKubelet(t *testing.T) {
	s := newScene(t)
	s.add("web")
	s.attach("data")
	s.loseKubelet()
	grace := time.Second
	s.preview(drain.Options{}).is(drain.Blocked).blockedBy(drain.ReasonKubeletUnreachable, "Node "+s.name)
	s.run(drain.Options{GracePeriod: &grace}).is(drain.Blocked).
		blockedBy(drain.ReasonKubeletUnreachable, "Node "+s.name).blockedBy(drain.ReasonPodTerminating, "/web")
	s.run(drain.Options{SkipWaitForDeleteTimeout: time.Millisecond, SkipDetach: true}).is(drain.Done).warnsOf(drain.ReasonPodTerminating, "/web")
	s.run(drain.ClusterAPI()).is(drain.Done).warnsOf(drain.ReasonKubeletUnreachable, "/web")
	s.wantOnNode("web~")
}

func TestKubeletLostDuringTheDrain(t *testing.T) {
	s := newScene(t)
	s.add("web")
	cluster.Kubelet.Cut(s.name)
	options, grace := drain.ClusterAPI(), time.Second
	options.GracePeriod, options.StuckAfter = &grace, drain.Never
	run := s.start(options)
	run.waitsFor(drain.ReasonPodTerminating, "/web", "kubelet has not confirmed")
	s.loseKubelet()
	run.end().is(drain.Done)
}

func TestKubeletCutOffWhileTheNodeSaysReady(t *testing.T) {
	s := newScene(t)
	s.add("job", labelled(drainLabel, "wait-completed"))
	s.add("storage", labelled("app", "storage"))
	s.add("web", mounting("data"))
	s.attach("data")
	cluster.Kubelet.Cut(s.name)
	s.target.KubeletCutOff = true
	options := drain.Options{Rules: []drain.Rule{{Order: 1, Pods: matching("app", "storage")}}}
	s.passes(options, drain.Done).warnsOf(drain.ReasonKubeletUnreachable, "/web").warnsOf(drain.ReasonKubeletUnreachable, "/job")
	s.wantOnNode("job", "storage~", "web~")
	s.run(options).is(drain.Done)
}

func TestTimeoutsHoldAcrossPasses(t *testing.T) {
	s := newScene(t)
	s.add("job", labelled(drainLabel, "wait-completed"))
	first := s.pass(drain.Options{}).is(drain.Waiting)
	late := s.passes(drain.Options{EvictTimeout: 200 * time.Millisecond}, drain.Blocked).blockedBy(drain.ReasonPodNotCompleted, "/job")
	if !late.TimedOut || !late.Since.Equal(first.Since) {
		t.Fatalf("timed out %t, since %s, want since %s", late.TimedOut, late.Since, first.Since)
	}
	if again := s.run(drain.Options{EvictTimeout: time.Millisecond}).is(drain.Blocked); !again.TimedOut || !again.Since.After(first.Since) {
		t.Fatalf("Run did not start its own clock: %+v", again.Report)
	}

	s.target.Since = time.Now().Add(-time.Hour)
	s.pass(drain.Options{}).is(drain.Blocked)
	s.pass(drain.Options{EvictTimeout: drain.Never}).is(drain.Waiting)
	s.pass(drain.Options{AbandonPodsAfter: 2 * time.Hour}).is(drain.Waiting)
	s.pass(drain.Options{AbandonPodsAfter: time.Minute}).is(drain.Done).warnsOf(drain.ReasonPodNotCompleted, "abandoned", "/job")
}

func TestWatchesResumeAndListsArePaged(t *testing.T) {
	s := newScene(t)
	for _, name := range []string{"a", "b", "c", "d"} {
		s.add(name)
	}
	s.add("held", finalized)
	for _, name := range []string{"x", "y", "z"} {
		s.ok(s.PolicyV1().PodDisruptionBudgets(s.name).Create(s.ctx, &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: name}}, create))
	}
	// A consistent read brings the server's cache, which Run lists from, up to date.
	s.ok(s.PolicyV1().PodDisruptionBudgets(s.name).List(s.ctx, metav1.ListOptions{}))
	var watches atomic.Int32
	s.before = func(r *http.Request) {
		if query := r.URL.Query(); query.Has("watch") && strings.HasSuffix(r.URL.Path, "/pods") {
			// The server ends every watch after a second, and finds the second too old.
			query.Set("timeoutSeconds", "1")
			if watches.Add(1) == 2 {
				query.Set("resourceVersion", "1")
			}
			r.URL.RawQuery = query.Encode()
		}
	}
	run := s.start(drain.Options{ChunkSize: 2, StuckAfter: drain.Never})
	kubetest.Eventually(t, func() error {
		if n := watches.Load(); n < 4 {
			return fmt.Errorf("%d watches", n)
		}
		return nil
	})
	s.patchPod("held", `{"metadata":{"finalizers":null}}`)
	run.end().is(drain.Done)
	s.wantOnNode()
	s.wantSent(5, "/eviction")
	for _, list := range []string{"/pods?", "/poddisruptionbudgets?"} {
		if len(s.sent(list, "continue=", "limit=2")) == 0 {
			t.Errorf("not paged: %q", s.sent(list))
		}
	}
}

func TestRunOutlastsAnOutage(t *testing.T) {
	s := newScene(t)
	s.add("web")
	var down atomic.Bool
	down.Store(true)
	s.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if down.Load() && (r.Method == http.MethodPost || r.URL.Query().Has("watch")) {
				return nil, errors.New("no route\x1b[2J")
			}
			return next.RoundTrip(r)
		})
	})
	run := s.start(drain.Options{})
	run.waitsFor(drain.ReasonEvictionFailed, "/web", "no route [2J")
	run.waitsFor(drain.ReasonCannotObserve, "Pods")
	down.Store(false)
	run.end().is(drain.Done)
	s.wantOnNode()
}

func TestPermissions(t *testing.T) {
	t.Run("kubectl drain's are enough", func(t *testing.T) {
		s := newScene(t)
		open := s.exhaustedBudget()
		s.attach("data")
		s.actAs(allow("", "nodes", "get patch"), allow("", "pods", "get list"), allow("", "pods/eviction", "create"))
		run := s.start(drain.Options{})
		run.waitsFor(drain.ReasonBudgetExhausted, "/held", "quorum")
		open()
		run.waitsFor(drain.ReasonVolumeAttached, "-data")
		s.patchNode(`{"status":{"volumesAttached":null}}`, "status")
		run.end().is(drain.Done).warnsOf(drain.ReasonCannotObserve, "PodDisruptionBudgets").warnsOf(drain.ReasonCannotObserve, "VolumeAttachments")
	})
	t.Run("the documented ones give no warning", func(t *testing.T) {
		s := newScene(t)
		s.daemonSet("agent")
		s.add("daemon", daemon("agent"), mounting("logs"))
		s.add("web")
		s.attach("logs")
		s.actAs(documentedRole(t)...)
		rules := []drain.Rule{{Pods: []drain.PodMatch{{NamespaceSelector: &metav1.LabelSelector{MatchLabels: s.pool}}}}}
		if report := s.run(drain.Options{Rules: rules}).is(drain.Done); len(report.Warnings) > 0 {
			t.Fatal(report.Warnings)
		}
	})
	t.Run("no eviction", func(t *testing.T) {
		s := newScene(t)
		s.add("web")
		s.actAs(allow("", "nodes pods", "get list watch patch"))
		s.run(drain.Options{DryRun: true}).is(drain.Blocked).blockedBy(drain.ReasonEvictionDenied, "/web", "pods/eviction")
		s.run(drain.Options{}).is(drain.Blocked).blockedBy(drain.ReasonEvictionDenied, "/web", "pods/eviction")
	})
	t.Run("no cordon", func(t *testing.T) {
		s := newScene(t)
		s.add("web")
		s.actAs(allow("", "nodes pods", "get list"), allow("", "pods/eviction", "create"))
		if report, err := s.drainer(drain.Options{}).Run(s.ctx, s.target); err == nil || !strings.Contains(err.Error(), "cordoning") || report.State == drain.Done {
			t.Fatalf("%s, error %v", report, err)
		}
		s.wantOnNode("web")
	})
}
