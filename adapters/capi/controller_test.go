package capi_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// The tests in this file have Machines as the providers really make them.

func (w *world) sweepFor(t *testing.T, d time.Duration) (p plan.Plan) {
	t.Helper()
	for end := w.Now().Add(d); ; w.Advance(min(time.Minute, max(p.RetryAfter, time.Second))) {
		if p = must(w.gate.Sweep(t.Context(), w.cluster)); !w.Now().Before(end) {
			return p
		}
	}
}

func TestTheHolderOfAFloatingEndpointCanBeDeleted(t *testing.T) {
	w := newWorld(t, membershiptest.Kubeadm(), capi.KCPHook)
	w.cluster.Object.Spec.ControlPlaneEndpoint = clusterv1.APIEndpoint{Host: "192.0.2.200", Port: 6443}
	w.reach("cp-2", atHook).Status.Addresses = clusterv1.MachineAddresses{{Address: "192.0.2.200"}, {Address: w.Address("cp-2")}}
	result := w.run(t, "cp-2", 0)
	if w.expect(t, result, plan.HostNotStopped, true, "cp-1", "cp-3"); result.Verdict != plan.Proceed {
		t.Errorf("success reads %s", result.Plan)
	}
	w.destroy("cp-2")

	w.cluster.Object.Spec.ControlPlaneEndpoint.Host = w.Address("cp-3")
	w.reach("cp-3", atHook)
	w.expect(t, w.run(t, "cp-3", 0), plan.EndpointIsTarget, false, "cp-1", "cp-3")
}

func TestADeadMemberIsSweptAlthoughItsNodeRemains(t *testing.T) {
	for name, distro := range membershiptest.Distros() {
		w := newWorld(t, distro, capi.KCPHook)
		w.Destroy("cp-3")
		if w.sweepFor(t, 10*time.Minute); len(w.Members()) != 3 {
			t.Fatalf("%s: a member that has a Machine was swept", name)
		}
		w.cluster.Machines = w.cluster.Machines[:2]
		w.sweepFor(t, 6*time.Minute)
		if p := must(must(w.gate.RemoverFor(t.Context(), w.cluster)).PrepareJoin(t.Context(), plan.Joiner{})); p.Verdict != plan.Proceed || len(w.Members()) != 2 {
			t.Errorf("%s: got %v, with the members %v", name, p, w.MemberHosts())
		}
	}
}

func TestARolloutDeletesAnOutdatedMachine(t *testing.T) {
	w := inWorld(membershiptest.ForTest(t, membershiptest.Options{Servers: 4, Machines: true}), capi.KCPHook)
	// The one outdated Machine leads, and a newer one is in the fullest failure domain.
	for name, domain := range map[string]string{"cp-1": "a", "cp-2": "b", "cp-3": "c", "cp-4": "b"} {
		w.machine(name).Spec.FailureDomain = domain
	}
	meta.SetStatusCondition(&w.machine("cp-1").Status.Conditions, metav1.Condition{Type: clusterv1.MachineUpToDateCondition, Status: metav1.ConditionFalse})
	state := must(must(w.gate.RemoverFor(t.Context(), w.cluster)).Observe(t.Context()))
	if p := must(plan.ScaleDown(state, 3, plan.Policy{})); p.Verdict != plan.Proceed || p.Host != "cp-1" {
		t.Errorf("got %v for %s", p, p.Host)
	}
}

func TestASurvivorThatIsUpdatedInPlaceIsWaitedFor(t *testing.T) {
	w := newWorld(t, membershiptest.Kubeadm(), capi.KCPHook)
	w.machine("cp-2").Annotations[clusterv1.UpdateInProgressAnnotation] = ""
	w.reach("cp-3", atHook)
	w.expect(t, w.run(t, "cp-3", time.Minute), plan.SurvivorRestarting, false, "cp-1", "cp-2", "cp-3")
	delete(w.machine("cp-2").Annotations, clusterv1.UpdateInProgressAnnotation)
	w.expect(t, w.run(t, "cp-3", 0), plan.HostNotStopped, true, "cp-1", "cp-2")
}

func TestAMachineWithNoNodeRefIsNotHandedOver(t *testing.T) {
	for owner, distro := range map[capi.Hook]membershiptest.Distro{capi.KCPHook: membershiptest.Kubeadm(), capi.RKE2Hook: membershiptest.RKE2(0)} {
		w := newWorld(t, distro, capi.OfframpHook, owner)
		m := w.reach("cp-3", atHook)
		m.Status.NodeRef.Name, m.Status.Addresses = "", clusterv1.MachineAddresses{{Address: w.Address("cp-3")}}
		w.expect(t, w.run(t, "cp-3", time.Minute), plan.HostNotStopped, true, "cp-1", "cp-2")
	}
}

func (w *world) makeCustom(node, machine string) {
	m := w.machine(node)
	m.Name, m.Spec.InfrastructureRef = machine, clusterv1.ContractVersionedObjectReference{APIGroup: "rke.cattle.io", Kind: "CustomMachine"}
}

func TestACustomHostIsKeptOutUntilItIsSaidToBeOff(t *testing.T) {
	for _, servers := range []int{2, 3} {
		model := membershiptest.ForTest(t, membershiptest.Options{Distro: membershiptest.K3s(membershiptest.KeepsRequest), Servers: servers, Machines: true})
		w := inWorld(model, capi.RancherHook)
		w.makeCustom("cp-2", "custom-1")
		w.reach("custom-1", atHook)
		if result := w.run(t, "custom-1", time.Minute); !result.Release || result.Verdict != plan.Wait {
			t.Fatalf("got %s, release=%t", result.Plan, result.Release)
		}

		// Rancher deletes the Machine and its Node, and k3s runs on.
		w.reach("custom-1", clusterv1.MachineDeletingDeletingNodeReason)
		w.run(t, "custom-1", 0)
		_ = w.DeleteNode("cp-2")
		w.cluster.Machines = slices.Delete(w.cluster.Machines, 1, 2)
		p := w.sweepFor(t, 12*time.Minute)
		if p.Reason != plan.HostNotStopped || !strings.Contains(p.Remedy, capi.StoppedAnnotation) || servers == 2 && w.KeptOut("cp-2") == 0 {
			t.Errorf("%d servers: got %v; %s", servers, p, p.Remedy)
		}

		// With the controller down for long, it gets back in and registers.
		if w.Advance(10 * time.Minute); !slices.Contains(w.MemberHosts(), "cp-2") || w.Node("cp-2") == nil {
			t.Fatalf("%d servers: cp-2 did not return", servers)
		}
		w.sweepFor(t, 2*time.Second)
		w.StopHost("cp-2")
		w.cluster.Object.Annotations = map[string]string{capi.StoppedAnnotation: "custom-0, custom-1"}
		if p = w.sweepFor(t, time.Minute); p.Verdict != plan.Done || len(w.Members()) != servers-1 || !w.Record().IsZero() {
			t.Errorf("%d servers: got %v, with the members %v and the record %+v", servers, p, w.MemberHosts(), w.Record())
		}
	}
}

func TestACustomHostThatIsRegisteredAgainMayJoin(t *testing.T) {
	w := inWorld(membershiptest.ForTest(t, membershiptest.Options{Distro: membershiptest.K3s(0), Servers: 2, Machines: true}), capi.RancherHook)
	w.makeCustom("cp-2", "custom-1")
	w.reach("custom-1", atHook)
	w.run(t, "custom-1", time.Minute)
	again := server("custom-2", capi.RancherHook)
	again.Status.NodeRef.Name = "cp-2"
	w.cluster.Machines[1] = again
	if w.sweepFor(t, time.Minute); !slices.Equal(w.MemberHosts(), []string{"cp-1", "cp-2"}) {
		t.Errorf("the members are %v", w.MemberHosts())
	}
}

func TestAWaivedMachineIsReleasedAndIsNoSurvivor(t *testing.T) {
	w := newWorld(t, membershiptest.Kubeadm(), capi.KCPHook)
	w.reach("cp-2", draining).Annotations[capi.WaiveAnnotation] = "restore"
	w.reach("cp-3", atHook)
	w.expect(t, w.run(t, "cp-3", 0), plan.WouldLoseQuorum, false, "cp-1", "cp-2", "cp-3")
	w.gate.Remover = func(context.Context) (*membership.Remover, error) {
		t.Fatal("the cluster was called")
		return nil, nil
	}
	w.expect(t, w.run(t, "cp-2", 0), plan.ChecksWaived, true, "cp-1", "cp-2", "cp-3")
}

func TestReleasePreventsASecondDrain(t *testing.T) {
	excluded := func(m metav1.Object) bool {
		a := m.GetAnnotations()
		return a[clusterv1.ExcludeNodeDrainingAnnotation] != "" && a[clusterv1.ExcludeWaitForNodeVolumeDetachAnnotation] != ""
	}
	for name, c := range map[string]struct {
		machine clusterv1.Machine
		hook    capi.Hook
		want    bool
	}{
		"after the drain":  {deleted(server("m", capi.RKE2Hook), atHook), capi.RKE2Hook, true},
		"KCP's hook":       {deleted(server("m", capi.KCPHook), atHook), capi.KCPHook, false},
		"during the drain": {deleted(server("m", capi.OfframpHook), draining), capi.OfframpHook, false},
		"not deleted":      {server("m", capi.OfframpHook), capi.OfframpHook, false},
	} {
		c.machine.UID = "1"
		if patched := applyRelease(c.hook, &c.machine); !c.hook.Release(&c.machine) || excluded(&c.machine) != c.want || excluded(patched) != c.want {
			t.Errorf("%s: Release gave %v, and ReleasePatch %v", name, c.machine.Annotations, patched.Annotations)
		}
	}
	old := oldMachine()
	if old.Annotations = map[string]string{string(capi.K3sHook): "k3s"}; !capi.K3sHook.Release(old) || !excluded(old) {
		t.Errorf("a v1beta1 Machine has %v", old.Annotations)
	}
}

func TestPatienceCountsFromTheHooksInEveryVersion(t *testing.T) {
	const form = `{"apiVersion": "cluster.x-k8s.io/%s", "kind": "Machine", "spec": {"bootstrap": {}},
		"metadata": {"name": "m", "deletionTimestamp": "2026-01-01T00:00:00Z", "annotations": {"%s": ""}}, "status": {%s}}`
	const (
		atHook   = `[{"type": "Deleting", "status": "True", "reason": "WaitingForPreTerminateHook"}]`
		newField = `"deletion": {"nodeDrainStartTime": "2026-01-01T00:00:00Z", "waitForPreTerminateHookStartTime": "2026-01-01T01:00:00Z"}`
	)
	for name, data := range map[string]string{
		"v1beta1":      fmt.Sprintf(form, "v1beta1", backupHook, `"v1beta2": {"conditions": `+atHook+`}, "conditions": [{"type": "VolumeDetachSucceeded", "status": "True", "lastTransitionTime": "2026-01-01T01:00:00Z"}]`),
		"v1beta1 1.14": fmt.Sprintf(form, "v1beta1", backupHook, `"v1beta2": {"conditions": `+atHook+`}, `+newField),
		"v1beta2 1.14": fmt.Sprintf(form, "v1beta2", backupHook, `"conditions": `+atHook+`, `+newField),
	} {
		m := must(capi.Decode([]byte(data)))
		for waited, want := range map[time.Duration]bool{time.Minute: false, capi.DefaultPatience: true} {
			if due, _ := capi.K3sHook.Turn(capi.Cluster{}, &m, capi.DefaultPatience, epoch.Add(time.Hour+waited)); due != want {
				t.Errorf("%s: after %s at its hooks, due is %t", name, waited, due)
			}
		}
	}
}

func TestBesideAnOldKCPItOnlyReports(t *testing.T) {
	w := newWorld(t, membershiptest.Kubeadm(), capi.OfframpHook, capi.KCPHook)
	for i := range w.cluster.Machines {
		w.cluster.Machines[i].Spec.Version = "v1.30.9+vmware.1"
	}
	w.reach("cp-1", atHook)
	result := w.run(t, "cp-1", 0)
	if w.expect(t, result, plan.Safe, true, "cp-1", "cp-2", "cp-3"); !strings.Contains(result.Message, "KCP below Kubernetes 1.31") || w.Leader() != w.ID("cp-1") {
		t.Errorf("got %s, and %s leads", result.Plan, w.Leader())
	}
	if w.machine("cp-3").Spec.Version = "v1.31.0-rc.1"; capi.OfframpHook.Role(w.cluster) != capi.Assistant {
		t.Error("an upgrade to 1.31 does not make it an assistant")
	}
}

func TestMayDeleteAndMoveLeader(t *testing.T) {
	w := newWorld(t, membershiptest.Kubeadm(), capi.KCPHook)
	w.addFailedJoin(t, "cp-4", capi.KCPHook)
	w.Destroy("cp-3")
	w.Advance(time.Minute)
	for name, want := range map[string]plan.Verdict{"cp-1": plan.Wait, "cp-2": plan.Wait, "cp-3": plan.Proceed, "cp-4": plan.Proceed} {
		if p := must(w.gate.MayDelete(t.Context(), w.cluster, w.machine(name))); p.Verdict != want {
			t.Errorf("%s: got %v, want %s", name, p, want)
		}
	}
	if len(w.Members()) != 4 || w.Leader() != w.ID("cp-1") || !w.Record().IsZero() {
		t.Error("asking changed something")
	}
	if p := must(w.gate.MoveLeader(t.Context(), w.cluster, w.machine("cp-1"))); p.Verdict != plan.Done || w.Leader() != w.ID("cp-2") || len(w.Members()) != 4 {
		t.Errorf("got %v, and %s leads", p, w.Leader())
	}
}

func TestTheOwnersPresentPolicies(t *testing.T) {
	w := inWorld(membershiptest.ForTest(t, membershiptest.Options{Servers: 2, Machines: true}), capi.KCPHook, backupHook)
	w.gate.Patience, w.gate.ReleaseLast = capi.Forever, true
	w.reach("cp-1", atHook)
	w.reach("cp-2", atHook)
	w.Advance(time.Hour)
	waiting := w.run(t, "cp-2", 0)
	if w.expect(t, waiting, plan.OtherHooks, false, "cp-1", "cp-2"); waiting.Verdict != plan.Wait {
		t.Errorf("got %s", waiting.Plan)
	}
	backupHook.Release(w.machine("cp-2"))
	w.expect(t, w.run(t, "cp-2", 0), plan.HostNotStopped, true, "cp-1")
	w.destroy("cp-2")

	// The last one waits for its hooks too, and is then released with no look at the cluster.
	w.Kill("cp-1")
	w.expect(t, w.run(t, "cp-1", 0), plan.OtherHooks, false, "cp-1")
	backupHook.Release(w.machine("cp-1"))
	w.expect(t, w.run(t, "cp-1", 0), plan.ChecksWaived, true, "cp-1")
}

// The model's own remover has an inventory in which no host is being deleted, and a callback that stops hosts.
func TestTheMachinesOutweighAnInventory(t *testing.T) {
	w := newWorld(t, membershiptest.Kubeadm(), capi.KCPHook)
	w.gate.Remover = func(context.Context) (*membership.Remover, error) { return w.Remover(), nil }
	w.machine("cp-2").Name = "machine-2"
	capi.KCPHook.Release(w.reach("machine-2", draining))
	w.reach("cp-3", atHook)
	w.expect(t, w.run(t, "cp-3", 0), plan.WouldLoseQuorum, false, "cp-1", "cp-2", "cp-3")
	if w.expect(t, w.run(t, "machine-2", 0), plan.HostNotStopped, false, "cp-1", "cp-3"); w.Stopped("cp-2") {
		t.Error("the gate stopped a host")
	}
}

func TestAnUnknownDistroIsAVerdict(t *testing.T) {
	talos := membershiptest.Kubeadm()
	talos.Configure, talos.Register = nil, func(node *corev1.Node, _, _ string) { node.Status.NodeInfo.OSImage = "Talos (v1.11.2)" }
	w := newWorld(t, talos, capi.OfframpHook)
	w.gate.Remover = throughWorkload(t, w, &capi.Workload{})
	if p := must(w.gate.Sweep(t.Context(), w.cluster)); p.Verdict != plan.Blocked || p.Reason != plan.UnknownDistro {
		t.Errorf("got %v", p)
	}
}

func TestWithoutAnEtcdSecret(t *testing.T) {
	for name, c := range map[string]struct {
		distro    membershiptest.Distro
		nodesOnly bool
		reason    plan.Reason
	}{
		"RKE2":                {membershiptest.RKE2(0), false, plan.NeedsEtcdAccess},
		"RKE2, Nodes only":    {membershiptest.RKE2(0), true, plan.HostNotStopped},
		"kubeadm, Nodes only": {membershiptest.Kubeadm(), true, plan.NeedsEtcdAccess},
	} {
		w := newWorld(t, c.distro, capi.RKE2Hook)
		w.gate.Remover = throughWorkload(t, w, &capi.Workload{NodesOnly: c.nodesOnly})
		w.reach("cp-3", atHook)
		result, swept := w.run(t, "cp-3", time.Second), must(w.gate.Sweep(t.Context(), w.cluster))
		if result.Reason != c.reason || result.Release != (len(w.Members()) == 2) {
			t.Errorf("%s: got %v, with the members %v", name, result.Plan, w.MemberHosts())
		}
		secret := plan.Object{Kind: "Secret", Name: "edge-etcd"}
		if !result.Release && (result.Verdict != plan.Blocked || result.Object != secret || swept.Object != secret) {
			t.Errorf("%s: the step blames %s, and the sweep %s", name, result.Object, swept.Object)
		}
	}
}

// throughWorkload reaches the model's API through a Workload that has no Secrets.
func throughWorkload(t *testing.T, w *world, workload *capi.Workload) func(context.Context) (*membership.Remover, error) {
	model, config := w.Remover(), &rest.Config{Host: "https://127.0.0.1:1"}
	workload.Name, workload.Secrets, workload.Store = "edge", vault{}.get, model.Store
	workload.API = func(context.Context) (membership.Cluster, *rest.Config, error) { return model.Cluster, config, nil }
	t.Cleanup(workload.Close)
	return workload.Remover
}

func applyRelease(hook capi.Hook, m *clusterv1.Machine) *clusterv1.Machine {
	patched := &clusterv1.Machine{}
	data := must(must(jsonpatch.DecodePatch(hook.ReleasePatch(m))).Apply(must(json.Marshal(m))))
	return must(patched, json.Unmarshal(data, patched))
}
