package k3sfamily_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

func server(address string, annotations map[string]string) corev1.Node {
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: address, Labels: map[string]string{kube.EtcdLabel: "true"}, Annotations: annotations},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: address}}},
	}
}

func describe(t *testing.T, program k3sfamily.Program, nodes ...corev1.Node) []plan.Host {
	t.Helper()
	d, err := k3sfamily.Adapter{Program: program}.Describe(membership.Objects{Nodes: nodes})
	if err != nil {
		t.Fatal(err)
	}
	return d.Hosts
}

// The keys are written out, since the model shares the adapter's names for them.
func TestReadsTheDistrosOwnKeys(t *testing.T) {
	node := server("192.0.2.1", map[string]string{
		"etcd.rke2.cattle.io/node-name": "a-0000000a", "etcd.rke2.cattle.io/node-address": "192.0.2.1",
		"etcd.rke2.cattle.io/remove": "TRUE", "etcd.rke2.cattle.io/removed-node-name": "a-0000000b",
	})
	node.Finalizers = []string{"wrangler.cattle.io/node", "wrangler.cattle.io/other", "wrangler.cattle.io/managed-etcd-controller"}
	node.Status.Conditions = []corev1.NodeCondition{{Type: "EtcdIsVoter", Status: corev1.ConditionFalse, Reason: "MemberIsLearner"}}
	h := describe(t, k3sfamily.RKE2, node)[0]
	if n := h.Node; h.MemberName != "a-0000000a" || h.MemberAddress != "192.0.2.1" || !h.Etcd || h.APIServer ||
		!n.Requested || n.Acknowledged != "a-0000000b" || !n.Learner || n.MemberFailing ||
		len(n.Finalizers) != 2 || !slices.Equal(n.OtherFinalizers, []string{"wrangler.cattle.io/other"}) {
		t.Errorf("got %+v with %+v", h, h.Node)
	}
	if h := describe(t, k3sfamily.K3s, node)[0]; h.MemberName != "" || h.Node.Requested {
		t.Errorf("k3s read RKE2's annotations: %+v", h)
	}
	node.Annotations["etcd.rke2.cattle.io/remove"], node.Status.Conditions[0].Reason = "false", "Unhealthy"
	if n := describe(t, k3sfamily.RKE2, node)[0].Node; n.Requested || !n.MemberFailing {
		t.Errorf("got %+v", n)
	}
}

func TestJoinTargets(t *testing.T) {
	var got []bool
	for _, h := range describe(t, k3sfamily.K3s,
		server("192.0.2.1", map[string]string{"k3s.io/node-args": `["server","--cluster-init"]`}),
		server("192.0.2.2", map[string]string{"k3s.io/node-args": `["server","--server","https://192.0.2.9:6443"]`}),
		server("192.0.2.3", map[string]string{"k3s.io/node-args": `["server"]`, "k3s.io/node-env": `{"K3S_URL":"https://192.0.2.2:6443"}`}),
		server("192.0.2.4", nil),
	) {
		got = append(got, h.JoinTarget)
	}
	if want := []bool{true, true, false, false}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
