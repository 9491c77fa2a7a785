package membershiptest

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// Conformance checks an adapter against the model of its distro, in subtests.
func Conformance(t *testing.T, distro Distro) {
	t.Helper()
	t.Run("describes its Nodes", func(t *testing.T) {
		if err := checkDescription(distro); err != nil {
			t.Error(err)
		}
	})
	for _, s := range conformanceScenarios(distro) {
		t.Run(s.Name, func(t *testing.T) {
			if err := s.Play(t.Context(), Drive); err != nil {
				t.Error(err)
			}
		})
	}
}

// conformanceScenarios returns the scenarios that [Conformance] plays.
func conformanceScenarios(distro Distro) []Scenario {
	var shrink []Act
	for _, name := range hosts(1, 2, 3, 4) {
		shrink = append(shrink, removes(name, after(time.Minute), try((*Cluster).Lead, name), pods(name)))
	}
	keep := func(c *Cluster, name string) {
		c.EditNode(name, func(n *corev1.Node) { n.Finalizers = append([]string{"example.com/keep"}, n.Finalizers...) })
	}
	scenarios := []Scenario{
		{Name: "five to one through the leader", Options: Options{Servers: 5}, Acts: shrink, Members: hosts(5)},
		{
			Name: "a frozen member",
			Acts: []Act{refuses("cp-2", plan.WouldLoseQuorum, "cp-3", to((*Cluster).Freeze, "cp-3")), removes("cp-3")}, Members: hosts(1, 2),
		},
		{
			Name: "a host that is slow to stop", Options: Options{StopTakes: 2 * time.Minute},
			Acts: []Act{removes("cp-3"), removes("cp-2")}, Members: hosts(1),
		},
		{
			Name: "no controller",
			Acts: []Act{removes("cp-3", controllerDown), removes("cp-2")}, Members: hosts(1),
		},
		{
			Name: "a degraded cluster", Options: Options{Servers: 4},
			Acts: []Act{removes("cp-3", controllerDown, to((*Cluster).Kill, "cp-4"))}, Members: hosts(1, 2, 4),
		},
		{
			Name: "a failed join", Options: Options{Machines: true},
			Acts: []Act{removes("cp-4", try((*Cluster).FailJoin, "cp-4"))}, Members: hosts(1, 2, 3),
		},
		{
			Name: "another controller's finalizer",
			Acts: []Act{removes("cp-3", controllerDown, to(keep, "cp-3")).then(expect("only that finalizer is left", func(c *Cluster) bool {
				return c.Node("cp-3") != nil && len(c.Node("cp-3").Finalizers) == 1
			}))},
			Members: hosts(1, 2),
		},
		{
			Name: "a worker", Options: Options{Workers: 1},
			Acts: []Act{refuses("worker-1", plan.NotControlPlane, "worker-1")}, Members: hosts(1, 2, 3),
		},
	}
	for i := range scenarios {
		scenarios[i].Options.Distro = distro
	}
	return scenarios
}

func checkDescription(distro Distro) error {
	c, err := New(Options{Distro: distro, Workers: 1})
	if err != nil {
		return err
	}
	adapter := distro.Adapter
	if _, ok := adapter.(membership.Requester); !ok && adapter.Traits().RemovalByRequest {
		return errors.New("the adapter declares removal by request, but is not a membership.Requester")
	}
	if !adapter.Recognises(c.Node("cp-1")) {
		return errors.New("the adapter does not recognise its own control-plane Node")
	}
	if _, err := adapter.Describe(membership.Objects{Nodes: []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "bare"}}}}); err != nil {
		return errors.New("the adapter cannot describe a bare Node with no other objects: " + err.Error())
	}
	objects := membership.Objects{Nodes: []corev1.Node{*c.Node("cp-1"), *c.Node("worker-1")}}
	d, err := adapter.Describe(objects)
	switch {
	case err != nil:
		return err
	case !reflect.DeepEqual(&objects.Nodes[0], c.Node("cp-1")):
		return errors.New("the adapter changes the Nodes that it describes")
	case len(d.Hosts) != 2 || !d.Hosts[0].Etcd || !d.Hosts[0].APIServer || d.Hosts[1].Etcd || d.Hosts[1].APIServer:
		return errors.New("the adapter must give one host for each Node, in order, with its roles")
	}
	state, err := c.Remover().Observe(context.Background())
	if err != nil {
		return err
	}
	report, err := plan.Audit(state, plan.Policy{})
	if err == nil && len(report.Findings) > 0 {
		return errors.New("a healthy cluster has a finding: " + report.Findings[0].Message)
	}
	return err
}
