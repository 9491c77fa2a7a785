package machinetest_test

import (
	"context"
	"fmt"
	"log"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/offramp/offramp/adapters/capi/machinetest"
	"github.com/offramp/offramp/membership/membershiptest"
)

// A Machine that no hook holds is destroyed with its member, and a test would fail.
func Example() {
	ctx, scheme := context.Background(), runtime.NewScheme()
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	check(clusterv1.AddToScheme(scheme))
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "edge"}}
	machines := machinetest.Servers(cluster, "edge-a", "edge-b")
	management := fake.NewClientBuilder().WithScheme(scheme).WithObjects(cluster).WithObjects(machines...).Build()
	workload, err := machinetest.New(ctx, management, cluster, membershiptest.Options{})
	check(err)

	check(management.Delete(ctx, machines[1]))
	check(workload.Run(ctx, 0))
	fmt.Println(workload.Violations()[0])
	// Output: LostQuorum: edge-b was stopped
}
