package capi_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/adapters/capi"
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
	w := modelled(membershiptest.Distro{
		Adapter:    acme{}, // With a real cluster, this is Workload.Adapter.
		MemberName: func(host string, _ int) string { return "etcd-on-" + host },
		Register: func(node *corev1.Node, member, _ string) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, memberKey, member)
		},
	}, hook)

	result, err := w.gate.Step(context.Background(), w.cluster, w.reach("cp-1", atHook))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Release, w.MemberHosts(), w.Violations())
	// Output: true [cp-2 cp-3] []
}
