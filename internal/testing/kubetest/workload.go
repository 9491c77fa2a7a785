package kubetest

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
)

// Workload is a set of pods to drain, under a fake kubelet or a real one.
type Workload struct {
	// Namespace is made if need be, and also names the ReplicaSet and budget.
	// It holds nothing else.
	Namespace string
	Pods      int
	// Image matters to a real kubelet only. It is never pulled.
	Image string
	// MaxUnavailable, if positive, puts the pods in a ReplicaSet under such a
	// budget, which needs the replicaset and disruption controllers. Otherwise
	// they are unmanaged and nothing replaces them.
	MaxUnavailable int
	// ReadyAfter is how long the fake kubelet takes to start a replacement.
	ReadyAfter time.Duration
	// Spare selects the Nodes that replacements may go to; nil is any.
	Spare map[string]string
}

// Deploy puts the pods on node, which must not be cordoned, and waits until
// they are Ready and their budget is full.
func (w Workload) Deploy(ctx context.Context, client kubernetes.Interface, node string) error {
	_, err := client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": w.Namespace}},
		Spec: corev1.PodSpec{
			NodeName:                     node,
			AutomountServiceAccountToken: new(bool),
			Containers:                   []corev1.Container{{Name: "main", Image: cmp.Or(w.Image, "pause"), ImagePullPolicy: corev1.PullNever}},
		},
	}
	if w.MaxUnavailable > 0 {
		return w.deployBudgeted(ctx, client, template)
	}
	var group errgroup.Group
	group.SetLimit(16)
	for i := range w.Pods {
		group.Go(func() error {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("pod-%d", i), Labels: template.Labels}, Spec: template.Spec}
			// In a full cluster a new namespace takes no pods until it has a ServiceAccount.
			return retry.OnError(wait.Backoff{Steps: 300, Duration: 100 * time.Millisecond}, apierrors.IsForbidden, func() error {
				_, err := client.CoreV1().Pods(w.Namespace).Create(ctx, pod.DeepCopy(), metav1.CreateOptions{})
				return err
			})
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return w.await(ctx, "pods to be Ready", func(ctx context.Context) (bool, error) {
		pods, err := client.CoreV1().Pods(w.Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, err
		}
		ready := 0
		for i := range pods.Items {
			if Healthy(&pods.Items[i]) {
				ready++
			}
		}
		return ready == w.Pods, nil
	})
}

func (w Workload) deployBudgeted(ctx context.Context, client kubernetes.Interface, template corev1.PodTemplateSpec) error {
	name, selector := metav1.ObjectMeta{Name: w.Namespace}, metav1.SetAsLabelSelector(labels.Set(template.Labels))
	replicas, maxUnavailable := int32(w.Pods), intstr.FromInt(w.MaxUnavailable)
	sets, budgets := client.AppsV1().ReplicaSets(w.Namespace), client.PolicyV1().PodDisruptionBudgets(w.Namespace)
	_, err := sets.Create(ctx, &appsv1.ReplicaSet{
		ObjectMeta: name, Spec: appsv1.ReplicaSetSpec{Replicas: &replicas, Selector: selector, Template: template},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	_, err = budgets.Create(ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: name, Spec: policyv1.PodDisruptionBudgetSpec{Selector: selector, MaxUnavailable: &maxUnavailable},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	err = w.await(ctx, "the budget to fill", func(ctx context.Context) (bool, error) {
		budget, err := budgets.Get(ctx, w.Namespace, metav1.GetOptions{})
		return err == nil && budget.Status.CurrentHealthy == replicas && budget.Status.DisruptionsAllowed > 0, err
	})
	if err != nil {
		return err
	}

	// A new template changes only the replacements.
	var generation int64
	err = retry.RetryOnConflict(wait.Backoff{Steps: 100, Duration: 10 * time.Millisecond}, func() error {
		set, err := sets.Get(ctx, w.Namespace, metav1.GetOptions{})
		if err != nil {
			return err
		}
		set.Spec.Template.Spec.NodeName, set.Spec.Template.Spec.NodeSelector = "", w.Spare
		set.Spec.Template.Annotations = map[string]string{ReadyAfter: w.ReadyAfter.String()}
		generation = set.Generation + 1
		_, err = sets.Update(ctx, set, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		return err
	}
	return w.await(ctx, "the new template to be seen", func(ctx context.Context) (bool, error) {
		set, err := sets.Get(ctx, w.Namespace, metav1.GetOptions{})
		return err == nil && set.Status.ObservedGeneration >= generation, err
	})
}

// Remove deletes the Workload, waits for its pods to go and uncordons node, so
// that it can be deployed again.
func (w Workload) Remove(ctx context.Context, client kubernetes.Interface, node string) error {
	for _, remove := range []func(context.Context, metav1.DeleteOptions, metav1.ListOptions) error{
		client.AppsV1().ReplicaSets(w.Namespace).DeleteCollection,
		client.PolicyV1().PodDisruptionBudgets(w.Namespace).DeleteCollection,
	} {
		if err := remove(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
			return err
		}
	}
	pods := client.CoreV1().Pods(w.Namespace)
	err := w.await(ctx, "pods to go", func(ctx context.Context) (bool, error) {
		left, err := pods.List(ctx, metav1.ListOptions{})
		if err != nil || len(left.Items) == 0 {
			return true, err
		}
		return false, pods.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
	})
	if err != nil {
		return err
	}
	return SetCordon(ctx, client, node, false)
}

func (w Workload) await(ctx context.Context, what string, done wait.ConditionWithContextFunc) error {
	if err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, Patience, true, done); err != nil {
		return fmt.Errorf("workload %s: waiting for %s: %w", w.Namespace, what, err)
	}
	return nil
}

// Healthy reports whether a budget would count the pod: Ready and not terminating.
func Healthy(pod *corev1.Pod) bool {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
			return pod.DeletionTimestamp == nil
		}
	}
	return false
}

// SetCordon cordons or uncordons a Node as kubectl does.
func SetCordon(ctx context.Context, client kubernetes.Interface, node string, cordon bool) error {
	patch := fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, cordon)
	_, err := client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
