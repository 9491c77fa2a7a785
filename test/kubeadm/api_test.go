//go:build kubeadm && linux

package kubeadm

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/plan"
	"github.com/offramp/offramp/test/kubeadm/harness"
)

// A kubelet reports through its own host's API server. When that crash-loops, nothing is
// left to say so, and its mirror pod stays Ready.
func TestTheLastWorkingAPIServerIsKept(t *testing.T) {
	s := newScene(t, 3)
	target, broken := s.newest(), s.Hosts()[:len(s.Hosts())-1]
	s.Balancer.Prefer(target)
	for _, h := range broken {
		s.editAPIServer(h, "s/--allow-privileged/--no-such-flag/")
	}
	client := s.kube(target)
	kubetest.Eventually(t, func() error {
		slice, err := client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(s.ctx, "kubernetes", metav1.GetOptions{})
		if err == nil && len(slice.Endpoints) != 1 {
			return fmt.Errorf("%d API servers are published", len(slice.Endpoints))
		}
		return err
	})
	for _, h := range broken {
		pod, err := client.CoreV1().Pods(metav1.NamespaceSystem).Get(s.ctx, "kube-apiserver-"+h.Name, metav1.GetOptions{})
		if s.check(err); !kubetest.Healthy(pod) {
			t.Fatalf("the mirror pod on %s is not Ready, so nothing misleads", h.Name)
		}
	}

	// From a host, etcd is dialled directly. A tunnel would fail with those API servers, and hold the removal for that.
	p := s.runForPlan(target.Command(s.ctx, "offramp", "remove", target.Name, "--yes", "--timeout=3s"), exitWait)
	if s.wantPlan(p, plan.Wait, plan.LastAPIServer); p.HostMayStop {
		t.Error("the plan lets the host stop")
	}
	s.run(target.Command(s.ctx, "offramp", "abort", target.Name), exitDone)
	s.wantSettled()

	for _, h := range broken {
		s.editAPIServer(h, "s/--no-such-flag/--allow-privileged/")
	}
	s.check(s.AwaitReady(s.ctx))
	kubetest.Eventually(t, func() error {
		p, _, err := s.remover(s.Config).Plan(s.ctx, plan.Request{Host: target.Name})
		if err == nil && p.Verdict != plan.Proceed {
			return fmt.Errorf("once the others work again: %s", p)
		}
		return err
	})
}

// editAPIServer runs a sed script over the static pod's manifest. The kubelet skips files whose names begin with a dot.
func (s *scene) editAPIServer(h *harness.Host, script string) {
	const edit = `cd /etc/kubernetes/manifests && sed "$1" kube-apiserver.yaml >.edited && mv .edited kube-apiserver.yaml`
	if out, err := h.Command(s.ctx, "sh", "-c", edit, "sh", script).CombinedOutput(); err != nil {
		s.Fatalf("%v: %s", err, out)
	}
}
