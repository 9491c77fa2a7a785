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

	"github.com/offramp/offramp"
	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/membership"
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
	remover *offramp.Remover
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
		return &w.remover.Remover, nil
	}
	w.disconnect()
	if err := w.connect(ctx); err != nil {
		w.disconnect()
		return nil, err
	}
	return &w.remover.Remover, nil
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

	config, err := kubeconfig(ctx, secrets, w.Name)
	if err != nil {
		return err
	}
	// No HostRoot: this host's certificates, and its etcd, would be the management cluster's.
	options := offramp.Options{Adapter: w.Adapter, PortForward: true}
	// A cluster whose datastore is not etcd has no such Secret.
	if options.Etcd.TLS, err = EtcdTLS(ctx, secrets, w.Name); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if w.remover, err = offramp.Open(ctx, config, options); err != nil {
		return err
	}
	w.remover.Store, w.remover.Policy = w.Store, w.Policy
	w.remover.Drainer = nil // Cluster API drains.
	// A cluster of an unknown distro then fails to connect, rather than fail in every step.
	if err := distro.Identify(ctx, &w.remover.Remover); err != nil {
		return fmt.Errorf("detect the distro: %w", err)
	}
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
	if w.remover != nil {
		_ = w.remover.Close()
	}
	w.remover = nil
}
