package machinetest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/offramp/offramp/adapters/capi"
)

// Run does Cluster API's work, lets the time pass, and does that work again. Call it between
// reconciles, with the time that the last one asked to be requeued after.
//
// A new control-plane Machine gets a server, which joins as soon as etcd lets it. A deleted one
// waits for its pre-drain hooks, is drained at once, and waits for its pre-terminate hooks. Its
// host then runs on for Options.StopTakes, and is stopped; and its Node and the Machine go.
func (w *Workload) Run(ctx context.Context, d time.Duration) error {
	if err := w.reconcile(ctx); err != nil || d <= 0 {
		return err
	}
	w.Advance(d)
	return w.reconcile(ctx)
}

func (w *Workload) reconcile(ctx context.Context) error {
	w.remover.Now() // The model catches up with the test's own clock.
	c, err := w.Read(ctx)
	if err != nil {
		return err
	}
	for i := range c.Machines {
		old := &c.Machines[i]
		if !capi.IsServer(old) {
			continue
		}
		m := old.DeepCopy()
		if m.DeletionTimestamp == nil {
			w.provision(ctx, m)
		} else {
			w.terminate(c, m)
		}
		if err := w.write(ctx, old, m); err != nil {
			return fmt.Errorf("machinetest: write the Machine %s: %w", m.Name, err)
		}
	}
	return nil
}

func (w *Workload) provision(ctx context.Context, m *clusterv1.Machine) {
	controllerutil.AddFinalizer(m, clusterv1.MachineFinalizer)
	if w.hosts[m.Name] == nil {
		if w.Join(ctx, hostName(m)) != nil {
			return // As a real server does, it tries again.
		}
		w.hosts[m.Name] = &host{name: hostName(m), joined: true}
	}
	h := w.hosts[m.Name]
	if h.joined {
		m.Status.NodeRef.Name = h.name
	}
	if own := (clusterv1.MachineAddress{Type: clusterv1.MachineInternalIP, Address: w.Address(h.name)}); !slices.Contains(m.Status.Addresses, own) {
		m.Status.Addresses = append(m.Status.Addresses, own)
	}
}

func (w *Workload) terminate(c capi.Cluster, m *clusterv1.Machine) {
	phase := func(reason string) {
		meta.SetStatusCondition(&m.Status.Conditions, metav1.Condition{Type: clusterv1.MachineDeletingCondition, Status: metav1.ConditionTrue, Reason: reason})
	}
	if hasHook(m, clusterv1.PreDrainDeleteHookAnnotationPrefix) {
		phase(clusterv1.MachineDeletingWaitingForPreDrainHookReason)
		return
	}
	h := w.hosts[m.Name]
	if h != nil {
		w.SetPods(h.name, 0)
	}
	if hasHook(m, clusterv1.PreTerminateDeleteHookAnnotationPrefix) {
		phase(clusterv1.MachineDeletingWaitingForPreTerminateHookReason)
		w.noteHookWait(m)
		return
	}
	if phase(clusterv1.MachineDeletingWaitingForInfrastructureDeletionReason); h == nil || w.stop(c, m, h) {
		delete(w.hosts, m.Name)
		controllerutil.RemoveFinalizer(m, clusterv1.MachineFinalizer)
	}
}

func hasHook(m *clusterv1.Machine, prefix string) bool {
	for key := range m.Annotations {
		if strings.HasPrefix(key, prefix) {
			return true
		}
	}
	return false
}

// noteHookWait times the wait by the model's clock. The client stamps a deletion by the real one.
func (w *Workload) noteHookWait(m *clusterv1.Machine) {
	const kind = clusterv1.PreTerminateDeleteHookSucceededV1Beta1Condition
	if all := m.GetV1Beta1Conditions(); !slices.ContainsFunc(all, func(c clusterv1.Condition) bool { return c.Type == kind }) {
		m.SetV1Beta1Conditions(append(all, clusterv1.Condition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: metav1.NewTime(w.Now())}))
	}
}

// stop is the infrastructure provider's work, and reports whether that has finished.
func (w *Workload) stop(c capi.Cluster, m *clusterv1.Machine, h *host) bool {
	if h.released.IsZero() {
		h.released = w.Now()
	}
	if w.Now().Sub(h.released) < w.stopTakes {
		return false
	}
	// In these cases the member is meant to be left behind, so the stop is not judged.
	unchecked := c.Teardown() || len(w.hosts) == 1 || metav1.HasAnnotation(m.ObjectMeta, capi.WaiveAnnotation)
	switch {
	case capi.Hosts([]clusterv1.Machine{*m})[0].KeepsRunning:
	case unchecked:
		w.Destroy(h.name)
	default:
		w.StopHost(h.name)
	}
	_ = w.DeleteNode(h.name) // It may have none.
	return true
}

// write serves a client with or without a status subresource for Machines.
func (w *Workload) write(ctx context.Context, old, m *clusterv1.Machine) error {
	if equality.Semantic.DeepEqual(old, m) {
		return nil
	}
	status := *m.Status.DeepCopy()
	if err := w.management.Update(ctx, m); err != nil || equality.Semantic.DeepEqual(status, m.Status) {
		return client.IgnoreNotFound(err)
	}
	m.Status = status
	return client.IgnoreNotFound(w.management.Status().Update(ctx, m))
}
