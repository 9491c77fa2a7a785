// Package bridge lets a controller use offramp through its own controller-runtime clients.
// It is apart from package capi so that other programs need not build controller-runtime.
package bridge

import (
	"context"
	"fmt"
	"reflect"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// Clients are a controller's own.
type Clients struct {
	// Client writes each cluster's record in the management cluster.
	Client client.Client
	// Reader reads that record, and Secrets. It must not be a cache: use the manager's GetAPIReader.
	Reader client.Reader
	// Cache, if set, supplies the connections to workload clusters. Otherwise each is
	// made from the Secret CLUSTER-kubeconfig.
	Cache ClusterCache
}

// ClusterCache is the part of Cluster API's clustercache.ClusterCache that [Clients] needs.
type ClusterCache interface {
	GetUncachedClient(context.Context, client.ObjectKey) (client.Client, error)
	GetRESTConfig(context.Context, client.ObjectKey) (*rest.Config, error)
}

// Workload returns the connection to a Cluster, with its record in a [capi.MovableStore]. It
// connects on first use. Set its other fields before that, and close it when done.
func (c Clients) Workload(cluster *clusterv1.Cluster) (*capi.Workload, error) {
	switch {
	case isNil(c.Client):
		return nil, invalid("Clients.Client is nil")
	case isNil(c.Reader):
		return nil, invalid("Clients.Reader is nil")
	case c.Cache != nil && isNil(c.Cache):
		return nil, invalid("Clients.Cache is a nil pointer")
	case cluster == nil:
		return nil, invalid("the Cluster is nil")
	}
	if err := knows(c.Client, "Clients.Client", &corev1.ConfigMap{}, &coordinationv1.Lease{}); err != nil {
		return nil, err
	}
	key := client.ObjectKeyFromObject(cluster)
	configMaps := namespaced[corev1.ConfigMap, *corev1.ConfigMap]{c, key.Namespace}
	leases := namespaced[coordinationv1.Lease, *coordinationv1.Lease]{c, key.Namespace}
	w := &capi.Workload{
		Name: key.Name, Adapter: capi.AdapterFor(cluster), Store: capi.MovableStore(configMaps, leases, cluster),
		Secrets: func(ctx context.Context, name string) (*corev1.Secret, error) {
			return get[corev1.Secret](ctx, c.Reader, client.ObjectKey{Namespace: key.Namespace, Name: name})
		},
	}
	if c.Cache != nil {
		w.API = func(ctx context.Context) (membership.Cluster, *rest.Config, error) { return c.connect(ctx, key) }
	}
	return w, nil
}

func (c Clients) connect(ctx context.Context, key client.ObjectKey) (membership.Cluster, *rest.Config, error) {
	remote, err := c.Cache.GetUncachedClient(ctx, key)
	if err != nil {
		return nil, nil, err
	}
	config, err := c.Cache.GetRESTConfig(ctx, key)
	if err != nil {
		return nil, nil, err
	}
	api, err := Cluster(remote, config)
	return api, config, err
}

// Cluster returns a workload cluster's API over the caller's client, which must not read from a
// cache, and was made from the config. It cannot redial, so behind a balancer a call may use up
// its timeout just after a removal.
func Cluster(remote client.Client, config *rest.Config) (membership.Cluster, error) {
	if isNil(remote) || config == nil {
		return nil, invalid("the workload cluster's client or rest.Config is nil")
	}
	if err := knows(remote, "the workload cluster's client", &corev1.Node{}, &discoveryv1.EndpointSlice{}); err != nil {
		return nil, err
	}
	return api{remote, config.Host}, nil
}

func invalid(problem string) error { return fmt.Errorf("%w: %s", plan.ErrInvalid, problem) }

// isNil also sees a nil pointer inside an interface.
func isNil[T comparable](value T) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

func knows(c client.Client, name string, objects ...runtime.Object) error {
	for _, object := range objects {
		if _, _, err := c.Scheme().ObjectKinds(object); err != nil {
			return invalid(fmt.Sprintf("the scheme of %s lacks %T; add client-go's types to it", name, object))
		}
	}
	return nil
}

// pointerTo is a pointer to a Kubernetes object of type T.
type pointerTo[T any] interface {
	*T
	client.Object
}

func get[T any, P pointerTo[T]](ctx context.Context, reader client.Reader, key client.ObjectKey) (P, error) {
	object := P(new(T))
	if err := timed(ctx, func(ctx context.Context) error { return reader.Get(ctx, key, object) }); err != nil {
		return nil, err
	}
	return object, nil
}

// namespaced gives one kind in one namespace the methods of a client-go client.
type namespaced[T any, P pointerTo[T]] struct {
	clients   Clients
	namespace string
}

func (n namespaced[T, P]) Get(ctx context.Context, name string, _ metav1.GetOptions) (P, error) {
	return get[T, P](ctx, n.clients.Reader, client.ObjectKey{Namespace: n.namespace, Name: name})
}

func (n namespaced[T, P]) Create(ctx context.Context, object P, _ metav1.CreateOptions) (P, error) {
	object.SetNamespace(n.namespace)
	return object, timed(ctx, func(ctx context.Context) error { return n.clients.Client.Create(ctx, object) })
}

func (n namespaced[T, P]) Update(ctx context.Context, object P, _ metav1.UpdateOptions) (P, error) {
	return object, timed(ctx, func(ctx context.Context) error { return n.clients.Client.Update(ctx, object) })
}
