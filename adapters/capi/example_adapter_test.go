package capi_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/adapters/capi/machinetest"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// acme is a distro whose servers name their members in an annotation.
type acme struct{}

const memberKey = "acme.example/etcd-member"

func (acme) Name() string                   { return "acme" }
func (acme) Traits() plan.Traits            { return plan.Traits{} }
func (acme) Reads() membership.Reads        { return membership.Reads{} }
func (acme) Recognises(n *corev1.Node) bool { return n.Annotations[memberKey] != "" }

func (acme) Describe(objects membership.Objects) (membership.Description, error) {
	var d membership.Description
	for i := range objects.Nodes {
		node := &objects.Nodes[i]
		host := membership.HostOf(node)
		host.MemberName = node.Annotations[memberKey]
		host.Etcd = host.APIServer || host.MemberName != ""
		d.Hosts = append(d.Hosts, host)
	}
	return d, nil
}

// The provider of a fourth distro brings its own adapter and its own hook.
func Example_otherDistro() {
	const hook capi.Hook = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/acme"
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, scheme := context.Background(), runtime.NewScheme()
	check(clusterv1.AddToScheme(scheme))
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "edge"}}
	machines := machinetest.Servers(cluster, "cp-1", "cp-2", "cp-3")
	hook.Add(machines[0])
	management := fake.NewClientBuilder().WithScheme(scheme).WithObjects(cluster).WithObjects(machines...).Build()
	workload, err := machinetest.New(ctx, management, cluster, membershiptest.Options{Distro: membershiptest.Distro{
		Adapter:    acme{}, // With a real cluster, this is Workload.Adapter.
		MemberName: func(host string, _ int) string { return "etcd-on-" + host },
		Register: func(node *corev1.Node, member, _ string) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, memberKey, member)
		},
	}})
	check(err)
	check(management.Delete(ctx, machines[0]))
	check(workload.Run(ctx, 0))

	c, err := workload.Read(ctx)
	check(err)
	result, err := capi.Gate{Hook: hook, Remover: workload.Remover}.Step(ctx, c, c.Deleting()[0])
	check(err)
	fmt.Println(result.Release, workload.MemberHosts(), workload.Violations())
	// Output: true [cp-2 cp-3] []
}
