package bridge

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/offramp/offramp/internal/kube"
)

// api is a [membership.Cluster] over a controller-runtime client.
type api struct {
	client client.Client
	server string
}

// timed bounds a call, since an API server that has lost its member never answers.
func timed(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	return call(ctx)
}

func (a api) list(ctx context.Context, into client.ObjectList, namespace, labelSelector string) error {
	selector, err := labels.Parse(labelSelector)
	if err != nil {
		return err
	}
	return timed(ctx, func(ctx context.Context) error {
		return a.client.List(ctx, into, &client.ListOptions{Namespace: namespace, LabelSelector: selector})
	})
}

// Nodes gets a Node that is selected by name, which a fake client cannot list.
func (a api) Nodes(ctx context.Context, options metav1.ListOptions) ([]corev1.Node, error) {
	selector, err := fields.ParseSelector(options.FieldSelector)
	if err != nil {
		return nil, err
	}
	if name, named := selector.RequiresExactMatch(metav1.ObjectNameField); named {
		node, err := get[corev1.Node](ctx, a.client, client.ObjectKey{Name: name})
		if err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		return []corev1.Node{*node}, nil
	}
	var nodes corev1.NodeList
	err = a.list(ctx, &nodes, "", options.LabelSelector)
	return nodes.Items, err
}

func (a api) Pods(ctx context.Context, namespace, labelSelector string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := a.list(ctx, &pods, namespace, labelSelector)
	return pods.Items, err
}

func (a api) ConfigMap(ctx context.Context, name types.NamespacedName) (*corev1.ConfigMap, error) {
	return get[corev1.ConfigMap](ctx, a.client, name)
}

func (a api) EndpointSlice(ctx context.Context, name types.NamespacedName) (*discoveryv1.EndpointSlice, error) {
	return get[discoveryv1.EndpointSlice](ctx, a.client, name)
}

func (a api) UpdateConfigMap(ctx context.Context, config *corev1.ConfigMap) error {
	return timed(ctx, func(ctx context.Context) error { return a.client.Update(ctx, config) })
}

func (a api) PatchNode(ctx context.Context, name string, kind types.PatchType, patch []byte) error {
	return timed(ctx, func(ctx context.Context) error { return a.client.Patch(ctx, node(name), client.RawPatch(kind, patch)) })
}

func (a api) DeleteNode(ctx context.Context, name string, uid types.UID) error {
	return timed(ctx, func(ctx context.Context) error {
		return a.client.Delete(ctx, node(name), client.Preconditions{UID: &uid})
	})
}

func node(name string) *corev1.Node { return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}} }

func (a api) Server() string { return a.server }

func (api) Redial() {}

// Await has no watch to wake it, which only a blocking call would gain from.
func (api) Await(ctx context.Context, _ *corev1.Node, limit time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(limit):
	}
}
