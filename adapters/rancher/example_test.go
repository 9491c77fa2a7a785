package rancher_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/adapters/rancher"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// Rancher's bootstrap controller removes the init node, cp-1. It has no etcd client,
// so it works from Nodes alone; give the Remover an Etcd for the full guarantees.
func Example() {
	ctx := context.Background()
	downstream, err := membershiptest.New(membershiptest.Options{Distro: membershiptest.RKE2(membershiptest.ClearsRequest), Machines: true})
	if err != nil {
		log.Fatal(err)
	}

	// Three servers, all joined through cp-1, which is being deleted.
	machines, secrets := make([]clusterv1.Machine, 3), make([]corev1.Secret, 3)
	for i, name := range downstream.MemberHosts() {
		labels := map[string]string{"rke.cattle.io/machine-name": name, "rke.cattle.io/etcd-role": "true", "rke.cattle.io/control-plane-role": "true"}
		machines[i].Name, machines[i].Labels, machines[i].Status.NodeRef.Name = name, labels, name
		capi.RancherHook.Add(&machines[i])
		secrets[i].Name, secrets[i].Labels, secrets[i].Type = name+"-machine-plan", labels, rancher.PlanSecretType
		secrets[i].Annotations = map[string]string{"rke.cattle.io/join-url": "https://" + name + ":9345", "rke.cattle.io/joined-to": "https://cp-1:9345"}
		secrets[i].Data = map[string][]byte{"plan": []byte("1"), "appliedPlan": []byte("1"), "probe-statuses": []byte("{}")}
	}
	leaving, bootstrap := &machines[0], &metav1.ObjectMeta{} // That is its RKEBootstrap.
	leaving.DeletionTimestamp = &metav1.Time{Time: downstream.Now()}
	leaving.Status.Conditions = []metav1.Condition{{Type: "Deleting", Status: "True", Reason: "WaitingForPreTerminateHook"}}

	reconcile := func() capi.Result {
		rancher.Waive(leaving, bootstrap) // During a snapshot restore, that releases it.
		topology, err := rancher.Read(machines, secrets)
		if err != nil {
			log.Fatal(err)
		}
		gate := capi.Gate{Hook: capi.RancherHook, Remover: func(context.Context) (*membership.Remover, error) {
			remover := downstream.Remover() // In Rancher, a copy of what capi.Workload gives with NodesOnly.
			remover.Etcd, remover.NodesOnly = nil, true
			remover.Inventory = func(context.Context) ([]plan.Host, error) { return topology.Hosts(), nil }
			return remover, nil
		}}
		result, err := gate.Step(ctx, capi.Cluster{Object: &clusterv1.Cluster{}, Machines: machines}, leaving)
		if err != nil {
			log.Fatal(err)
		}
		result.Plan = topology.Explain(result.Plan)
		downstream.Advance(result.RetryAfter)
		return result
	}

	// Rancher's planner elects cp-2 and writes it a new plan.
	secrets[1].Labels["rke.cattle.io/init-node"], secrets[1].Annotations["rke.cattle.io/joined-to"] = "true", ""
	secrets[1].Data["plan"] = []byte("2")
	fmt.Println(reconcile().Message)

	// It comes back, and cp-3 follows.
	secrets[1].Data["appliedPlan"] = []byte("2")
	secrets[2].Annotations["rke.cattle.io/joined-to"] = "https://cp-2:9345"
	for range 100 {
		if reconcile().Release {
			fmt.Println("released with members", downstream.MemberHosts())
			break
		}
	}
	// Output:
	// the member of cp-2 is needed once cp-1 has gone, but is being restarted; Rancher is waiting for cp-2, which has not applied its plan
	// released with members [cp-2 cp-3]
}
