//go:build e2e

package drain_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/testing/kubetest"
)

func TestABudgetIsNeverViolated(t *testing.T) {
	for _, w := range []kubetest.Workload{{Pods: 6, MaxUnavailable: 1}, {Pods: 17, MaxUnavailable: 5}} {
		for _, form := range []string{"Run", "Pass"} {
			t.Run(fmt.Sprintf("%s %d of %d", form, w.MaxUnavailable, w.Pods), func(t *testing.T) {
				s, w := newScene(t), w
				w.Namespace, w.Spare, w.ReadyAfter = s.name, s.pool, 100*time.Millisecond
				s.check(w.Deploy(s.ctx, s, s.name))
				fewest := s.fewestHealthy()
				if form == "Run" {
					s.run(drain.Options{}).is(drain.Done)
				} else {
					s.passes(drain.Options{}, drain.Done)
				}
				s.wantOnNode()
				if got, least := fewest(), w.Pods-w.MaxUnavailable; got < least || got == w.Pods {
					t.Fatalf("%d pods were healthy at the worst; the budget needs %d of %d", got, least, w.Pods)
				}
			})
		}
	}
}

func TestEvictionIsRetriedWhenTheBudgetChanges(t *testing.T) {
	s := newScene(t)
	open := s.exhaustedBudget()
	run := s.start(drain.Options{})
	run.waitsFor(drain.ReasonBudgetExhausted, "PodDisruptionBudget "+s.name+"/quorum", "/held", "StatefulSet web", "needs 1 healthy pods and has 1")
	// Long enough for a timer to show itself; a slow machine can only hide one.
	time.Sleep(time.Second)
	if asked := s.sent("/eviction"); len(asked) > 1 {
		t.Fatalf("retried with no change: %q", asked)
	}
	open()
	run.end().is(drain.Done)
}

func TestASlowEvictionDoesNotHoldItsBudget(t *testing.T) {
	s := newScene(t)
	s.add("a")
	s.add("b")
	s.budget("quorum", 1, 2)
	// The first eviction sleeps, as in a conflict, until the second has been answered.
	answered := make(chan struct{})
	s.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if strings.HasSuffix(r.URL.Path, "/b/eviction") {
				defer close(answered)
			} else if r.Method == http.MethodPost {
				select {
				case <-answered:
				case <-r.Context().Done():
				}
			}
			return next.RoundTrip(r)
		})
	})
	s.pass(drain.Options{}).is(drain.Waiting).lists("a Evict Present", "b Evict Terminating").blockedBy(drain.ReasonBudgetExhausted, "/a")
}

func TestRunFollowsABudgetsSelector(t *testing.T) {
	s := newScene(t)
	s.exhaustedBudget()
	run := s.start(drain.Options{})
	run.waitsFor(drain.ReasonBudgetExhausted, "/held")
	narrow := []byte(`{"spec":{"selector":{"matchLabels":{"app":"other"}}}}`)
	s.ok(s.PolicyV1().PodDisruptionBudgets(s.name).Patch(s.ctx, "quorum", types.MergePatchType, narrow, metav1.PatchOptions{}))
	run.end().is(drain.Done)
}

func TestABudgetThatCanNeverAllow(t *testing.T) {
	s := newScene(t)
	s.add("only")
	s.budget("strict", 1, 1)
	for _, call := range []func(drain.Options) result{s.preview, s.pass, s.run} {
		call(drain.Options{}).is(drain.Blocked).blockedBy(drain.ReasonBudgetNeverAllows, "/strict", "/only", "StatefulSet web")
	}
	s.target.KubeletCutOff = true
	s.run(drain.ClusterAPI()).is(drain.Blocked)
	s.wantOnNode("only")

	s.target.KubeletCutOff = false
	s.run(drain.Options{DisableEviction: true}).is(drain.Done)
	s.wantOnNode()
}

// While a StatefulSet's pod is being replaced, its budget expects one pod fewer.
func TestABudgetBetweenAPodAndItsReplacementIsNotHopeless(t *testing.T) {
	s := newScene(t)
	s.add("web-0")
	s.add("web-1")
	s.budget("quorum", 1, 2)
	s.pass(drain.Options{}).is(drain.Waiting)
	s.awaitBudget("quorum", func(status policyv1.PodDisruptionBudgetStatus) bool { return status.ExpectedPods == 1 })
	s.pass(drain.Options{}).is(drain.Waiting).blockedBy(drain.ReasonBudgetExhausted, "/web-1")
}

func TestAnOperatorGetsTimeToLiftItsBudget(t *testing.T) {
	s := newScene(t)
	s.add("instance-manager", ownedBy("longhorn.io/v1beta2", "InstanceManager", "manager"))
	s.budget("instance-manager", 1, 1)
	s.run(drain.Options{EvictTimeout: time.Millisecond}).is(drain.Blocked).blockedBy(drain.ReasonBudgetNeverAllows)
	s.wantSent(1, "/eviction")
	run := s.start(drain.Options{})
	run.waitsFor(drain.ReasonBudgetNeverAllows, "InstanceManager manager")
	s.check(s.PolicyV1().PodDisruptionBudgets(s.name).Delete(s.ctx, "instance-manager", metav1.DeleteOptions{}))
	run.end().is(drain.Done)
}

func TestTwoBudgetsOnOnePod(t *testing.T) {
	s := newScene(t)
	s.add("web")
	s.budget("one", 0, 1)
	s.budget("two", 0, 1)
	for _, call := range []func(drain.Options) result{s.preview, s.pass, s.run} {
		call(drain.Options{}).is(drain.Blocked).blockedBy(drain.ReasonMultipleBudgets, "/web", "one, two")
	}
	// A user who cannot read budgets has only the server's answer.
	s.actAs(allow("", "nodes pods", "get list watch patch"), allow("", "pods/eviction", "create"))
	s.run(drain.Options{}).is(drain.Blocked).blockedBy(drain.ReasonMultipleBudgets, "/web")
	s.wantOnNode("web")
}

// The server answers Retry-After: 10 for a budget that has not been processed,
// as one whose pod's controller cannot be found never is.
func TestAStaleBudgetCausesNoSleep(t *testing.T) {
	s := newScene(t)
	s.add("web")
	one, budgets := intstr.FromInt32(1), s.PolicyV1().PodDisruptionBudgets(s.name)
	s.ok(budgets.Create(s.ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "stale"},
		Spec:       policyv1.PodDisruptionBudgetSpec{MaxUnavailable: &one, Selector: &metav1.LabelSelector{}},
	}, create))
	s.pass(drain.Options{}).is(drain.Waiting).blockedBy(drain.ReasonBudgetStale, "/stale", "/web")
	s.wantSent(1, "/eviction")

	run := s.start(drain.Options{})
	run.waitsFor(drain.ReasonBudgetStale, "cannot process it")
	s.ok(budgets.Patch(s.ctx, "stale", types.MergePatchType, []byte(`{"spec":{"maxUnavailable":null,"minAvailable":0}}`), metav1.PatchOptions{}))
	run.end().is(drain.Done)
}

// The preview's prediction is checked against what the server then does.
func TestPodsThatABudgetDoesNotHold(t *testing.T) {
	for name, c := range map[string]struct {
		status string
		spec   string
		held   bool
	}{
		"pending":              {status: `{"phase":"Pending","conditions":null}`},
		"finished":             {status: `{"phase":"Failed","conditions":null}`},
		"unready":              {status: `{"conditions":null}`, held: true},
		"unready, AlwaysAllow": {status: `{"conditions":null}`, spec: `"unhealthyPodEvictionPolicy":"AlwaysAllow"`},
		"no selector":          {status: `{"conditions":null}`, spec: `"selector":null`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.add("web")
			cluster.Kubelet.Cut(s.name)
			s.patchPod("web", `{"status":`+c.status+`}`, "status")
			s.budget("strict", 1, 0)
			s.ok(s.PolicyV1().PodDisruptionBudgets(s.name).Patch(s.ctx, "strict", types.MergePatchType, []byte(`{"spec":{`+c.spec+`}}`), metav1.PatchOptions{}))
			predicted := s.preview(drain.Options{}).Blockers[0].Reason != drain.ReasonEvictionPending
			s.pass(drain.Options{})
			pods := must(s.CoreV1().Pods(s.name).List(s.ctx, metav1.ListOptions{})).Items
			if held := len(pods) == 1 && pods[0].DeletionTimestamp == nil; held != c.held || predicted != c.held {
				t.Fatalf("held %t, predicted %t, want %t", held, predicted, c.held)
			}
		})
	}
}
