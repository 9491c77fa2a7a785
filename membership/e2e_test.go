//go:build e2e

package membership_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/adapters/k3s"
	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

func TestE2E(t *testing.T) {
	cluster := kubetest.New(t, kubetest.Options{})
	api, err := membership.Connect(cluster.Config)
	must(t, err)
	defer api.Close()
	t.Run("the record is compare-and-swap", func(t *testing.T) { testRecord(t, api) })
	t.Run("the record's Lease is not ours alone", func(t *testing.T) { testForeignLease(t, api) })
	t.Run("a ConfigMap takes over from the Lease", func(t *testing.T) { testTakeover(t, api) })
	t.Run("another finalizer is never dropped", func(t *testing.T) { testFinalizers(t, api) })
	t.Run("a change to the Node ends a wait", func(t *testing.T) { testAwait(t, api) })
	t.Run("a Remover wired by hand", func(t *testing.T) {
		members := etcdtest.ForTest(t, etcdtest.Options{TLS: true})
		for _, m := range members.Members() {
			addNode(t, api, m.Name, "", etcdtest.Address(m))
		}
		var p plan.Plan
		kubetest.Eventually(t, func() (err error) { // A busy machine can pass for a silent member.
			if p, err = remove(t.Context(), cluster.Config, members.TLS(), "cp-3"); err == nil && !p.HostMayStop {
				return errors.New(p.String())
			}
			return err
		})
		if p.Reason != plan.HostNotStopped || members.ID("cp-3") != 0 || len(members.Members()) != 2 {
			t.Errorf("got %v, with the members %v", p, members.Members())
		}
	})
}

func addNode(t *testing.T, api *membership.API, name, kubelet, address string, finalizers ...string) *corev1.Node {
	t.Helper()
	n := node(name, "", address)
	n.Status.NodeInfo.KubeletVersion = kubelet
	n.Finalizers, n.Status.Conditions = finalizers, []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	created, err := api.Client().CoreV1().Nodes().Create(t.Context(), &n, metav1.CreateOptions{})
	must(t, err)
	return created
}

func testRecord(t *testing.T, api *membership.API) {
	leases := api.Client().CoordinationV1().Leases("default")
	store, record := membership.NewLeaseStore(leases, "record"), plan.Record{Operations: []plan.Operation{{Kind: plan.Removal, Phase: plan.Claimed, Host: "cp-1", Member: 1<<63 + 1}}}
	first, err := store.Save(t.Context(), record, "")
	must(t, err)
	if loaded, version, err := store.Load(t.Context()); err != nil || version != first || !loaded.Equal(record) {
		t.Errorf("loaded %v at %s, %v", loaded, version, err)
	}
	_, err = store.Save(t.Context(), plan.Record{}, first)
	must(t, err)
	for _, stale := range []membership.Version{"", first} {
		if _, err := store.Save(t.Context(), record, stale); !errors.Is(err, membership.ErrConflict) {
			t.Errorf("saving over version %q gave %v", stale, err)
		}
	}

	_, err = leases.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: "newer", Annotations: map[string]string{kube.RecordAnnotation: `{"version":3}`},
	}}, metav1.CreateOptions{})
	must(t, err)
	r := membership.Remover{Adapter: k3s.New(), Cluster: api, Store: membership.NewLeaseStore(leases, "newer"), NodesOnly: true}
	if p, err := r.Sweep(t.Context()); err != nil || p.Reason != plan.RecordUnwritable {
		t.Errorf("a record of a later format gave %v, %v", p, err)
	}
}

// A chart may create the Lease, so that offramp needs no right to, and label it.
func testForeignLease(t *testing.T, api *membership.API) {
	leases := api.Client().CoordinationV1().Leases("default")
	_, err := leases.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: "made-ahead", Labels: map[string]string{"owner": "chart"}, Annotations: map[string]string{"note": "keep"},
	}}, metav1.CreateOptions{})
	must(t, err)
	_, version, err := membership.NewLeaseStore(leases, "made-ahead").Load(t.Context())
	must(t, err)
	_, err = membership.NewLeaseStore(leases, "made-ahead").Save(t.Context(), plan.Record{Operations: []plan.Operation{{Kind: plan.Removal, Phase: plan.Claimed, Host: "cp-1"}}}, version)
	must(t, err)
	lease, err := leases.Get(t.Context(), "made-ahead", metav1.GetOptions{})
	if must(t, err); lease.Labels["owner"] != "chart" || lease.Annotations["note"] != "keep" || lease.Annotations[kube.RecordAnnotation] == "" {
		t.Errorf("the Lease is now %v", lease.ObjectMeta)
	}
}

// racer drops a Node's first finalizer just before our first patch, which shifts the rest.
type racer struct {
	*membership.API
	raced *bool
}

func (r racer) PatchNode(ctx context.Context, name string, kind types.PatchType, patch []byte) error {
	if !*r.raced {
		*r.raced = true
		if err := r.API.PatchNode(ctx, name, types.JSONPatchType, []byte(`[{"op":"remove","path":"/metadata/finalizers/0"}]`)); err != nil {
			return err
		}
	}
	return r.API.PatchNode(ctx, name, kind, patch)
}

func testFinalizers(t *testing.T, api *membership.API) {
	n := addNode(t, api, "stuck", "v1.34.3+k3s1", "192.0.2.1", "example.com/first", k3sfamily.NodeFinalizer, "example.com/keep")
	must(t, api.DeleteNode(t.Context(), n.Name, n.UID))
	r := membership.Remover{
		Adapter: k3s.New(), Cluster: racer{api, new(bool)}, Store: api.Store(), NodesOnly: true,
		Now: func() time.Time { return time.Now().Add(time.Minute) },
	}
	p, err := r.Sweep(t.Context())
	must(t, err)
	n, err = api.Client().CoreV1().Nodes().Get(t.Context(), n.Name, metav1.GetOptions{})
	if err != nil || p.Verdict != plan.Done || !slices.Equal(n.Finalizers, []string{"example.com/keep"}) {
		t.Errorf("got %v, leaving %v, %v", p, n.Finalizers, err)
	}
	must(t, api.PatchNode(t.Context(), n.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))
}

func testAwait(t *testing.T, api *membership.API) {
	n := addNode(t, api, "watched", "", "192.0.2.2")
	must(t, api.DeleteNode(t.Context(), n.Name, n.UID))
	ctx, cancel := context.WithTimeout(t.Context(), kubetest.Patience)
	defer cancel()
	if api.Await(ctx, n, time.Hour); ctx.Err() != nil {
		t.Error("the watch did not end the wait")
	}
}
