package capi_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	v1beta1 "sigs.k8s.io/cluster-api/api/core/v1beta1" //nolint:staticcheck // The k3s provider uses it.
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// modelled stands in for a real cluster of three servers, which a controller would
// reach through a Workload.
func modelled(distro membershiptest.Distro, hook capi.Hook) *world {
	return inWorld(must(membershiptest.New(membershiptest.Options{Distro: distro, Machines: true})), hook)
}

// The kubeadm control plane provider chooses whom to delete, sees to the member at its
// hook, and asks before it creates a Machine.
func Example_kcp() {
	ctx, w := context.Background(), modelled(membershiptest.Kubeadm(), capi.KCPHook)
	cluster, gate := w.cluster, capi.Gate{Hook: capi.KCPHook, Remover: w.gate.Remover}

	// To scale down:
	remover, err := gate.RemoverFor(ctx, cluster)
	if err != nil {
		log.Fatal(err)
	}
	state, err := remover.Observe(ctx)
	if err != nil {
		log.Fatal(err)
	}
	victim, err := plan.ScaleDown(state, 2, plan.Policy{})
	if err != nil || victim.Verdict != plan.Proceed {
		log.Fatal(victim, err)
	}
	fmt.Println("delete", victim.Host)
	w.reach(victim.Host, atHook) // Cluster API drains it.

	// In place of the pre-terminate hook's own code:
	for _, machine := range cluster.Deleting() {
		result, err := gate.Step(ctx, cluster, machine)
		if err != nil {
			log.Fatal(err)
		}
		if result.Release {
			capi.KCPHook.Release(machine) // And patch the Machine.
		}
		fmt.Println("release:", result.Release, "-", result.Message)
	}
	w.destroy(victim.Host)

	// To scale up, which also clears what a failed join has left:
	if remover, err = gate.RemoverFor(ctx, w.cluster); err != nil {
		log.Fatal(err)
	}
	join, err := remover.PrepareJoin(ctx, plan.Joiner{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(join.Verdict, join.Reason)
	// Output:
	// delete cp-2
	// release: true - cp-2 has no etcd member and may be stopped
	// Proceed MayJoin
}

// The RKE2 provider requeues until the member is seen to be gone. It can delete any
// number of Machines at once, and each one says what it is waiting for.
func Example_rke2Provider() {
	ctx, w := context.Background(), modelled(membershiptest.RKE2(membershiptest.ClearsRequest), capi.RKE2Hook)
	cluster, gate := w.cluster, capi.Gate{Hook: capi.RKE2Hook, Remover: w.gate.Remover}
	machine := w.reach("cp-3", atHook)

	for capi.RKE2Hook.Holds(machine) { // Each round is one reconcile.
		result, err := gate.Step(ctx, cluster, machine)
		if err != nil {
			log.Fatal(err)
		}
		if condition := capi.Condition(result.Plan, machine.Generation); meta.SetStatusCondition(&machine.Status.Conditions, condition) {
			fmt.Println(condition.Status, condition.Reason)
		}
		if result.Release {
			capi.RKE2Hook.Release(machine)
		}
		w.Advance(result.RetryAfter) // return ctrl.Result{RequeueAfter: result.RetryAfter}
	}
	// Output:
	// False AwaitingRemoval
	// True HostNotStopped
}

// The k3s provider has v1beta1 Machines. It goes on calling after the release, because
// a k3s server that restarts before its VM is destroyed joins again.
func Example_k3sProvider() {
	ctx, w := context.Background(), modelled(membershiptest.K3s(membershiptest.ClearsRequest), capi.K3sHook)
	gate := capi.Gate{Hook: capi.K3sHook, Remover: w.gate.Remover}

	// Hook every Machine when it is made, so that one deleted by hand is held too.
	machines := make([]v1beta1.Machine, 3)
	for i, name := range []string{"cp-1", "cp-2", "cp-3"} {
		machines[i].Name, machines[i].Labels = name, map[string]string{v1beta1.MachineControlPlaneLabel: ""}
		machines[i].Status.NodeRef = &corev1.ObjectReference{Name: name}
		capi.K3sHook.Add(&machines[i])
	}
	leaving := &machines[0]
	leaving.DeletionTimestamp = &metav1.Time{Time: w.Now()}
	leaving.Status.Conditions = v1beta1.Conditions{{Type: v1beta1.PreTerminateDeleteHookSucceededCondition, Status: corev1.ConditionFalse}}

	for range 100 { // Each round is one reconcile, until the Machine has gone.
		cluster := capi.Cluster{Object: &clusterv1.Cluster{}} // Copy the ObjectMeta, paused and the endpoint.
		for i := range machines {
			converted, err := capi.FromV1beta1(&machines[i])
			if err != nil {
				log.Fatal(err)
			}
			cluster.Machines = append(cluster.Machines, converted)
		}
		result, err := gate.Step(ctx, cluster, cluster.Deleting()[0])
		if err != nil {
			log.Fatal(err)
		}
		if result.Release && capi.K3sHook.Release(leaving) {
			fmt.Println("released with members", w.MemberHosts())
		}
		w.Advance(result.RetryAfter)
		if !capi.K3sHook.Holds(leaving) && len(w.Members()) > 2 {
			fmt.Println("cp-1 has returned")
			_, _ = gate.Step(ctx, cluster, cluster.Deleting()[0])
			break
		}
	}
	fmt.Println("members", w.MemberHosts())
	// Output:
	// released with members [cp-2 cp-3]
	// cp-1 has returned
	// members [cp-2 cp-3]
}

func ExampleWorkload() {
	management := kubernetes.NewForConfigOrDie(&rest.Config{Host: "https://management.example"})
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "edge"}}

	workload := &capi.Workload{
		Name: cluster.Name,
		Secrets: func(ctx context.Context, name string) (*corev1.Secret, error) {
			return management.CoreV1().Secrets(cluster.Namespace).Get(ctx, name, metav1.GetOptions{})
		},
		Store: capi.RecordStore(management.CoordinationV1().Leases(cluster.Namespace), cluster),
	}
	defer workload.Close()
	gate := capi.Gate{Hook: capi.KCPHook, Remover: workload.Remover}

	// Nothing connects until it has to, and a cluster that is being deleted needs no call.
	cluster.DeletionTimestamp = &metav1.Time{}
	p, err := gate.Sweep(context.Background(), capi.Cluster{Object: cluster})
	fmt.Println(p.Reason, err)
	// Output: ClusterDeleted <nil>
}
