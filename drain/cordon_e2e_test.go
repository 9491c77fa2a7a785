//go:build e2e

package drain_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/testing/kubetest"
)

func (s *scene) cordon(on bool) { s.check(kubetest.SetCordon(s.ctx, s, s.name, on)) }

func TestAbortUncordonsOnlyOurCordon(t *testing.T) {
	pass := func(s *scene) { s.pass(drain.Options{}).is(drain.Done) }
	run := func(s *scene) { s.run(drain.Options{}).is(drain.Done) }
	cordon := func(s *scene) { s.cordon(true) }
	uncordon := func(s *scene) { s.cordon(false) }
	// Someone cordons between our read and our patch.
	race := func(s *scene) {
		var once sync.Once
		s.before = func(r *http.Request) {
			if r.Method == http.MethodPatch {
				once.Do(func() { s.cordon(true) })
			}
		}
	}
	for name, c := range map[string]struct {
		steps                []func(*scene)
		uncordoned, cordoned bool
	}{
		"never drained":            {},
		"ours":                     {steps: []func(*scene){pass}, uncordoned: true},
		"ours, drained again":      {steps: []func(*scene){run, cordon, run, pass}, uncordoned: true},
		"ours, lifted":             {steps: []func(*scene){run, uncordon}},
		"ours after theirs":        {steps: []func(*scene){cordon, run, uncordon, pass}, uncordoned: true},
		"theirs":                   {steps: []func(*scene){cordon}, cordoned: true},
		"theirs, drained":          {steps: []func(*scene){cordon, run, pass}, cordoned: true},
		"theirs after ours":        {steps: []func(*scene){run, uncordon, cordon}, cordoned: true},
		"theirs after ours, again": {steps: []func(*scene){run, uncordon, cordon, pass}, cordoned: true},
		"theirs by a moment":       {steps: []func(*scene){race, run}, cordoned: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			for _, step := range c.steps {
				step(s)
			}
			uncordoned, node := must(s.drainer(drain.Options{}).Abort(s.ctx, s.target)), s.node()
			if uncordoned != c.uncordoned || node.Spec.Unschedulable != c.cordoned || len(node.Annotations) > 0 {
				t.Fatalf("Abort returned %t and left cordon %t, annotations %v", uncordoned, node.Spec.Unschedulable, node.Annotations)
			}
		})
	}
}

func TestRunDoesNotFightAnAbort(t *testing.T) {
	s := newScene(t)
	s.exhaustedBudget()
	run := s.start(drain.Options{})
	run.waitsFor(drain.ReasonBudgetExhausted)
	s.ok(s.drainer(drain.Options{}).Abort(s.ctx, s.target))
	run.end().is(drain.Blocked).blockedBy(drain.ReasonUncordoned)
	if s.node().Spec.Unschedulable {
		t.Fatal("the Node was cordoned again")
	}
}

func TestMissingNode(t *testing.T) {
	s := newScene(t)
	s.add("web")
	for _, s.target = range []drain.Target{{Node: "no-such-node"}, {Node: s.name, UID: "an-earlier-node"}} {
		for _, call := range []func(drain.Options) result{s.preview, s.pass, s.run} {
			if !call(drain.Options{}).is(drain.Done).NodeMissing {
				t.Fatalf("%+v is not reported missing", s.target)
			}
		}
		if must(s.drainer(drain.Options{}).Abort(s.ctx, s.target)) {
			t.Fatalf("%+v was uncordoned", s.target)
		}
	}
	s.wantSent(len(s.sent()), "GET")
}

func TestNodeDeletedDuringRun(t *testing.T) {
	s := newScene(t)
	s.exhaustedBudget()
	run := s.start(drain.Options{})
	run.waitsFor(drain.ReasonBudgetExhausted)
	s.check(s.CoreV1().Nodes().Delete(s.ctx, s.name, metav1.DeleteOptions{}))
	s.ok(kubetest.AddNode(s.ctx, s, s.name, nil))
	if !run.end().is(drain.Done).NodeMissing || s.node().Spec.Unschedulable {
		t.Fatal("the new Node was taken for the old")
	}
}

func TestAnUnknownRecordChangesNothing(t *testing.T) {
	s := newScene(t)
	s.add("web")
	s.patchNode(`{"spec":{"unschedulable":true},"metadata":{"annotations":{"` + "offramp.io/drain" + `":"{\"version\":2}"}}}`)
	_, passErr := s.drainer(drain.Options{}).Pass(s.ctx, s.target)
	_, abortErr := s.drainer(drain.Options{}).Abort(s.ctx, s.target)
	for _, err := range []error{passErr, abortErr} {
		if err == nil || !strings.Contains(err.Error(), "format version 2") {
			t.Fatalf("error is %v", err)
		}
	}
	s.wantSent(len(s.sent()), "GET")
}
