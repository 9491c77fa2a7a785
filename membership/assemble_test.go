package membership_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/adapters/k3s"
	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

func node(name, providerID, address string) corev1.Node {
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{kube.ControlPlaneLabel: ""}},
		Spec:       corev1.NodeSpec{ProviderID: providerID},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}}},
	}
}

func TestInventoryIsJoinedToNodes(t *testing.T) {
	nodes := []corev1.Node{node("a", "vm://1", "10.0.0.1"), node("b", "", "10.0.0.2"), node("c", "", "10.0.0.2")}
	for name, tc := range map[string]struct {
		machine plan.Host
		want    string
	}{
		"by reference":                   {plan.Host{Name: "m", NodeName: "B"}, "m=b a=a c=c"},
		"by provider ID":                 {plan.Host{Name: "m", ProviderID: "vm://1"}, "m=a b=b c=c"},
		"by address":                     {plan.Host{Name: "m", Addresses: []string{"10.0.0.1"}}, "m=a b=b c=c"},
		"not by a shared address":        {plan.Host{Name: "m", Addresses: []string{"10.0.0.2"}}, "m= a=a b=b c=c"},
		"not by a reused address":        {plan.Host{Name: "m", ProviderID: "vm://2", Addresses: []string{"10.0.0.1"}}, "m= a=a b=b c=c"},
		"not when stopped":               {plan.Host{Name: "m", Life: plan.Stopped, Addresses: []string{"10.0.0.1"}}, "m= a=a b=b c=c"},
		"not when its own Node has gone": {plan.Host{Name: "a", NodeName: "gone", Addresses: []string{"10.0.0.1"}}, "a= node/a=a b=b c=c"},
	} {
		state, err := membership.Assemble(kubeadm.New(), membership.Objects{Nodes: nodes}, []plan.Host{tc.machine}, plan.Etcd{})
		must(t, err)
		var got []string
		for _, h := range state.Hosts {
			if h.Node == nil {
				h.NodeName = ""
			}
			got = append(got, fmt.Sprintf("%s=%s", h.Name, h.NodeName))
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%s: got %v, want %s", name, got, tc.want)
		}
	}
}

func TestDatastoreIsPresumedExternalOnlyWhileEtcdIsSilent(t *testing.T) {
	objects := membership.Objects{Nodes: []corev1.Node{node("a", "", "10.0.0.1")}}
	for members, want := range []bool{true, false} {
		state, err := membership.Assemble(k3s.New(), objects, nil, plan.Etcd{Members: make([]plan.Member, members)})
		if err != nil || state.ExternalDatastore != want {
			t.Errorf("with %d members: external is %t, %v", members, state.ExternalDatastore, err)
		}
	}
}
