package kubeadm_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

func objects(config string, pods ...corev1.Pod) membership.Objects {
	return membership.Objects{
		Nodes: []corev1.Node{{
			ObjectMeta: metav1.ObjectMeta{Name: "cp-1", Labels: map[string]string{kube.ControlPlaneLabel: ""}},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}},
		Pods: pods,
		ConfigMaps: []corev1.ConfigMap{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "kubeadm-config"},
			Data:       map[string]string{"ClusterConfiguration": config},
		}},
	}
}

func staticPod(component string, command ...string) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: component + "-cp-1", Labels: map[string]string{"component": component}},
		Spec:       corev1.PodSpec{NodeName: "cp-1", Containers: []corev1.Container{{Command: command}}},
	}
}

func describe(t *testing.T, o membership.Objects) (membership.Description, plan.Host) {
	t.Helper()
	d, err := kubeadm.New().Describe(o)
	if err != nil {
		t.Fatal(err)
	}
	return d, d.Hosts[0]
}

func TestMemberIsReadFromItsPod(t *testing.T) {
	_, h := describe(t, objects("", staticPod("etcd", "etcd", "--name=cp-1", "--name", "etcd-a", "--initial-advertise-peer-urls=https://[2001:DB8::1]:2380,https://192.0.2.1:2380")))
	if h.MemberName != "etcd-a" || h.MemberAddress != "2001:db8::1" || !slices.Equal(h.Addresses, []string{"2001:db8::1", "192.0.2.1"}) {
		t.Errorf("got %+v", h)
	}
	tenant, unexpanded := staticPod("etcd", "--name=theirs"), staticPod("etcd", "--name=$(NODE)")
	tenant.Namespace = "tenant"
	if _, h := describe(t, objects("", tenant, unexpanded)); h.MemberName != "" || !h.Etcd {
		t.Errorf("got %+v", h)
	}
}

func TestUnreadyAPIServer(t *testing.T) {
	pod := staticPod("kube-apiserver")
	if _, h := describe(t, objects("", pod)); h.API != plan.Healthy {
		t.Errorf("got %q", h.API)
	}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}
	o := objects("", pod)
	if _, h := describe(t, o); h.API != plan.Unhealthy {
		t.Errorf("got %q", h.API)
	}
	o.Nodes[0].Status.Conditions[0].Status = corev1.ConditionUnknown
	if _, h := describe(t, o); h.API != plan.Unknown {
		t.Errorf("with the kubelet down, got %q", h.API)
	}
}

func TestClusterConfiguration(t *testing.T) {
	d, h := describe(t, objects("controlPlaneEndpoint: api.example.com:6443\netcd:\n  external:\n    endpoints: [https://192.0.2.9:2379]"))
	if d.Datastore != membership.External || h.Etcd || !slices.Equal(d.Endpoints, []string{"api.example.com:6443"}) {
		t.Errorf("got %+v", d)
	}
	if _, err := kubeadm.New().Describe(objects("etcd: secret")); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestExternalEtcdIsWhereEitherSourceSays(t *testing.T) {
	server := staticPod("kube-apiserver", "--advertise-address=192.0.2.1", "--etcd-servers=https://192.0.2.1:2379,https://192.0.2.2:2379")
	d, h := describe(t, objects("etcd: {external: {endpoints: ['https://192.0.2.3:2379', 'https://192.0.2.1:2379']}}", server))
	want := []string{"https://192.0.2.1:2379", "https://192.0.2.2:2379", "https://192.0.2.3:2379"}
	if !slices.Equal(d.DatastoreEndpoints, want) || !h.AnyMember || h.APIAddress != "192.0.2.1" {
		t.Errorf("got %+v", d)
	}
}

func TestWhatCannotBeSeenIsNamed(t *testing.T) {
	o := objects("", staticPod("kube-apiserver", "--etcd-servers-overrides=/events#https://192.0.2.1:2383"))
	o.ConfigMaps = nil
	if d, _ := describe(t, o); len(d.Unchecked) != 2 || d.Recognised {
		t.Errorf("got %+v", d)
	}
}
