package capi_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

func TestMisconfigurationIsAnErrorThatNamesTheField(t *testing.T) {
	workload := func(edit func(*capi.Workload)) func(*world) {
		return func(w *world) {
			store := capi.RecordStore(fake.NewClientset().CoordinationV1().Leases("fleet"), w.cluster.Object)
			workload := &capi.Workload{Name: "edge", Secrets: vault{}.get, Store: store}
			edit(workload)
			w.gate.Remover = workload.Remover
		}
	}
	for field, spoil := range map[string]func(*world){
		"Gate.Remover is nil": func(w *world) { w.gate.Remover = nil },
		"Gate.Remover returned": func(w *world) {
			w.gate.Remover = func(context.Context) (*membership.Remover, error) { return nil, nil }
		},
		"Gate.Patience":            func(w *world) { w.gate.Patience = -time.Second },
		"Gate.Hook does not begin": func(w *world) { w.gate.Hook = "example.com/cleanup" },
		"Gate.Hook is empty":       func(w *world) { w.gate.Hook = "" },
		"Cluster.Object":           func(w *world) { w.cluster.Object = nil },
		"Cluster.Machines":         func(w *world) { w.cluster.Machines = w.cluster.Machines[1:] },
		"cp-2 lacks the label":     func(w *world) { w.machine("cp-2").Labels = nil },
		"cp-1 lacks the label":     func(w *world) { *w.machine("cp-1") = clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: "cp-1"}} },
		"is not being deleted":     func(w *world) { w.machine("cp-1").DeletionTimestamp = nil },
		"the Workload is nil":      func(w *world) { w.gate.Remover = (*capi.Workload)(nil).Remover },
		"Workload.Name":            workload(func(w *capi.Workload) { w.Name = "" }),
		"Workload.Secrets":         workload(func(w *capi.Workload) { w.Secrets = nil }),
		"Workload.Store":           workload(func(w *capi.Workload) { w.Store = capi.MovableStore(nil, nil, (*clusterv1.Cluster)(nil)) }),
		"Workload.Policy":          workload(func(w *capi.Workload) { w.Policy.MinVoters = -1 }),
		"Workload.API returned": workload(func(w *capi.Workload) {
			w.API = func(context.Context) (membership.Cluster, *rest.Config, error) { return nil, nil, nil }
		}),
	} {
		w := newWorld(t, membershiptest.Kubeadm(), capi.KCPHook)
		machine := w.reach("cp-1", atHook)
		spoil(w)
		result, err := w.gate.Step(t.Context(), w.cluster, machine)
		if !errors.Is(err, plan.ErrInvalid) || !strings.Contains(err.Error(), field) || result.Release || len(w.Members()) != 3 {
			t.Errorf("%s: got %v, release=%t, %v", field, result.Plan, result.Release, err)
		}
	}
}

// Cluster.Deleting does not know a provider's own hook, so nothing steps such a Machine.
func TestTheSweepNamesAHookedMachineThatLacksTheLabel(t *testing.T) {
	w := newWorld(t, membershiptest.Kubeadm(), capi.Hook(clusterv1.PreTerminateDeleteHookAnnotationPrefix+"/own"))
	w.reach("cp-1", atHook).Labels = nil
	if p, err := w.gate.Sweep(t.Context(), w.cluster); !errors.Is(err, plan.ErrInvalid) || !strings.Contains(err.Error(), "cp-1 lacks the label") {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestWhatIsMissingDoesNotPanic(t *testing.T) {
	empty := capi.Cluster{ControlPlane: (*clusterv1.Cluster)(nil)}
	if empty.Paused() || empty.Teardown() || capi.OfframpHook.Role(empty) != capi.Owner || capi.AdapterFor(nil) != nil || (capi.Gate{}).Adopts(t.Context(), empty) {
		t.Error("an empty Cluster is taken for something")
	}
	w := newWorld(t, membershiptest.Kubeadm(), capi.KCPHook)
	if _, err := w.gate.MayDelete(t.Context(), w.cluster, nil); !errors.Is(err, plan.ErrInvalid) {
		t.Errorf("a nil Machine gave %v", err)
	}
	var remover *membership.Remover
	if _, err := remover.Step(t.Context(), plan.Request{Host: "cp-1"}); err == nil {
		t.Error("a nil Remover gave no error")
	}

	// A server that lacks its label is not passed over.
	w.cluster.ControlPlane, w.reach("cp-1", atHook).Labels = empty.ControlPlane, nil
	if deleting := w.cluster.Deleting(); len(deleting) != 1 || w.cluster.Teardown() {
		t.Errorf("%d Machines are being deleted", len(deleting))
	}
}
