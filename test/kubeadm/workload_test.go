//go:build kubeadm && linux

package kubeadm

import (
	"context"
	"fmt"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/test/kubeadm/harness"
)

// budgeted is a ReplicaSet that may lose one pod at a time, and a watch on its pods.
type budgeted struct {
	kubetest.Workload
	client kubernetes.Interface
	// healthy is how many pods are Ready and not terminating; fewest, the least it has been.
	healthy, fewest atomic.Int64
}

// deploy starts a workload on one host, and watches it through another, which must stay, or with nil through the balancer.
func (s *scene) deploy(on, via *harness.Host) *budgeted {
	client := s.keptClient(s.Config, 0)
	if via != nil {
		client = s.kube(via)
	}
	w := &budgeted{client: client, Workload: kubetest.Workload{Namespace: "from-" + on.Name, Pods: 4, MaxUnavailable: 1, Image: harness.Image}}
	s.check(w.Deploy(s.ctx, w.client, on.Name))
	w.fewest.Store(int64(w.Pods))

	source := kube.NewSource[*corev1.Pod](w.client.CoreV1().Pods(w.Namespace), metav1.ListOptions{})
	pods, version, err := source.List(s.ctx)
	s.check(err)
	healthy := map[string]bool{}
	count := func(c kube.Change[*corev1.Pod]) {
		if c.Reset {
			clear(healthy)
		}
		for _, pod := range c.Updated {
			if healthy[pod.Name] = true; !kubetest.Healthy(pod) {
				delete(healthy, pod.Name)
			}
		}
		for _, pod := range c.Deleted {
			delete(healthy, pod.Name)
		}
		w.healthy.Store(int64(len(healthy)))
		w.fewest.Store(min(w.fewest.Load(), int64(len(healthy))))
	}
	count(kube.Change[*corev1.Pod]{Updated: pods})
	ctx, cancel := context.WithCancel(s.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		source.Follow(ctx, version, count)
	}()
	s.Cleanup(func() { cancel(); <-done })
	return w
}

// podsOn returns the workload's pods on a host, including any that are terminating.
func (s *scene) podsOn(h *harness.Host, w *budgeted) []corev1.Pod {
	s.Helper()
	list, err := w.client.CoreV1().Pods(w.Namespace).List(s.ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + h.Name})
	s.check(err)
	return list.Items
}

// wantMovedWithinBudget waits for the workload to recover. It must have gone down to
// its budget, which shows that the watch saw the drain, and never below.
func (s *scene) wantMovedWithinBudget(w *budgeted) {
	s.Helper()
	kubetest.Eventually(s, func() error {
		if healthy := w.healthy.Load(); healthy != int64(w.Pods) {
			return fmt.Errorf("%s has %d healthy pods of %d", w.Namespace, healthy, w.Pods)
		}
		return nil
	})
	if got, want := w.fewest.Load(), int64(w.Pods-w.MaxUnavailable); got != want {
		s.Errorf("%s went down to %d healthy pods, want %d", w.Namespace, got, want)
	}
	// Pods on a destroyed host linger, so this does not wait as Workload.Remove would.
	s.check(w.client.CoreV1().Namespaces().Delete(s.ctx, w.Namespace, metav1.DeleteOptions{}))
}
