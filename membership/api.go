package membership

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/offramp/offramp/internal/kube"
)

// API is a [Cluster] over client-go. It is safe for concurrent use.
type API struct {
	client kubernetes.Interface
	config *rest.Config
	server string
	// dialer is nil when the connections are the caller's.
	dialer *connrotation.Dialer
	// logIn waits for the kubeconfig's credential plugin, if it has one.
	logIn func(context.Context) error

	mu         sync.Mutex
	generation generation
	// roundTrip is the quickest answer so far, and lastWrite is how long the latest write took.
	roundTrip, lastWrite time.Duration
	// waryUntil is how long a balancer may go on sending connections to a dead API server.
	waryUntil time.Time
}

// Connect returns an API with connections of its own, so that it can redial, and
// without client-go's default rate limit. It makes no call. Close it when done.
func Connect(config *rest.Config) (*API, error) {
	if err := kube.Check(config); err != nil {
		return nil, err
	}
	if config.Transport != nil {
		return nil, errors.New("a rest.Config with a Transport cannot be redialled; use WrapClient")
	}
	own := *config
	dial := own.Dial
	if dial == nil {
		dial = (&net.Dialer{KeepAlive: 30 * time.Second}).DialContext
	}
	dialer := connrotation.NewDialer(dial)
	own.Dial = dialer.DialContext
	// Without these, client-go keeps each transport in a global cache, and starts a
	// goroutine that reloads the certificate files, both for ever.
	if own.Proxy == nil {
		own.Proxy = http.ProxyFromEnvironment
	}
	if err := rest.LoadTLSFiles(&own); err != nil {
		return nil, fmt.Errorf("reading the kubeconfig's certificates: %w", err)
	}
	own.CertFile, own.KeyFile, own.CAFile = "", "", ""

	client, err := kube.Client(&own)
	if err != nil {
		return nil, err
	}
	logIn, err := kube.LogIn(&own)
	if err != nil {
		return nil, err
	}
	return &API{client: client, config: &own, server: own.Host, dialer: dialer, logIn: logIn, generation: newGeneration()}, nil
}

// WrapClient returns an API over the caller's client, which is connected to the given
// URL. It cannot redial, so prefer [Connect] where a balancer is in between.
func WrapClient(client kubernetes.Interface, server string) *API {
	return &API{client: client, server: server, generation: newGeneration()}
}

// Client returns the underlying client.
func (a *API) Client() kubernetes.Interface { return a.client }

// Config returns a configuration whose clients are redialled and closed with this
// API, as a drain's should be. It is nil after [WrapClient].
func (a *API) Config() *rest.Config { return a.config }

// Store returns the record's default place, a Lease in this cluster's kube-system.
func (a *API) Store() Store { return NewLeaseStore(apiLeases{a}, kube.RecordName) }

// Close closes the connections that [Connect] opened.
func (a *API) Close() error {
	if a.dialer != nil {
		a.dialer.CloseAll()
	}
	return nil
}

// Server implements [Cluster].
func (a *API) Server() string { return a.server }

// Await implements [Cluster].
func (a *API) Await(ctx context.Context, node *corev1.Node, limit time.Duration) {
	ctx, cancel := context.WithTimeout(kube.Quiet(ctx), limit)
	defer cancel()
	if node != nil {
		options := byName(node.Name)
		options.ResourceVersion = node.ResourceVersion
		// A watch only wakes us sooner, so one that fails leaves the timer.
		if w, err := a.client.CoreV1().Nodes().Watch(ctx, options); err == nil {
			defer w.Stop()
			if event := <-w.ResultChan(); event.Type == watch.Modified || event.Type == watch.Deleted {
				return
			}
		}
	}
	<-ctx.Done()
}

func byName(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}
}

// Nodes implements [Cluster]. It makes one call however many Nodes there are.
func (a *API) Nodes(ctx context.Context, options metav1.ListOptions) ([]corev1.Node, error) {
	kind := smallRead
	if options.LabelSelector == "" && options.FieldSelector == "" {
		kind = largeRead
	}
	list, err := send(ctx, a, kind, func(ctx context.Context) (*corev1.NodeList, error) {
		return a.client.CoreV1().Nodes().List(ctx, options)
	})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// Pods implements [Cluster].
func (a *API) Pods(ctx context.Context, namespace, labelSelector string) ([]corev1.Pod, error) {
	list, err := send(ctx, a, smallRead, func(ctx context.Context) (*corev1.PodList, error) {
		return a.client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: labelSelector})
	})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// ConfigMap implements [Cluster].
func (a *API) ConfigMap(ctx context.Context, name types.NamespacedName) (*corev1.ConfigMap, error) {
	return send(ctx, a, smallRead, func(ctx context.Context) (*corev1.ConfigMap, error) {
		return a.client.CoreV1().ConfigMaps(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	})
}

// EndpointSlice implements [Cluster].
func (a *API) EndpointSlice(ctx context.Context, name types.NamespacedName) (*discoveryv1.EndpointSlice, error) {
	return send(ctx, a, smallRead, func(ctx context.Context) (*discoveryv1.EndpointSlice, error) {
		return a.client.DiscoveryV1().EndpointSlices(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	})
}

// UpdateConfigMap implements [Cluster].
func (a *API) UpdateConfigMap(ctx context.Context, config *corev1.ConfigMap) error {
	_, err := send(ctx, a, write, func(ctx context.Context) (*corev1.ConfigMap, error) {
		return a.client.CoreV1().ConfigMaps(config.Namespace).Update(ctx, config, metav1.UpdateOptions{})
	})
	return err
}

// PatchNode implements [Cluster].
func (a *API) PatchNode(ctx context.Context, name string, kind types.PatchType, patch []byte) error {
	_, err := send(ctx, a, write, func(ctx context.Context) (*corev1.Node, error) {
		return a.client.CoreV1().Nodes().Patch(ctx, name, kind, patch, metav1.PatchOptions{})
	})
	return err
}

// DeleteNode implements [Cluster].
func (a *API) DeleteNode(ctx context.Context, name string, uid types.UID) error {
	_, err := send(ctx, a, write, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, a.client.CoreV1().Nodes().Delete(ctx, name, *metav1.NewPreconditionDeleteOptions(string(uid)))
	})
	return err
}

// Leases lists those in kube-system.
func (a *API) Leases(ctx context.Context) ([]coordinationv1.Lease, error) {
	list, err := send(ctx, a, smallRead, func(ctx context.Context) (*coordinationv1.LeaseList, error) {
		return a.client.CoordinationV1().Leases(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// UpdateLease replaces one in kube-system, only if it still has that resource version.
func (a *API) UpdateLease(ctx context.Context, lease *coordinationv1.Lease) error {
	_, err := apiLeases{a}.Update(ctx, lease, metav1.UpdateOptions{})
	return err
}

// apiLeases gives the record's calls the same deadlines and redials.
type apiLeases struct{ api *API }

func (l apiLeases) leases() Leases { return l.api.client.CoordinationV1().Leases(kube.RecordNamespace) }

func (l apiLeases) Get(ctx context.Context, name string, o metav1.GetOptions) (*coordinationv1.Lease, error) {
	return send(ctx, l.api, smallRead, func(ctx context.Context) (*coordinationv1.Lease, error) { return l.leases().Get(ctx, name, o) })
}

func (l apiLeases) Create(ctx context.Context, lease *coordinationv1.Lease, o metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return send(ctx, l.api, write, func(ctx context.Context) (*coordinationv1.Lease, error) { return l.leases().Create(ctx, lease, o) })
}

func (l apiLeases) Update(ctx context.Context, lease *coordinationv1.Lease, o metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	return send(ctx, l.api, write, func(ctx context.Context) (*coordinationv1.Lease, error) { return l.leases().Update(ctx, lease, o) })
}
