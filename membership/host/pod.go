package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/upgrade"
)

const (
	// startTimeout is how long a pod has to start. With no image to pull it takes about a second.
	startTimeout = 15 * time.Second
	// deleteTimeout is how long each of deleteAttempts waits. A balancer may pick a hung API server.
	deleteTimeout  = 2 * time.Second
	deleteAttempts = 3
)

// ErrNoImage says that the Node shows no image that a pod may use. Name one in [PodOptions].
var ErrNoImage = errors.New("the Node lists no pause image of a known registry, and has no static pod")

// PodOptions are optional.
type PodOptions struct {
	// Image must be on the Nodes already, and be trusted as root there. By default it is the pause
	// image, or that of a static pod. None of its programs is run.
	Image string
}

// Pod reaches a host through a temporary pod in kube-system, and so needs only a kubeconfig. The pod
// is not privileged and has no capability, token or image to pull. It sees the host's programs and
// what the [Needs] name, and it ends by itself. A Pod is safe for concurrent use. Close it when done.
type Pod struct {
	options  PodOptions
	upgrader *upgrade.Upgrader
	pods     corev1client.PodInterface

	mu sync.Mutex
	// ours are the pods that have not been deleted yet.
	ours []*corev1.Pod
}

// NewPod makes no call.
func NewPod(config *rest.Config, options PodOptions) (*Pod, error) {
	upgrader, err := upgrade.New(config)
	if err != nil {
		return nil, fmt.Errorf("host access: %w", err)
	}
	return &Pod{options: options, upgrader: upgrader, pods: upgrader.Core.Pods(metav1.NamespaceSystem)}, nil
}

// Check implements [Checker]. It asks RBAC and admission about a pod, and creates none.
func (p *Pod) Check(ctx context.Context, node *corev1.Node, needs Needs) error {
	ctx, cancel := context.WithTimeout(kube.Quiet(ctx), startTimeout)
	defer cancel()
	var group errgroup.Group
	group.Go(func() error { return p.checkAllowed(ctx, needs) })
	_, err := p.create(ctx, node, needs, metav1.DryRunAll)
	return cmp.Or(err, group.Wait())
}

// Open implements [Access].
func (p *Pod) Open(ctx context.Context, node *corev1.Node, needs Needs) (io.ReadWriteCloser, error) {
	pod, err := p.running(ctx, node, needs)
	if err != nil {
		return nil, err
	}
	shell, err := p.exec(ctx, pod)
	if apierrors.IsNotFound(err) { // Somebody has deleted it.
		p.forget(pod)
		if pod, err = p.running(ctx, node, needs); err == nil {
			shell, err = p.exec(ctx, pod)
		}
	}
	if err != nil {
		return nil, err
	}
	if needs.Systemd {
		return shell, nil // The pod is kept, since no other could start once the host's API server has stopped.
	}
	return stream{shell, shell, sync.OnceValue(func() error { return errors.Join(shell.Close(), p.delete(pod)) })}, nil
}

// Relay returns the name of a running pod in kube-system that shares the Node's network, and has no
// other power. A port-forward to it reaches what listens on the host.
func (p *Pod) Relay(ctx context.Context, node *corev1.Node) (string, error) {
	p.mu.Lock()
	known := usable(p.ours, node, Needs{})
	p.mu.Unlock()
	if known != nil { // It ends with a reboot. The server's cache answers even when etcd has no quorum.
		now, err := p.pods.Get(kube.Quiet(ctx), known.Name, metav1.GetOptions{ResourceVersion: "0"})
		if apierrors.IsNotFound(err) || err == nil && ended(now) {
			_ = p.delete(known) // If that fails, it is used once more, and the dial fails.
		}
	}
	pod, err := p.running(ctx, node, Needs{})
	if err != nil {
		return "", err
	}
	return pod.Name, nil
}

// Close deletes the pods. One that cannot be deleted ends by itself, and a later Pod clears it away.
func (p *Pod) Close() error {
	p.mu.Lock()
	pods := slices.Clone(p.ours)
	p.mu.Unlock()
	var group errgroup.Group
	for _, pod := range pods {
		group.Go(func() error { return p.delete(pod) })
	}
	return group.Wait()
}

// running returns a pod that has started: one of ours, one that a dead process left, or a new one.
func (p *Pod) running(ctx context.Context, node *corev1.Node, needs Needs) (*corev1.Pod, error) {
	p.mu.Lock()
	pod := usable(p.ours, node, needs)
	p.mu.Unlock()
	if pod != nil {
		return pod, nil
	}
	ctx, cancel := context.WithTimeoutCause(kube.Quiet(ctx), startTimeout, fmt.Errorf("the pod did not start within %s", startTimeout))
	defer cancel()
	var group errgroup.Group
	group.Go(func() error { return p.checkAllowed(ctx, needs) })
	left, err := p.leftovers(ctx)
	if err := cmp.Or(group.Wait(), err); err != nil {
		return nil, err
	}
	// Only one process changes a host at a time, so no other is using such a pod.
	if pod = usable(left, node, needs); pod != nil && needs.Systemd {
		p.remember(pod)
		return pod, nil
	}
	if pod, err = p.create(ctx, node, needs); err != nil {
		return nil, err
	}
	p.remember(pod)
	started, err := p.await(ctx, pod)
	if err != nil {
		_ = p.delete(pod) // Close tries again.
		return nil, err
	}
	p.remember(started)
	return started, nil
}

// usable picks a pod that is running for these needs, and has over a quarter of its time left.
func usable(pods []*corev1.Pod, node *corev1.Node, needs Needs) *corev1.Pod {
	why := purposeOf(needs)
	for _, pod := range pods {
		onNode := slices.ContainsFunc(pod.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == node.UID })
		fits := why != toRead && purpose(pod.Labels[PodLabel]) == why && pod.Spec.NodeName == node.Name && onNode
		if fits && pod.Status.Phase == corev1.PodRunning && time.Since(pod.CreationTimestamp.Time) < lifetimes[why]*3/4 {
			return pod
		}
	}
	return nil
}

// leftovers deletes the pods of any process that have had their time, and returns the others.
func (p *Pod) leftovers(ctx context.Context) (left []*corev1.Pod, err error) {
	list, err := p.pods.List(ctx, metav1.ListOptions{LabelSelector: PodLabel})
	if err != nil {
		return nil, explain("list pods", err)
	}
	for i := range list.Items {
		pod := &list.Items[i]
		lifetime, known := lifetimes[purpose(pod.Labels[PodLabel])]
		// A kubelet that is cut off reports no end. The margin allows for our clock.
		overdue := time.Since(pod.CreationTimestamp.Time) > lifetime+time.Hour
		if known && (overdue || ended(pod)) {
			_ = p.delete(pod) // It does no harm meanwhile.
		} else {
			left = append(left, pod)
		}
	}
	return left, nil
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// checkAllowed keeps us from creating a pod that we could not use, or not delete.
func (p *Pod) checkAllowed(ctx context.Context, needs Needs) error {
	use := "exec"
	if purposeOf(needs) == toRelay {
		use = "portforward"
	}
	var group errgroup.Group
	for _, call := range []struct{ verb, subresource string }{{"get", use}, {"create", use}, {"watch", ""}, {"delete", ""}} {
		group.Go(func() error {
			review, err := p.upgrader.Authorization.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace: metav1.NamespaceSystem, Verb: call.verb, Resource: "pods", Subresource: call.subresource,
				}},
			}, metav1.CreateOptions{})
			switch {
			case err != nil:
				return explain("ask what this user may do", err)
			case review.Status.Allowed:
				return nil
			case call.subresource != "":
				return refusedf("this user may not get and create pods/%s in kube-system", use)
			}
			return refusedf("this user may not %s pods in kube-system", call.verb)
		})
	}
	return group.Wait()
}

func (p *Pod) create(ctx context.Context, node *corev1.Node, needs Needs, dryRun ...string) (*corev1.Pod, error) {
	if !kube.NodeReady(node) {
		return nil, refusedf("the Node is not Ready, so no pod would start there")
	}
	image, err := p.imageFor(ctx, node)
	if err != nil {
		return nil, err
	}
	pod, err := p.pods.Create(ctx, podFor(node, needs, image), metav1.CreateOptions{DryRun: dryRun})
	return pod, explain("create a pod", err)
}

// await returns the pod once it runs.
func (p *Pod) await(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	w, err := p.pods.Watch(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, pod.Name).String(), ResourceVersion: pod.ResourceVersion,
	})
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), explain("watch the pod", err))
	}
	defer w.Stop()
	for event := range w.ResultChan() {
		pod, ok := event.Object.(*corev1.Pod)
		if !ok {
			break
		}
		if pod.Status.Phase == corev1.PodRunning {
			return pod, nil
		}
		if why := whyFailed(pod); why != "" {
			return nil, refusedf("the pod cannot start: %s", why)
		}
	}
	return nil, cmp.Or(context.Cause(ctx), errors.New("the watch on the pod ended"))
}

func whyFailed(pod *corev1.Pod) string {
	for _, c := range pod.Status.ContainerStatuses {
		if s := c.State.Waiting; s != nil && s.Reason != "ContainerCreating" && s.Reason != "PodInitializing" {
			return cmp.Or(s.Message, s.Reason)
		}
		if s := c.State.Terminated; s != nil {
			return cmp.Or(s.Message, "the host's /bin/sleep does not run in it")
		}
	}
	if ended(pod) {
		return cmp.Or(pod.Status.Message, "it has ended")
	}
	return ""
}

// delete does not wait for the kubelet, which may have lost its API server. It goes on after the caller has given up.
func (p *Pod) delete(pod *corev1.Pod) (err error) {
	for range deleteAttempts {
		ctx, cancel := context.WithTimeout(kube.Quiet(context.Background()), deleteTimeout)
		err = p.pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
		if cancel(); err == nil || apierrors.IsNotFound(err) {
			p.forget(pod)
			return nil
		}
	}
	return explain("delete the pod "+pod.Name, err)
}

// remember replaces any earlier state of the pod.
func (p *Pod) remember(pod *corev1.Pod) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ours = append(without(p.ours, pod), pod)
}

func (p *Pod) forget(pod *corev1.Pod) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ours = without(p.ours, pod)
}

func without(pods []*corev1.Pod, pod *corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(pods, func(other *corev1.Pod) bool { return other.Name == pod.Name })
}

// explain names a call that failed, and tells a refusal by RBAC or admission from what may pass.
func explain(call string, err error) error {
	if err == nil {
		return nil
	}
	var status apierrors.APIStatus
	refused := errors.As(err, &status) && status.Status().Code < http.StatusInternalServerError && !apierrors.IsTooManyRequests(err)
	if err = fmt.Errorf("could not %s in kube-system: %w", call, err); refused {
		return Refused(err)
	}
	return err
}
