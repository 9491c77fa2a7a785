package rancher_test

import (
	"context"
	"fmt"
	"log"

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
	ctx, f := context.Background(), newFleet()
	f.machines[0].Status.Conditions = []metav1.Condition{{Type: "Deleting", Status: "True", Reason: "WaitingForPreTerminateHook"}}
	downstream, err := membershiptest.New(membershiptest.Options{Distro: membershiptest.RKE2(membershiptest.ClearsRequest), Machines: true})
	if err != nil {
		log.Fatal(err)
	}
	connected := downstream.Remover()

	reconcile := func() capi.Result {
		topology, err := rancher.Read(f.machines, f.secrets)
		if err != nil {
			log.Fatal(err)
		}
		gate := capi.Gate{Hook: capi.RancherHook, Remover: func(context.Context) (*membership.Remover, error) {
			return &membership.Remover{
				Adapter: connected.Adapter, Cluster: connected.Cluster, Store: connected.Store, Now: downstream.Now,
				NodesOnly: true,
				Inventory: func(context.Context) ([]plan.Host, error) { return topology.Hosts(), nil },
			}, nil
		}}
		result, err := gate.Step(ctx, capi.Cluster{Object: &clusterv1.Cluster{}, Machines: f.machines}, &f.machines[0])
		if err != nil {
			log.Fatal(err)
		}
		result.Plan = topology.Explain(result.Plan)
		downstream.Advance(result.RetryAfter)
		return result
	}

	// Rancher's planner elects cp-2 and writes it a new plan.
	delete(f.secret("cp-1").Labels, initNode)
	f.secret("cp-2").Labels[initNode] = "true"
	f.repoint("cp-2", "")
	fmt.Println(reconcile().Message)

	// It comes back, and the others follow.
	f.apply("cp-2", `{}`)
	for _, name := range []string{"cp-3", "agent"} {
		f.repoint(name, url("cp-2"))
		f.apply(name, `{}`)
	}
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
