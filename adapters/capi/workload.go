package capi

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/adapters/k3s"
	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/adapters/rke2"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/etcd/portforward"
	"github.com/offramp/offramp/plan"
)

// recheckSecrets is how often a Workload looks for rotated credentials.
const recheckSecrets = time.Minute

// Workload is a connection from a management cluster to one workload cluster: to its
// API with its kubeconfig Secret, and to its etcd through port-forwards. Keep one for
// each Cluster, and close it when that goes. Do not copy it, or change it once in use.
type Workload struct {
	// Name is the Cluster's.
	Name    string
	Secrets Secrets
	// Store keeps the record; see [RecordStore].
	Store membership.Store
	// Adapter is detected from the Nodes by default.
	Adapter membership.Adapter
	Policy  plan.Policy

	mu      sync.Mutex
	remover *membership.Remover
	api     *membership.API
	etcd    *etcd.Client
	// versions are those of the Secrets that the connection was made from, as of checked.
	versions map[string]string
	checked  time.Time
}

// RecordStore keeps a cluster's record in the management cluster, where it can be
// written whatever becomes of the workload's etcd. The Lease is CLUSTER-offramp, and
// is deleted with the Cluster. leases must be those of the Cluster's namespace.
func RecordStore(leases membership.Leases, cluster metav1.Object) membership.Store {
	return membership.NewLeaseStore(leases, cluster.GetName()+"-offramp", metav1.OwnerReference{
		APIVersion: clusterv1.GroupVersion.String(), Kind: "Cluster", Name: cluster.GetName(), UID: cluster.GetUID(),
	})
}

// Remover connects on first use, and again within a minute of a change to a Secret.
func (w *Workload) Remover(ctx context.Context) (*membership.Remover, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.remover != nil && !w.rotated(ctx) {
		return w.remover, nil
	}
	w.disconnect()
	if err := w.connect(ctx); err != nil {
		w.disconnect()
		return nil, err
	}
	return w.remover, nil
}

// Close drops the connection. A later call of Remover makes a new one.
func (w *Workload) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.disconnect()
}

func (w *Workload) connect(ctx context.Context) error {
	if w.Name == "" || w.Secrets == nil || w.Store == nil {
		return errors.New("a Workload needs a Name, Secrets and a Store")
	}
	w.versions, w.checked = map[string]string{}, time.Now()
	secrets := func(ctx context.Context, name string) (*corev1.Secret, error) {
		secret, err := w.Secrets(ctx, name)
		w.versions[name] = version(secret, err)
		return secret, err
	}

	config, err := Kubeconfig(ctx, secrets, w.Name)
	if err != nil {
		return err
	}
	if w.api, err = membership.Connect(config); err != nil {
		return err
	}
	remover := &membership.Remover{Adapter: w.Adapter, Cluster: w.api, Store: w.Store, Policy: w.Policy}
	if remover.Adapter == nil {
		nodes, err := membership.ControlPlaneNodes(ctx, w.api)
		if err != nil {
			return fmt.Errorf("detect the distro: %w", err)
		}
		if remover.Adapter, err = membership.Detect(nodes, k3s.New(), rke2.New(), kubeadm.New()); err != nil {
			return err
		}
	}

	tlsConfig, err := EtcdTLS(ctx, secrets, w.Name)
	if apierrors.IsNotFound(err) { // As with a datastore that is not etcd.
		w.remover = remover
		return nil
	}
	if err != nil {
		return err
	}
	// Not the API's own config: an open tunnel needs no datastore, so a redial would only lose it.
	tunnel, err := portforward.New(config, portforward.For(remover.Adapter.Name()))
	if err != nil {
		return err
	}
	if w.etcd, err = etcd.New(etcd.Config{Tunnel: tunnel, TLS: tlsConfig}); err != nil {
		return err
	}
	remover.Etcd = w.etcd
	w.remover = remover
	return nil
}

// rotated reports whether a Secret has changed. One that cannot be read has not.
func (w *Workload) rotated(ctx context.Context) bool {
	if time.Since(w.checked) < recheckSecrets {
		return false
	}
	w.checked = time.Now()
	for name, old := range w.versions {
		if now := version(w.Secrets(ctx, name)); now != "" && now != old {
			return true
		}
	}
	return false
}

func version(secret *corev1.Secret, err error) string {
	if err != nil {
		return ""
	}
	return string(secret.UID) + "/" + secret.ResourceVersion
}

func (w *Workload) disconnect() {
	if w.etcd != nil {
		_ = w.etcd.Close()
	}
	if w.api != nil {
		_ = w.api.Close()
	}
	w.remover, w.api, w.etcd = nil, nil, nil
}
