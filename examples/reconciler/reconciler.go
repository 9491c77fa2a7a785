package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/offramp/offramp/adapters/bridge"
	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/plan"
)

const (
	hook = capi.OfframpHook
	// serversIndex finds a Cluster's control-plane Machines in the cache.
	serversIndex = "offramp.io/server-of"
	// retryFailed is when a Machine is stepped again after an error.
	retryFailed = 10 * time.Second
)

// reconciler works on one Cluster at a time for each worker. A cluster that does not
// answer therefore occupies one worker, and delays no other.
type reconciler struct {
	client client.Client
	reader client.Reader // Bypasses the cache.
	events record.EventRecorder

	selector               labels.Selector
	policy                 plan.Policy
	sweepPeriod, patience  time.Duration
	releaseLast, nodesOnly bool

	mu        sync.Mutex
	workloads map[ctrl.Request]*workload
}

// workload is what is kept between passes. Losing it costs a reconnection.
type workload struct {
	*capi.Workload
	uid       types.UID
	deleting  int
	nextSweep time.Time
	lastSweep plan.Reason
	// failures has the error that was last reported for the Cluster and for each Machine.
	failures map[types.UID]string
}

func (r *reconciler) setup(ctx context.Context, manager ctrl.Manager, workers int) error {
	r.client, r.reader = manager.GetClient(), manager.GetAPIReader()
	r.events = manager.GetEventRecorderFor("offramp")

	serverOf := func(o client.Object) []string {
		if !capi.IsServer(o) && !hook.Holds(o) {
			return nil
		}
		return []string{o.(*clusterv1.Machine).Spec.ClusterName}
	}
	if err := manager.GetFieldIndexer().IndexField(ctx, &clusterv1.Machine{}, serversIndex, serverOf); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(manager).Named("offramp").
		For(&clusterv1.Cluster{}).
		Watches(&clusterv1.Machine{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) (requests []ctrl.Request) {
			for _, name := range serverOf(o) {
				requests = append(requests, ctrl.Request{NamespacedName: types.NamespacedName{Namespace: o.GetNamespace(), Name: name}})
			}
			return requests
		})).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			// The default backs off for up to 16 minutes, and shares one budget between all clusters.
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](10*time.Millisecond, 10*time.Second),
		}).
		Complete(r)
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	c, err := r.read(ctx, req)
	switch {
	case apierrors.IsNotFound(err), err == nil && (c.Paused() || len(c.Machines) == 0):
		r.forget(req)
		return ctrl.Result{}, nil
	case err != nil:
		return ctrl.Result{}, err
	case c.Teardown() || !r.selector.Matches(labels.Set(c.Object.Labels)):
		r.forget(req)
		return ctrl.Result{}, r.editAll(ctx, c, hook.Release)
	}

	w, err := r.workload(req, c.Object)
	if err != nil {
		return ctrl.Result{}, err
	}
	gate := capi.Gate{Hook: hook, Remover: w.Remover, Patience: r.patience, ReleaseLast: r.releaseLast}
	deleting := c.Deleting()
	sweepDue := len(deleting) < w.deleting || !time.Now().Before(w.nextSweep) // Also when a Machine has gone.
	w.deleting = len(deleting)

	var errs []error
	if gate.Adopts(ctx, c) {
		errs = append(errs, r.editAll(ctx, c, hook.Add))
	}
	retry, stuck := r.sweepPeriod, 0
	for _, machine := range deleting {
		result, err := gate.Step(ctx, c, machine)
		if r.reportFailure(ctx, w, machine, "StepFailed", err); err != nil {
			retry, stuck = min(retry, retryFailed), stuck+1
			continue
		}
		if result.Release {
			errs = append(errs, r.release(ctx, machine, result.Plan))
		}
		errs = append(errs, r.report(ctx, machine, result.Plan, sweepDue))
		if result.Verdict == plan.Blocked {
			stuck++
		}
		retry = min(retry, cmp.Or(result.RetryAfter, retry))
	}
	blocked.WithLabelValues(req.Namespace, req.Name).Set(float64(stuck))

	if sweepDue {
		p, err := gate.Sweep(ctx, c)
		if r.reportFailure(ctx, w, c.Object, "SweepFailed", err); err == nil {
			r.reportSweep(ctx, c.Object, w, p)
		}
		w.nextSweep = time.Now().Add(min(r.sweepPeriod, cmp.Or(p.RetryAfter, r.sweepPeriod)))
	}
	// Only a failed write to the management cluster is an error of the pass.
	if err := errors.Join(errs...); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: max(min(retry, time.Until(w.nextSweep)), time.Millisecond)}, nil
}

// read returns a NotFound error only if the Cluster itself is missing.
func (r *reconciler) read(ctx context.Context, req ctrl.Request) (capi.Cluster, error) {
	c := capi.Cluster{Object: &clusterv1.Cluster{}}
	if err := r.client.Get(ctx, req.NamespacedName, c.Object); err != nil {
		return c, err
	}
	var machines clusterv1.MachineList
	if err := r.client.List(ctx, &machines, client.InNamespace(req.Namespace), client.MatchingFields{serversIndex: req.Name}); err != nil {
		return c, err
	}
	c.Machines = machines.Items

	// Deleting the control plane alone is a teardown too.
	ref := c.Object.Spec.ControlPlaneRef
	if !ref.IsDefined() || c.Teardown() || len(c.Deleting()) == 0 || hook.Role(c) == capi.Reporter {
		return c, nil
	}
	var controlPlane metav1.PartialObjectMetadata
	mapping, err := r.client.RESTMapper().RESTMapping(schema.GroupKind{Group: ref.APIGroup, Kind: ref.Kind})
	if err == nil {
		controlPlane.SetGroupVersionKind(mapping.GroupVersionKind)
		err = r.reader.Get(ctx, client.ObjectKey{Namespace: req.Namespace, Name: ref.Name}, &controlPlane)
	}
	if err != nil { // Going on without it errs on the side of holding the Machine.
		ctrl.LoggerFrom(ctx).V(1).Info("Cannot tell whether the control plane is being deleted", "why", err.Error())
		return c, nil
	}
	c.ControlPlane = &controlPlane
	return c, nil
}

// editAll applies a change to every Machine that needs it and has not changed since
// it was read. One that has changed starts another pass.
func (r *reconciler) editAll(ctx context.Context, c capi.Cluster, edit func(metav1.Object) bool) error {
	for i := range c.Machines {
		old := &c.Machines[i]
		if machine := old.DeepCopy(); edit(machine) {
			if err := r.client.Patch(ctx, machine, ifUnchanged(old)); unlessStale(err) != nil {
				return fmt.Errorf("patch Machine %s: %w", machine.Name, err)
			}
		}
	}
	return nil
}

func (r *reconciler) release(ctx context.Context, machine *clusterv1.Machine, p plan.Plan) error {
	err := r.client.Patch(ctx, machine, client.RawPatch(types.JSONPatchType, hook.ReleasePatch(machine)))
	if apierrors.IsInvalid(err) || apierrors.IsNotFound(err) {
		return nil // The cache is behind: the hook has gone already.
	}
	if err != nil {
		return err
	}
	r.reportRelease(ctx, machine, p)
	return nil
}

func ifUnchanged(old client.Object) client.Patch {
	return client.MergeFromWithOptions(old, client.MergeFromWithOptimisticLock{})
}

func unlessStale(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}

// workload returns the cluster's connection. Only the Cluster's worker uses it.
func (r *reconciler) workload(req ctrl.Request, cluster *clusterv1.Cluster) (*workload, error) {
	r.mu.Lock()
	w := r.workloads[req]
	r.mu.Unlock()
	if w != nil && w.uid == cluster.UID {
		return w, nil
	}
	r.forget(req)
	connection, err := bridge.Clients{Client: r.client, Reader: r.reader}.Workload(cluster)
	if err != nil {
		return nil, err
	}
	connection.Policy, connection.NodesOnly = r.policy, r.nodesOnly
	w = &workload{Workload: connection, uid: cluster.UID, failures: map[types.UID]string{}}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.workloads[req] = w
	return w, nil
}

func (r *reconciler) forget(req ctrl.Request) {
	r.mu.Lock()
	w := r.workloads[req]
	delete(r.workloads, req)
	r.mu.Unlock()
	if w != nil {
		w.Close()
		forgetMetrics(req)
	}
}
