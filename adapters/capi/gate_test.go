package capi_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// world is a modelled workload cluster with its Machines, each named after its Node.
type world struct {
	*membershiptest.Cluster
	cluster capi.Cluster
	gate    capi.Gate
}

// inWorld returns three servers that carry the hooks, the first of which is the gate's.
func inWorld(model *membershiptest.Cluster, hooks ...capi.Hook) *world {
	remover := model.Remover()
	remover.Inventory = nil // Some tests have Machines that the model does not.
	w := &world{Cluster: model, cluster: capi.Cluster{Object: &clusterv1.Cluster{}}}
	w.gate = capi.Gate{Hook: hooks[0], Remover: func(context.Context) (*membership.Remover, error) { return remover, nil }}
	for _, name := range model.MemberHosts() {
		w.cluster.Machines = append(w.cluster.Machines, server(name, hooks...))
	}
	return w
}

func newWorld(t *testing.T, distro membershiptest.Distro, hooks ...capi.Hook) *world {
	return inWorld(membershiptest.ForTest(t, membershiptest.Options{Distro: distro, Machines: true, Tunnel: true}), hooks...)
}

func (w *world) index(name string) int {
	return slices.IndexFunc(w.cluster.Machines, func(m clusterv1.Machine) bool { return m.Name == name })
}

func (w *world) machine(name string) *clusterv1.Machine { return &w.cluster.Machines[w.index(name)] }

// reach moves a Machine's deletion, which it begins if need be, to a phase.
func (w *world) reach(name, phase string) *clusterv1.Machine {
	m := w.machine(name)
	began := m.DeletionTimestamp
	if *m = deleted(*m, phase); began == nil {
		began = &metav1.Time{Time: w.Now()}
	}
	m.DeletionTimestamp = began
	return m
}

// destroy is the rest of the Machine controller's work.
func (w *world) destroy(name string) {
	w.StopHost(name)
	if w.Node(name) != nil {
		w.DropNode(name)
	}
	w.cluster.Machines = slices.Delete(w.cluster.Machines, w.index(name), w.index(name)+1)
}

// addFailedJoin adds a Machine whose learner never started, and which has no Node.
func (w *world) addFailedJoin(t *testing.T, name string, hooks ...capi.Hook) {
	if err := w.FailJoin(t.Context(), name); err != nil {
		t.Fatal(err)
	}
	m := server(name, hooks...)
	m.Status = clusterv1.MachineStatus{Addresses: clusterv1.MachineAddresses{{Address: w.Address(name)}}}
	w.cluster.Machines = append(w.cluster.Machines, m)
}

// run steps a Machine as a controller would, for up to the given time or until it is released.
func (w *world) run(t *testing.T, name string, limit time.Duration) capi.Result {
	t.Helper()
	for end := w.Now().Add(limit); ; {
		result, err := w.gate.Step(t.Context(), w.cluster, w.machine(name))
		if err != nil {
			t.Fatal(err)
		}
		if result.Release {
			w.gate.Hook.Release(w.machine(name))
		}
		if result.Release || result.RetryAfter == 0 || !w.Now().Before(end) {
			return result
		}
		w.Advance(result.RetryAfter)
	}
}

func (w *world) expect(t *testing.T, got capi.Result, reason plan.Reason, release bool, members ...string) {
	t.Helper()
	if got.Reason != reason || got.Release != release || !slices.Equal(hostsWithMembers(w.Cluster), members) {
		t.Fatalf("got %s, release=%v, members %v; want %s, %v, %v", got.Plan, got.Release, w.MemberHosts(), reason, release, members)
	}
}

// hostsWithMembers leaves out the placeholder.
func hostsWithMembers(c *membershiptest.Cluster) []string {
	members := c.Members()
	return slices.DeleteFunc(c.MemberHosts(), func(name string) bool {
		return slices.ContainsFunc(members, func(m plan.Member) bool { return m.IsPlaceholder() && m.ID.String() == name })
	})
}

func TestOwner(t *testing.T) {
	for name, distro := range membershiptest.Distros() {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, distro, capi.OfframpHook)
			w.reach("cp-1", draining)
			w.reach("cp-2", draining)
			w.expect(t, w.run(t, "cp-1", time.Minute), plan.Draining, false, "cp-1", "cp-2", "cp-3")

			// The older deletion is still draining, and does not hold up the younger.
			w.reach("cp-2", atHook)
			w.expect(t, w.run(t, "cp-2", time.Minute), plan.HostNotStopped, true, "cp-1", "cp-3")

			// A k3s or RKE2 server returns again and again while its VM is being destroyed.
			w.reach("cp-2", destroying)
			w.expect(t, w.run(t, "cp-2", time.Minute), plan.HostNotStopped, false, "cp-1", "cp-3")
			w.destroy("cp-2")

			w.reach("cp-1", atHook)
			w.expect(t, w.run(t, "cp-1", time.Minute), plan.HostNotStopped, true, "cp-3")
			w.destroy("cp-1")
			for range 3 {
				p, err := w.gate.Sweep(t.Context(), w.cluster)
				if err != nil {
					t.Fatal(err)
				}
				w.Advance(p.RetryAfter)
			}
			if !w.Record().IsZero() || !w.HasQuorum() || len(w.Members()) != 1 {
				t.Errorf("after the sweep the record is %+v", w.Record())
			}
		})
	}
}

func TestAnUnheldMachineGoesFirst(t *testing.T) {
	w := newWorld(t, membershiptest.Kubeadm(), capi.OfframpHook)
	capi.OfframpHook.Release(w.reach("cp-2", draining))
	w.reach("cp-1", atHook)
	w.expect(t, w.run(t, "cp-1", 0), plan.WouldLoseQuorum, false, "cp-1", "cp-2", "cp-3")
	w.expect(t, w.run(t, "cp-2", time.Second), plan.HostNotStopped, false, "cp-1", "cp-3")
	w.expect(t, w.run(t, "cp-1", time.Minute), plan.HostNotStopped, true, "cp-3")
}

func TestTroubleShowsDuringTheDrain(t *testing.T) {
	w := newWorld(t, membershiptest.Kubeadm(), capi.OfframpHook)
	w.Kill("cp-3")
	w.reach("cp-1", draining)
	w.expect(t, w.run(t, "cp-1", 0), plan.HealthUnknown, false, "cp-1", "cp-2", "cp-3")
}

func TestADrainThatNeverEndsIsBlocked(t *testing.T) {
	w := newWorld(t, membershiptest.Kubeadm(), capi.OfframpHook)
	w.reach("cp-1", draining)
	for _, want := range []plan.Verdict{plan.Wait, plan.Blocked} {
		if got := w.run(t, "cp-1", 6*time.Minute); got.Verdict != want || got.Reason != plan.Draining || got.RetryAfter == 0 {
			t.Errorf("got %s, retry after %s; want %s", got.Plan, got.RetryAfter, want)
		}
	}
}

func TestADeadServerDoesNotWaitForItsDrain(t *testing.T) {
	w := newWorld(t, membershiptest.Kubeadm(), capi.KCPHook)
	w.Destroy("cp-3")
	w.reach("cp-3", draining)
	w.expect(t, w.run(t, "cp-3", 2*time.Minute), plan.HostNotStopped, false, "cp-1", "cp-2")
	w.reach("cp-3", atHook)
	w.expect(t, w.run(t, "cp-3", 0), plan.HostNotStopped, true, "cp-1", "cp-2")
}

func TestOtherHooksGetPatience(t *testing.T) {
	w := newWorld(t, membershiptest.Kubeadm(), capi.KCPHook, backupHook)
	m := w.reach("cp-1", draining)
	w.Advance(time.Hour) // The drain does not use it up.
	m.SetV1Beta1Conditions(clusterv1.Conditions{{Type: clusterv1.DrainingSucceededV1Beta1Condition, LastTransitionTime: metav1.NewTime(w.Now())}})
	w.reach("cp-1", atHook)

	waiting := w.run(t, "cp-1", capi.DefaultPatience-time.Minute)
	w.expect(t, waiting, plan.OtherHooks, false, "cp-1", "cp-2", "cp-3")
	if !strings.Contains(waiting.Message, string(backupHook)) {
		t.Errorf("the hook is not named: %s", waiting.Message)
	}
	w.expect(t, w.run(t, "cp-1", 2*time.Minute), plan.HostNotStopped, true, "cp-2", "cp-3")
}

func TestAssistant(t *testing.T) {
	for owner, distro := range map[capi.Hook]membershiptest.Distro{capi.KCPHook: membershiptest.Kubeadm(), capi.RKE2Hook: membershiptest.RKE2(0)} {
		t.Run(distro.Adapter.Name(), func(t *testing.T) {
			w := newWorld(t, distro, capi.OfframpHook, owner)
			w.addFailedJoin(t, "cp-4", capi.OfframpHook, owner)
			for _, name := range []string{"cp-1", "cp-2", "cp-4"} {
				w.reach(name, atHook)
			}
			w.expect(t, w.run(t, "cp-4", time.Second), plan.HostNotStopped, true, "cp-1", "cp-2", "cp-3")
			w.destroy("cp-4")

			w.expect(t, w.run(t, "cp-2", time.Minute), plan.OtherRemoval, false, "cp-1", "cp-2", "cp-3")
			w.expect(t, w.run(t, "cp-1", time.Minute), plan.HandedOver, true, "cp-1", "cp-2", "cp-3")
			if w.Leader() != w.ID("cp-3") {
				t.Errorf("the leader is %s, want the one that stays", w.Leader())
			}
			w.expect(t, w.run(t, "cp-1", time.Minute), plan.HandedOver, false, "cp-1", "cp-2", "cp-3")
			if result := w.run(t, "cp-2", time.Minute); result.Release {
				t.Fatalf("released while the owner is still busy with cp-1: %s", result.Plan)
			}

			if err := w.RemoveMember(t.Context(), "cp-1"); err != nil {
				t.Fatal(err)
			}
			w.destroy("cp-1")
			if owner == capi.KCPHook {
				w.expect(t, w.run(t, "cp-2", time.Minute), plan.HandedOver, true, "cp-2", "cp-3")
				return
			}

			// The RKE2 provider would annotate one of two voters, which stops it. So its member goes first.
			w.StopController(true)
			w.expect(t, w.run(t, "cp-2", time.Minute), plan.HostNotStopped, true, "cp-3")
			w.StopController(false)
			w.EditNode("cp-2", func(n *corev1.Node) { n.Annotations[k3sfamily.RKE2.Remove()] = "true" })
			w.Advance(3 * time.Minute)
			if node := w.Node("cp-2"); node.Annotations[k3sfamily.RKE2.Removed()] == "" || node.Annotations[k3sfamily.RKE2.MemberName()] == "" {
				t.Errorf("the provider has no acknowledgement, or the Node has lost its member's name: %v", node.Annotations)
			}
			w.destroy("cp-2")
			if _, err := w.gate.Sweep(t.Context(), w.cluster); err != nil || len(w.Members()) != 1 {
				t.Errorf("after the sweep the members are %v, %v", w.MemberHosts(), err)
			}
		})
	}
}

func TestOnlyTheOwnerSweeps(t *testing.T) {
	for owner, want := range map[capi.Hook]int{capi.OfframpHook: 2, capi.KCPHook: 3, capi.RancherHook: 3} {
		w := newWorld(t, membershiptest.Kubeadm(), capi.OfframpHook, owner)
		w.Destroy("cp-3")
		w.DropNode("cp-3")
		w.cluster.Machines = w.cluster.Machines[:2]
		for range 20 {
			if _, err := w.gate.Sweep(t.Context(), w.cluster); err != nil {
				t.Fatal(err)
			}
			w.Advance(time.Minute)
		}
		if got := w.MemberHosts(); len(got) != want {
			t.Errorf("beside %s the members are %v, want %d", owner, got, want)
		}
	}
}

// The server joins again just before it is destroyed, and its Machine goes at once.
func TestALastLookAfterTheMachineHasGone(t *testing.T) {
	w := newWorld(t, membershiptest.K3s(0), capi.OfframpHook)
	w.reach("cp-3", atHook)
	w.expect(t, w.run(t, "cp-3", time.Minute), plan.HostNotStopped, true, "cp-1", "cp-2")
	for range 100 {
		if len(w.Members()) == 2 {
			w.Advance(200 * time.Millisecond)
		}
	}
	w.Destroy("cp-3")
	w.DropNode("cp-3")
	w.cluster.Machines = w.cluster.Machines[:2]
	if len(w.Members()) != 3 {
		t.Fatal("the server did not return")
	}
	if p, err := w.gate.Sweep(t.Context(), w.cluster); err != nil || len(w.Members()) != 2 || p.Reason != plan.Removed {
		t.Errorf("got %s, %v; members %v", p, err, w.MemberHosts())
	}
}

func TestReporter(t *testing.T) {
	for _, owner := range []capi.Hook{capi.RancherHook, capi.K3sHook} {
		w := newWorld(t, membershiptest.K3s(0), capi.OfframpHook, owner)
		w.Intercept(func(call membershiptest.Call) {
			if call.Kind != membershiptest.ReadCluster && call.Kind != membershiptest.ObserveEtcd {
				t.Errorf("beside %s: %s", owner, call.Kind)
			}
		})
		w.reach("cp-1", draining)
		w.expect(t, w.run(t, "cp-1", 0), plan.Safe, true, "cp-1", "cp-2", "cp-3")
		w.reach("cp-1", atHook)
		w.expect(t, w.run(t, "cp-1", time.Minute), plan.Safe, false, "cp-1", "cp-2", "cp-3")
		if w.gate.Adopts(t.Context(), w.cluster) {
			t.Errorf("adopts a cluster beside %s", owner)
		}
	}
}

func TestRole(t *testing.T) {
	for _, c := range []struct {
		own, present capi.Hook
		kind         string
		want         capi.Role
	}{
		{capi.OfframpHook, backupHook, "OtherControlPlane", capi.Owner},
		{capi.OfframpHook, backupHook, "KubeadmControlPlane", capi.Assistant},
		{capi.OfframpHook, backupHook, "KThreesControlPlane", capi.Reporter},
		{capi.OfframpHook, capi.RKE2Hook, "", capi.Assistant},
		{backupHook, capi.RancherHook, "", capi.Reporter},
		{capi.KCPHook, capi.OfframpHook, "KubeadmControlPlane", capi.Owner},
		{capi.K3sHook, capi.K3sHook, "KThreesControlPlane", capi.Owner},
	} {
		cluster := capi.Cluster{Object: &clusterv1.Cluster{}, Machines: []clusterv1.Machine{server("a"), server("b", c.present)}}
		cluster.Object.Spec.ControlPlaneRef.Kind = c.kind
		if got := c.own.Role(cluster); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestWithoutAConnection(t *testing.T) {
	now := metav1.Now()
	uninitialized := func(c *capi.Cluster) {
		c.Object.Status.Conditions = []metav1.Condition{{Type: clusterv1.ClusterControlPlaneInitializedCondition, Status: metav1.ConditionFalse}}
	}
	for name, c := range map[string]struct {
		change   func(*capi.Cluster)
		reason   plan.Reason
		release  bool
		connects bool
	}{
		"an outage is no teardown": {func(*capi.Cluster) {}, plan.APIUnavailable, false, true},
		"Cluster deleted":          {func(c *capi.Cluster) { c.Object.DeletionTimestamp = &now }, plan.ClusterDeleted, true, false},
		"control plane deleted":    {func(c *capi.Cluster) { c.ControlPlane = &metav1.ObjectMeta{DeletionTimestamp: &now} }, plan.ClusterDeleted, true, false},
		"never initialized":        {func(c *capi.Cluster) { uninitialized(c); c.Machines[0].Status.NodeRef.Name = "" }, plan.NothingToDo, true, false},
		"a Node says otherwise":    {uninitialized, plan.APIUnavailable, false, true},
		"no Node, and no word":     {func(c *capi.Cluster) { c.Machines[0].Status.NodeRef.Name = "" }, plan.APIUnavailable, false, true},
		"Cluster paused":           {func(c *capi.Cluster) { c.Object.Spec.Paused, c.Object.DeletionTimestamp = ptr.To(true), &now }, plan.Paused, false, false},
		"Machine paused":           {func(c *capi.Cluster) { c.Machines[0].Annotations[clusterv1.PausedAnnotation] = "" }, plan.Paused, false, false},
	} {
		connected := false
		gate := capi.Gate{Remover: func(context.Context) (*membership.Remover, error) {
			connected = true
			return nil, errors.New("no route")
		}}
		cluster := capi.Cluster{Object: &clusterv1.Cluster{}, Machines: []clusterv1.Machine{deleted(server("cp-1", capi.OfframpHook), atHook)}}
		c.change(&cluster)
		got, err := gate.Step(t.Context(), cluster, &cluster.Machines[0])
		if err != nil || got.Reason != c.reason || got.Release != c.release || connected != c.connects {
			t.Errorf("%s: got %s, release=%v, connected=%v, %v", name, got.Plan, got.Release, connected, err)
		}
	}
}

func TestAdopts(t *testing.T) {
	w := newWorld(t, membershiptest.Kubeadm(), capi.OfframpHook)
	for i := range w.cluster.Machines {
		capi.OfframpHook.Release(&w.cluster.Machines[i])
	}
	if !w.gate.Adopts(t.Context(), w.cluster) {
		t.Error("a healthy cluster is not adopted")
	}
	for _, name := range w.MemberHosts() {
		w.KillKubelet(name)
	}
	if w.gate.Adopts(t.Context(), w.cluster) {
		t.Error("a cluster whose etcd cannot be seen is adopted")
	}
	if capi.OfframpHook.Add(w.machine("cp-1")); !w.gate.Adopts(t.Context(), w.cluster) {
		t.Error("an outage keeps the hook off new Machines")
	}
}
