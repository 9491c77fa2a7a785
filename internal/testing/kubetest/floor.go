package kubetest

import (
	"context"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/offramp/offramp/internal/kube"
)

// Floor does the least that drains a Workload, as a yardstick: it cordons,
// lists, evicts every pod at once or one for each unit of budget, and watches
// them go. It checks nothing and explains nothing.
func Floor(ctx context.Context, client kubernetes.Interface, w Workload, node string) error {
	if err := SetCordon(ctx, client, node, true); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	defer func() { cancel(); _ = group.Wait() }()

	allowed := make(chan int)
	if w.MaxUnavailable > 0 {
		budgets := kube.NewSource[*policyv1.PodDisruptionBudget](client.PolicyV1().PodDisruptionBudgets(w.Namespace), metav1.ListOptions{})
		group.Go(func() error {
			budgets.Follow(ctx, "", func(c kube.Change[*policyv1.PodDisruptionBudget]) {
				for _, budget := range c.Updated {
					send(ctx, allowed, int(budget.Status.DisruptionsAllowed))
				}
			})
			return nil
		})
	}
	source := kube.NewSource[*corev1.Pod](client.CoreV1().Pods(w.Namespace), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	queue, version, err := source.List(ctx)
	if err != nil {
		return err
	}
	changes := make(chan kube.Change[*corev1.Pod])
	group.Go(func() error {
		source.Follow(ctx, version, func(c kube.Change[*corev1.Pod]) { send(ctx, changes, c) })
		return nil
	})

	left, credit, refused := len(queue), 0, make(chan *corev1.Pod)
	if w.MaxUnavailable == 0 {
		credit = left
	}
	for left > 0 {
		for ; credit > 0 && len(queue) > 0; credit, queue = credit-1, queue[1:] {
			pod := queue[0]
			group.Go(func() error {
				err := client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
					Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}}).MaxRetries(0).Do(ctx).Error()
				if apierrors.IsTooManyRequests(err) {
					send(ctx, refused, pod)
					return nil
				}
				return err
			})
		}
		select {
		case credit = <-allowed:
		case pod := <-refused:
			queue = append(queue, pod)
		case c := <-changes:
			if left -= len(c.Deleted); c.Reset {
				left = len(c.Updated)
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func send[T any](ctx context.Context, to chan<- T, value T) {
	select {
	case to <- value:
	case <-ctx.Done():
	}
}
