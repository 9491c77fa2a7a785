package capi_test

import (
	"context"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	v1beta1 "sigs.k8s.io/cluster-api/api/core/v1beta1" //nolint:staticcheck // The k3s provider uses it.
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/adapters/capi/machinetest"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// The kubeadm control plane provider chooses whom to delete, sees to the member at its
// hook, and asks before it creates a Machine.
func Example_kcp() {
	ctx, scheme := context.Background(), runtime.NewScheme()
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	check(clusterv1.AddToScheme(scheme))
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "edge"}}
	machines := machinetest.Servers(cluster, "cp-1", "cp-2", "cp-3")
	for _, machine := range machines {
		capi.KCPHook.Add(machine)
	}
	management := fake.NewClientBuilder().WithScheme(scheme).WithObjects(cluster).WithObjects(machines...).Build()
	// This stands in for a capi.Workload, and for Cluster API.
	workload, err := machinetest.New(ctx, management, cluster, membershiptest.Options{})
	check(err)
	// These two choices are what KCP does without offramp.
	gate := capi.Gate{Hook: capi.KCPHook, Remover: workload.Remover, Patience: capi.Forever, ReleaseLast: true}
	reconcile := func() capi.Cluster {
		check(workload.Run(ctx, time.Second))
		c, err := workload.Read(ctx)
		check(err)
		return c
	}

	// To scale down, or in a rollout:
	c := reconcile()
	remover, err := gate.RemoverFor(ctx, c)
	check(err)
	state, err := remover.Observe(ctx)
	check(err)
	victim, err := plan.ScaleDown(state, 2, plan.Policy{})
	check(err)
	fmt.Println("scale down:", victim.Verdict, victim.Host)

	// To remediate a Machine that KCP has chosen itself:
	unhealthy := &c.Machines[0]
	may, err := gate.MayDelete(ctx, c, unhealthy)
	check(err)
	moved, err := gate.MoveLeader(ctx, c, unhealthy)
	check(err)
	fmt.Println("remediate:", may.Verdict, moved.Verdict)
	check(management.Delete(ctx, unhealthy))

	// In place of the pre-terminate hook's own code:
	c = reconcile()
	for _, machine := range c.Deleting() {
		result, err := gate.Step(ctx, c, machine)
		check(err)
		if result.Release && capi.KCPHook.Release(machine) {
			check(management.Update(ctx, machine))
		}
		fmt.Println("release:", result.Release, "-", result.Message)
	}

	// To scale up, which also clears what a failed join has left:
	remover, err = gate.RemoverFor(ctx, reconcile())
	check(err)
	join, err := remover.PrepareJoin(ctx, plan.Joiner{})
	check(err)
	fmt.Println("scale up:", join.Verdict, "with the members", workload.MemberHosts())
	// Output:
	// scale down: Proceed cp-2
	// remediate: Proceed Done
	// release: true - cp-1 has no etcd member and may be stopped
	// scale up: Proceed with the members [cp-2 cp-3]
}

// The RKE2 provider requeues until the member is seen to be gone. It can delete any
// number of Machines at once, and each one says what it is waiting for.
func Example_rke2Provider() {
	ctx, scheme := context.Background(), runtime.NewScheme()
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	check(clusterv1.AddToScheme(scheme))
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "edge"}}
	machines := machinetest.Servers(cluster, "cp-1", "cp-2", "cp-3")
	for _, machine := range machines {
		capi.RKE2Hook.Add(machine)
	}
	management := fake.NewClientBuilder().WithScheme(scheme).WithObjects(cluster).WithObjects(machines...).Build()
	workload, err := machinetest.New(ctx, management, cluster, membershiptest.Options{Distro: membershiptest.RKE2(membershiptest.ClearsRequest)})
	check(err)
	gate := capi.Gate{Hook: capi.RKE2Hook, Remover: workload.Remover}
	check(management.Delete(ctx, machines[2]))

	for requeue := time.Duration(0); ; { // Each round is one reconcile.
		check(workload.Run(ctx, requeue))
		c, err := workload.Read(ctx)
		check(err)
		if len(c.Deleting()) == 0 {
			break
		}
		machine := c.Deleting()[0]
		result, err := gate.Step(ctx, c, machine)
		check(err)
		if condition := capi.Condition(result.Plan, machine.Generation); meta.SetStatusCondition(&machine.Status.Conditions, condition) {
			fmt.Println(condition.Status, condition.Reason)
		}
		if result.Release {
			capi.RKE2Hook.Release(machine)
		}
		check(management.Update(ctx, machine))
		requeue = result.RetryAfter
	}
	// Output:
	// False AwaitingRemoval
	// True HostNotStopped
}

// The k3s provider has v1beta1 Machines. It goes on calling after the release, because
// a k3s server that restarts before its VM is destroyed joins again.
func Example_k3sProvider() {
	ctx := context.Background()
	model, err := membershiptest.New(membershiptest.Options{Distro: membershiptest.K3s(membershiptest.ClearsRequest), Machines: true})
	if err != nil {
		log.Fatal(err)
	}
	gate := capi.Gate{Hook: capi.K3sHook, Remover: func(context.Context) (*membership.Remover, error) { return model.Remover(), nil }}

	// Hook every Machine when it is made, so that one deleted by hand is held too.
	machines := make([]v1beta1.Machine, 3)
	for i, name := range []string{"cp-1", "cp-2", "cp-3"} {
		machines[i].Name, machines[i].Labels = name, map[string]string{v1beta1.MachineControlPlaneLabel: ""}
		machines[i].Status.NodeRef = &corev1.ObjectReference{Name: name}
		capi.K3sHook.Add(&machines[i])
	}
	leaving := &machines[0]
	leaving.DeletionTimestamp = &metav1.Time{Time: model.Now()}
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
			fmt.Println("released with members", model.MemberHosts())
		}
		model.Advance(result.RetryAfter)
		if !capi.K3sHook.Holds(leaving) && len(model.Members()) > 2 {
			fmt.Println("cp-1 has returned")
			_, _ = gate.Step(ctx, cluster, cluster.Deleting()[0])
			break
		}
	}
	fmt.Println("members", model.MemberHosts())
	// Output:
	// released with members [cp-2 cp-3]
	// cp-1 has returned
	// members [cp-2 cp-3]
}

// A controller that has a controller-runtime client gets a Workload from package bridge instead.
func ExampleWorkload() {
	management := kubernetes.NewForConfigOrDie(&rest.Config{Host: "https://management.example"})
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "edge"}}

	workload := &capi.Workload{
		Name: cluster.Name,
		Secrets: func(ctx context.Context, name string) (*corev1.Secret, error) {
			return management.CoreV1().Secrets(cluster.Namespace).Get(ctx, name, metav1.GetOptions{})
		},
		Store: capi.MovableStore(management.CoreV1().ConfigMaps(cluster.Namespace), management.CoordinationV1().Leases(cluster.Namespace), cluster),
	}
	defer workload.Close()
	gate := capi.Gate{Hook: capi.KCPHook, Remover: workload.Remover}

	// Nothing connects until it has to, and a cluster that is being deleted needs no call.
	cluster.DeletionTimestamp = &metav1.Time{}
	p, err := gate.Sweep(context.Background(), capi.Cluster{Object: cluster})
	fmt.Println(p.Reason, err)
	// Output: ClusterDeleted <nil>
}
