package machinetest_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clocktesting "k8s.io/utils/clock/testing"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/adapters/capi/machinetest"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

var cluster = &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "edge"}}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func hooked(names ...string) []client.Object {
	machines := machinetest.Servers(cluster, names...)
	for _, m := range machines {
		capi.KCPHook.Add(m)
	}
	return machines
}

func builder(t *testing.T, machines []client.Object) *fake.ClientBuilder {
	scheme := runtime.NewScheme()
	must(t, clusterv1.AddToScheme(scheme))
	return fake.NewClientBuilder().WithScheme(scheme).WithObjects(cluster.DeepCopy()).WithObjects(machines...)
}

// reconcile is a controller's pass. It returns the last Machine's plan.
func reconcile(t *testing.T, management client.Client, w *machinetest.Workload) (last plan.Plan) {
	t.Helper()
	must(t, w.Run(t.Context(), 0))
	c, err := w.Read(t.Context())
	must(t, err)
	gate := capi.Gate{Hook: capi.KCPHook, Remover: w.Remover}
	for _, m := range c.Deleting() {
		result, err := gate.Step(t.Context(), c, m)
		if must(t, err); result.Release && capi.KCPHook.Release(m) {
			must(t, management.Update(t.Context(), m))
		}
		last = result.Plan
	}
	_, err = gate.Sweep(t.Context(), c)
	must(t, err)
	return last
}

func TestAReplacementWithTheTestsOwnMachinesAndNames(t *testing.T) {
	for name, distro := range membershiptest.Distros() {
		for _, subresource := range []bool{false, true} {
			machines := hooked("old")
			machines[0].(*clusterv1.Machine).Status.NodeRef.Name = "node-7"
			b := builder(t, machines)
			if subresource {
				b.WithStatusSubresource(&clusterv1.Machine{})
			}
			management := b.Build()
			w := machinetest.ForTest(t, management, cluster, membershiptest.Options{Distro: distro, StopTakes: 30 * time.Second})
			must(t, management.Create(t.Context(), hooked("new")[0]))
			must(t, w.Run(t.Context(), 10*time.Second))
			if members := w.MemberHosts(); !slices.Equal(members, []string{"node-7", "new"}) {
				t.Fatalf("%s: the members are %v", name, members)
			}

			must(t, management.Delete(t.Context(), machines[0]))
			for range 60 {
				reconcile(t, management, w)
				w.Advance(time.Second)
			}
			c, err := w.Read(t.Context())
			if must(t, err); !slices.Equal(w.MemberHosts(), []string{"new"}) || len(c.Machines) != 1 || w.Node("node-7") != nil || !w.Record().IsZero() {
				t.Errorf("%s: the members are %v, %d Machines remain, and the record has %+v", name, w.MemberHosts(), len(c.Machines), w.Record())
			}
		}
	}
}

func TestAFailedJoinLeavesALearnerAndNoNode(t *testing.T) {
	management := builder(t, hooked("a")).Build()
	w := machinetest.ForTest(t, management, cluster, membershiptest.Options{})
	failed := hooked("b")[0]
	must(t, management.Create(t.Context(), failed))
	must(t, w.FailJoin(t.Context(), "b"))
	if len(w.Members()) != 2 || w.Node("b") != nil {
		t.Fatalf("the members are %v", w.Members())
	}
	must(t, management.Delete(t.Context(), failed))
	if reconcile(t, management, w); len(w.Members()) != 1 {
		t.Errorf("the members are %v", w.Members())
	}
}

func TestAFreshDrainIsNotOverdue(t *testing.T) {
	machines := hooked("a", "b", "c")
	machines[2].GetAnnotations()[clusterv1.PreDrainDeleteHookAnnotationPrefix+"/slow"] = ""
	management := builder(t, machines).Build()
	w := machinetest.ForTest(t, management, cluster, membershiptest.Options{})
	must(t, management.Delete(t.Context(), machines[2]))
	if p := reconcile(t, management, w); p.Verdict != plan.Wait || p.Reason != plan.Draining {
		t.Errorf("got %v", p)
	}
}

func TestTheTestsOwnClock(t *testing.T) {
	machines := hooked("a", "b", "c")
	machines[2].GetAnnotations()[clusterv1.PreTerminateDeleteHookAnnotationPrefix+"/backup"] = ""
	management, clock := builder(t, machines).Build(), clocktesting.NewFakeClock(time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC))
	w := machinetest.ForTest(t, management, cluster, membershiptest.Options{Now: clock.Now})
	must(t, management.Delete(t.Context(), machines[2]))
	for _, want := range []plan.Reason{plan.OtherHooks, plan.OtherHooks, plan.HostNotStopped} {
		if p := reconcile(t, management, w); p.Reason != want {
			t.Errorf("at %s: got %v, want %s", clock.Now(), p, want)
		}
		clock.Step(capi.DefaultPatience / 2)
	}
}

func TestMisuseIsNamed(t *testing.T) {
	for want, c := range map[string]struct {
		machines []client.Object
		options  membershiptest.Options
	}{
		clusterv1.MachineControlPlaneLabel: {},
		"Options.Servers":                  {hooked("a"), membershiptest.Options{Servers: 3}},
	} {
		if _, err := machinetest.New(t.Context(), builder(t, c.machines).Build(), cluster, c.options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
	}
}
