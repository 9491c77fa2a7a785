package bridge_test

import (
	"context"
	"fmt"
	"log"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/offramp/offramp/adapters/bridge"
	"github.com/offramp/offramp/adapters/capi"
)

func Example() {
	// A controller has mgr.GetClient(), mgr.GetAPIReader() and, if it likes, its ClusterCache.
	management := fake.NewClientBuilder().Build()
	clients := bridge.Clients{Client: management, Reader: management}
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "edge"}}

	workload, err := clients.Workload(cluster)
	if err != nil {
		log.Fatal(err)
	}
	defer workload.Close()
	gate := capi.Gate{Hook: capi.KCPHook, Remover: workload.Remover}

	p, err := gate.Sweep(context.Background(), capi.Cluster{Object: cluster})
	fmt.Println(p, err)
	// Output: Wait [APIUnavailable] cannot connect to the cluster: read the kubeconfig: secrets "edge-kubeconfig" not found <nil>
}
