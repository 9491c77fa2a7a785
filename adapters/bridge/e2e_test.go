//go:build e2e

package bridge_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/offramp/offramp/adapters/bridge"
	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/internal/testing/capitest"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// cache has a connection to one cluster.
type cache struct {
	client client.Client
	config *rest.Config
}

func (c cache) GetUncachedClient(context.Context, client.ObjectKey) (client.Client, error) {
	return c.client, nil
}

func (c cache) GetRESTConfig(context.Context, client.ObjectKey) (*rest.Config, error) {
	return c.config, nil
}

// The controller has no Secret to read: it has its own client, and TLS settings like KCP's.
func TestARemovalThroughTheControllersOwnClients(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cluster, object := capitest.NewWorkload(t, capitest.K3s), capitest.NewCluster("fleet", "edge")
	cluster.Lead("cp-1")
	remote, err := client.New(cluster.Config, client.Options{})
	must(err)
	management := fake.NewClientBuilder().Build()
	workload, err := bridge.Clients{Client: management, Reader: management, Cache: cache{remote, cluster.Config}}.Workload(object)
	must(err)
	defer workload.Close()
	unverified := cluster.Etcd.TLS().Clone()
	unverified.InsecureSkipVerify = true
	workload.Etcd.TLS, err = etcd.Verified(unverified)
	must(err)

	c := capi.Cluster{Object: object}
	for _, name := range cluster.WithMembers() {
		m := capitest.NewMachine(object, name)
		m.Status.NodeRef.Name = name
		capi.K3sHook.Add(m)
		c.Machines = append(c.Machines, *m)
	}
	now := metav1.Now()
	leaving := &c.Machines[0]
	leaving.DeletionTimestamp = &now
	leaving.Status.Conditions = []metav1.Condition{{Type: clusterv1.MachineDeletingCondition, Status: metav1.ConditionTrue, Reason: clusterv1.MachineDeletingWaitingForPreTerminateHookReason}}
	gate := capi.Gate{Hook: capi.K3sHook, Remover: workload.Remover}
	kubetest.Eventually(t, func() error {
		result, err := gate.Step(t.Context(), c, leaving)
		if must(err); !result.Release {
			return fmt.Errorf("it is held: %s", result.Plan)
		}
		return nil
	})
	if members := cluster.WithMembers(); !slices.Equal(members, []string{"cp-2", "cp-3"}) {
		t.Errorf("the members are %v", members)
	}
	var record corev1.ConfigMap
	must(management.Get(t.Context(), client.ObjectKey{Namespace: "fleet", Name: "edge-offramp"}, &record))
	if owners := record.OwnerReferences; len(owners) != 1 || owners[0].Kind != "Cluster" {
		t.Errorf("clusterctl would not move a ConfigMap that is owned by %v", owners)
	}

	// The same connection serves the steps that a Gate leaves to Cluster API.
	cluster.TurnOff("cp-1")
	remover, err := gate.RemoverFor(t.Context(), c)
	must(err)
	p, err := remover.Run(t.Context(), plan.Request{Host: leaving.Name, SkipDrain: true, HostStopped: true})
	must(err)
	if err := remote.Get(t.Context(), client.ObjectKey{Name: "cp-1"}, &corev1.Node{}); p.Verdict != plan.Done || err == nil {
		t.Errorf("got %v, and the Node remains", p)
	}
}
