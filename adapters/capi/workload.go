package capi

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// recheckSecrets is how often a Workload looks for rotated credentials.
const recheckSecrets = time.Minute

// Workload is a connection from a management cluster to one workload cluster: to its
// API with its kubeconfig Secret, and to its etcd through port-forwards. Keep one for
// each Cluster, and close it when that goes. Do not copy it, or change it once in use.
type Workload struct {
	// Name is the Cluster's.
	Name string
	// Secrets is required unless both API and Etcd are set.
	Secrets Secrets
	// Store keeps the record; see [MovableStore].
	Store membership.Store
	// Adapter is detected by default; see also [AdapterFor].
	Adapter membership.Adapter
	Policy  plan.Policy

	// API supplies the caller's own connection, in place of one from the Secret CLUSTER-kubeconfig.
	// It is called for each step. Port-forwards use the config, and are opened again when it is another.
	API func(context.Context) (membership.Cluster, *rest.Config, error)
	// Etcd is the caller's own way to etcd, in place of the Secret CLUSTER-etcd.
	Etcd etcd.Config
	// NodesOnly lets a k3s or RKE2 cluster that has no such Secret be worked on through its
	// Nodes, as [membership.Remover.NodesOnly] does. Without it, that cluster is Blocked.
	NodesOnly bool

	mu      sync.Mutex
	remover *offramp.Remover
	// config is the one that API gave for this connection.
	config *rest.Config
	// versions are those of the Secrets that the connection was made from, as of checked.
	versions map[string]string
	checked  time.Time
}

// Remover connects on first use, and again within a minute of a change to a Secret.
func (w *Workload) Remover(ctx context.Context) (*membership.Remover, error) {
	if err := w.check(); err != nil {
		return nil, err
	}
	api, config, err := w.callersAPI(ctx)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.remover == nil || config != w.config || w.rotated(ctx) {
		w.disconnect()
		if err := w.connect(ctx, api, config); err != nil {
			w.disconnect()
			return nil, err
		}
	}
	if api == nil {
		return &w.remover.Remover, nil
	}
	remover := w.remover.Remover
	remover.Cluster = api
	return &remover, nil
}

// Close drops the connection. A later call of Remover makes a new one.
func (w *Workload) Close() {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.disconnect()
}

func (w *Workload) ownsEtcd() bool { return !reflect.ValueOf(w.Etcd).IsZero() }

func (w *Workload) check() error {
	switch {
	case w == nil:
		return misconfigured("the Workload", "is nil")
	case w.Name == "":
		return misconfigured("Workload.Name", "is empty")
	case w.Secrets == nil && (w.API == nil || !w.ownsEtcd()):
		return misconfigured("Workload.Secrets", "is nil")
	case w.Store == nil:
		return misconfigured("Workload.Store", "is nil")
	case w.Policy.Validate() != nil:
		return misconfigured("Workload.Policy", "has a negative count or duration")
	}
	return nil
}

func (w *Workload) callersAPI(ctx context.Context) (membership.Cluster, *rest.Config, error) {
	if w.API == nil {
		return nil, nil, nil
	}
	api, config, err := w.API(ctx)
	if err == nil && (api == nil || config == nil) {
		err = misconfigured("Workload.API", "returned a nil cluster or config")
	}
	return api, config, err
}

func (w *Workload) connect(ctx context.Context, api membership.Cluster, config *rest.Config) (err error) {
	w.config, w.versions, w.checked = config, map[string]string{}, time.Now()
	if api == nil {
		if config, err = kubeconfig(ctx, w.secret, w.Name); err != nil {
			return w.secretError(err, "-kubeconfig", plan.APIUnavailable)
		}
	}
	// No HostRoot: this host's certificates, and its etcd, would be the management cluster's.
	options := offramp.Options{Adapter: w.Adapter, Etcd: w.Etcd}
	var noSecret error
	if !w.ownsEtcd() {
		if options.Etcd.TLS, noSecret = EtcdTLS(ctx, w.secret, w.Name); noSecret != nil && !apierrors.IsNotFound(noSecret) {
			return w.secretError(noSecret, "-etcd", plan.NeedsEtcdAccess)
		}
	}
	if w.remover, err = offramp.Open(ctx, config, options); err != nil {
		if ctx.Err() == nil && (api != nil || w.ownsEtcd()) {
			return misconfigured("Workload.API or Workload.Etcd", "cannot be used: "+err.Error())
		}
		return err
	}
	w.remover.Store, w.remover.Policy = w.Store, w.Policy
	w.remover.Drainer = nil // Cluster API drains.
	if api != nil {
		w.remover.Cluster = api
	}
	if noSecret != nil {
		return w.doWithoutEtcd(ctx, noSecret)
	}
	return nil
}

// doWithoutEtcd finds out whether that is possible. A cluster whose datastore is not its own etcd has no Secret for it.
func (w *Workload) doWithoutEtcd(ctx context.Context, noSecret error) error {
	state, _, err := w.remover.Glance(ctx, kube.RequestTimeout)
	switch {
	case err == nil && !state.HostsKnown:
		return errors.New(state.HostsProblem)
	case !errors.Is(err, membership.ErrNoEtcd):
		return err
	}
	adapter := w.Adapter
	if adapter == nil {
		adapter, _ = w.remover.Detect(membership.Objects{}) // It has just been detected.
	}
	annotates, remedy := adapter.Traits().RemovalByRequest, "create that Secret, with etcd's CA"
	if w.remover.NodesOnly = w.NodesOnly && annotates; w.remover.NodesOnly {
		return nil
	}
	if annotates {
		remedy += ", or choose to work from the Nodes alone"
	}
	return unserved{plan.Finding{
		Reason: plan.NeedsEtcdAccess, Object: plan.Object{Kind: "Secret", Name: w.Name + "-etcd"},
		Message: "the cluster runs etcd, which cannot be reached: " + noSecret.Error(), Remedy: remedy,
	}}
}

// unread is a Secret that may well be read a little later.
type unread struct{ error }

func (u unread) Unwrap() error { return u.error }

func (w *Workload) secret(ctx context.Context, name string) (*corev1.Secret, error) {
	secret, err := w.Secrets(ctx, name)
	if err == nil && secret == nil {
		err = misconfigured("Workload.Secrets", "returned neither a Secret nor an error")
	}
	w.versions[name] = secretVersion(secret, err)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, unread{err}
	}
	return secret, err
}

// secretError tells a Secret that needs a person, since it is forbidden or of no use, from one that may yet come.
func (w *Workload) secretError(err error, suffix string, reason plan.Reason) error {
	if errors.As(err, &unread{}) {
		return err
	}
	return unserved{plan.Finding{
		Reason: reason, Object: plan.Object{Kind: "Secret", Name: w.Name + suffix},
		Message: fmt.Sprintf("cannot connect to the cluster: %s", err), Remedy: "correct that Secret, or allow offramp to get it",
	}}
}

// rotated reports whether a Secret has changed. One that cannot be read has not.
func (w *Workload) rotated(ctx context.Context) bool {
	if time.Since(w.checked) < recheckSecrets {
		return false
	}
	w.checked = time.Now()
	for name, old := range w.versions {
		if now := secretVersion(w.Secrets(ctx, name)); now != "" && now != old {
			return true
		}
	}
	return false
}

func secretVersion(secret *corev1.Secret, err error) string {
	if err != nil || secret == nil {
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
