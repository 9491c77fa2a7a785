package kubetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"

	"github.com/offramp/offramp/internal/kube"
)

// ReadyAfter is a pod annotation: how long, as a Go duration, the fake kubelet
// takes to start the pod.
const ReadyAfter = "kubetest.offramp.io/ready-after"

// Kubelet stands in for the scheduler and for the kubelet of every Node. It
// binds a pod to the first Node by name that its nodeSelector and the cordon
// allow, makes Pending pods Running and Ready, and confirms terminations at
// once. It never changes a Node.
type Kubelet struct {
	client  kubernetes.Interface
	queue   workqueue.TypedDelayingInterface[types.UID]
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	pods     map[types.UID]*corev1.Pod
	starting map[types.UID]time.Time
	cut      map[string]bool
}

// StartKubelet starts a Kubelet, which runs until Stop.
func StartKubelet(client kubernetes.Interface) *Kubelet {
	ctx, cancel := context.WithCancel(context.Background())
	k := &Kubelet{
		client: client, cancel: cancel,
		queue:    workqueue.NewTypedDelayingQueue[types.UID](),
		pods:     map[types.UID]*corev1.Pod{},
		starting: map[types.UID]time.Time{},
		cut:      map[string]bool{},
	}
	const workers = 32
	k.running.Add(workers + 1)
	go func() {
		defer k.running.Done()
		kube.NewSource[*corev1.Pod](client.CoreV1().Pods(""), metav1.ListOptions{}).Follow(ctx, "", k.observe)
	}()
	for range workers {
		go func() {
			defer k.running.Done()
			for uid, stop := k.queue.Get(); !stop; uid, stop = k.queue.Get() {
				if err := k.sync(ctx, uid); err != nil && !apierrors.IsNotFound(err) {
					k.queue.AddAfter(uid, 100*time.Millisecond)
				}
				k.queue.Done(uid)
			}
		}()
	}
	return k
}

// Stop ends the Kubelet and waits for it.
func (k *Kubelet) Stop() {
	k.cancel()
	k.queue.ShutDown()
	k.running.Wait()
}

// Cut stops serving a Node's pods, as when its kubelet loses the API server.
func (k *Kubelet) Cut(node string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.cut[node] = true
}

// Restore undoes Cut.
func (k *Kubelet) Restore(node string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.cut, node)
	for uid := range k.pods {
		k.queue.Add(uid)
	}
}

func (k *Kubelet) observe(change kube.Change[*corev1.Pod]) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if change.Reset {
		clear(k.pods)
	}
	for _, pod := range change.Updated {
		k.pods[pod.UID] = pod
		if delay, err := time.ParseDuration(pod.Annotations[ReadyAfter]); err == nil && k.starting[pod.UID].IsZero() {
			k.starting[pod.UID] = time.Now().Add(delay)
		}
		k.queue.Add(pod.UID)
	}
	for _, pod := range change.Deleted {
		delete(k.pods, pod.UID)
		delete(k.starting, pod.UID)
	}
}

func (k *Kubelet) sync(ctx context.Context, uid types.UID) error {
	k.mu.Lock()
	pod, delay := k.pods[uid], time.Until(k.starting[uid])
	served := pod != nil && !k.cut[pod.Spec.NodeName]
	k.mu.Unlock()
	if !served {
		return nil
	}
	pods := k.client.CoreV1().Pods(pod.Namespace)
	switch {
	case pod.DeletionTimestamp != nil:
		if grace := pod.DeletionGracePeriodSeconds; grace != nil && *grace == 0 {
			return nil
		}
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64), Preconditions: &metav1.Preconditions{UID: &uid},
		})
	case pod.Spec.NodeName == "":
		return k.schedule(ctx, pod)
	case pod.Status.Phase != corev1.PodPending:
		return nil
	case delay > 0:
		k.queue.AddAfter(uid, delay)
		return nil
	}
	pod = pod.DeepCopy()
	pod.Status.Phase = corev1.PodRunning
	pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue})
	_, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func (k *Kubelet) schedule(ctx context.Context, pod *corev1.Pod) error {
	nodes, err := k.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: labels.Set(pod.Spec.NodeSelector).String()})
	if err != nil {
		return err
	}
	tolerant := slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return t.Effect != corev1.TaintEffectNoExecute && (t.Key == "" || t.Key == corev1.TaintNodeUnschedulable)
	})
	for _, node := range nodes.Items {
		if tolerant || !node.Spec.Unschedulable {
			return k.client.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
				ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
				Target:     corev1.ObjectReference{Kind: "Node", Name: node.Name},
			}, metav1.CreateOptions{})
		}
	}
	return errors.New("no Node fits")
}

// AddNode registers a Ready Node with its hostname label and any others.
func AddNode(ctx context.Context, client kubernetes.Interface, name string, nodeLabels map[string]string) (*corev1.Node, error) {
	node, err := client.CoreV1().Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Merge(nodeLabels, labels.Set{corev1.LabelHostname: name})},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()},
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("adding Node %s: %w", name, err)
	}
	return node, nil
}
