//go:build e2e && linux

package host_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership/host"
)

// pods is a real API server with a kubelet that says that pods run, and has no port for an exec.
type pods struct {
	*testing.T
	*kubetest.Cluster
	node *corev1.Node
}

func (s pods) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s pods) access(user string) *host.Pod {
	config := rest.CopyConfig(s.Config)
	config.Impersonate.UserName = user
	access, err := host.NewPod(config, host.PodOptions{})
	s.must(err)
	return access
}

func (s pods) list() []corev1.Pod {
	list, err := s.Client.CoreV1().Pods(metav1.NamespaceSystem).List(s.Context(), metav1.ListOptions{LabelSelector: host.PodLabel})
	s.must(err)
	return list.Items
}

func (s pods) wantRefused(err error, says string) {
	s.Helper()
	if !errors.Is(err, host.ErrRefused) || !strings.Contains(err.Error(), says) || len(s.list()) > 0 {
		s.Errorf("got %v and %d pods, want a refusal that says %q", err, len(s.list()), says)
	}
}

func TestPods(t *testing.T) {
	cluster := kubetest.New(t, kubetest.Options{Kubelet: true})
	node, err := kubetest.AddNode(t.Context(), cluster.Client, "cp-1", nil)
	if err != nil {
		t.Fatal(err)
	}
	node.Status.NodeInfo = corev1.NodeSystemInfo{BootID: "b", MachineID: "m"}
	node.Status.Images = []corev1.ContainerImage{{Names: []string{"stranger.test/pause:1"}}, {Names: []string{"registry.k8s.io/pause:3.10"}}}
	for name, test := range map[string]func(pods){
		"RBAC": testRBAC, "images": testImages, "least privilege": testLeastPrivilege, "after a crash": testAfterACrash,
	} {
		t.Run(name, func(t *testing.T) { test(pods{t, cluster, node.DeepCopy()}) })
	}
}

func testRBAC(s pods) {
	rbac := s.Client.RbacV1()
	role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: "operator"}}
	_, err := rbac.Roles(metav1.NamespaceSystem).Create(s.Context(), role, metav1.CreateOptions{})
	s.must(err)
	_, err = rbac.RoleBindings(metav1.NamespaceSystem).Create(s.Context(), &rbacv1.RoleBinding{
		ObjectMeta: role.ObjectMeta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: role.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: role.Name}},
	}, metav1.CreateOptions{})
	s.must(err)
	access := s.access(role.Name)
	s.wantRefused(host.Check(s.Context(), access, s.node), "cannot create resource")

	for _, c := range []struct{ pods, exec, says string }{
		{"create list watch delete", "get", "may not get and create pods/exec"},
		{"create list watch", "get create", "may not delete pods"},
		{"create list watch delete", "get create", ""},
	} {
		role.Rules = []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: strings.Fields(c.pods)},
			{APIGroups: []string{""}, Resources: []string{"pods/exec"}, Verbs: strings.Fields(c.exec)},
		}
		_, err = rbac.Roles(metav1.NamespaceSystem).Update(s.Context(), role, metav1.UpdateOptions{})
		s.must(err)
		kubetest.Eventually(s, func() error {
			err := host.Check(s.Context(), access, s.node)
			if err != nil && (c.says == "" || !strings.Contains(err.Error(), c.says)) {
				return err
			}
			return nil
		})
		if c.says != "" {
			_, err = host.ReadFiles(s.Context(), access, s.node, "/key")
			s.wantRefused(err, c.says)
		}
	}
	if len(s.list()) > 0 {
		s.Error("a check created a pod")
	}
}

func testImages(s pods) {
	access := s.access("")
	s.node.Status.Images = s.node.Status.Images[:1]
	s.wantRefused(host.Check(s.Context(), access, s.node), "no pause image")

	for name, mirror := range map[string]bool{"a-pretender": false, "etcd-cp-1": true} {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"component": "etcd"}},
			Spec:       corev1.PodSpec{NodeName: s.node.Name, Containers: []corev1.Container{{Name: "etcd", Image: name}}},
		}
		if mirror {
			pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "x"}
		}
		_, err := s.Client.CoreV1().Pods(metav1.NamespaceSystem).Create(s.Context(), pod, metav1.CreateOptions{})
		s.must(err)
	}
	_, err := access.Relay(s.Context(), s.node)
	if s.must(err); s.list()[0].Spec.Containers[0].Image != "etcd-cp-1" {
		s.Errorf("the image is %s", s.list()[0].Spec.Containers[0].Image)
	}
	s.must(access.Close())
}

func testLeastPrivilege(s pods) {
	access := s.access("")
	_, err := access.Relay(s.Context(), s.node)
	s.must(err)
	if _, err := access.Open(s.Context(), s.node, host.Needs{Systemd: true}); err == nil {
		s.Fatal("this kubelet ran a shell")
	}
	if _, err := host.ReadFiles(s.Context(), access, s.node, "/pki/client.key"); err == nil {
		s.Fatal("this kubelet ran a shell")
	}
	want := map[string]string{
		"relay":  "",
		"read":   "/etc/machine-id /pki/client.key",
		"change": "/etc/machine-id /run/systemd /run/offramp-host:rw",
	}
	for _, pod := range s.list() {
		purpose, c := pod.Labels[host.PodLabel], pod.Spec.Containers[0]
		var mounts []string
		for _, m := range c.VolumeMounts {
			if !m.ReadOnly {
				mounts = append(mounts, m.MountPath+":rw")
			} else if !slices.Contains([]string{"/usr", "/bin", "/lib", "/lib64"}, m.MountPath) {
				mounts = append(mounts, m.MountPath)
			}
		}
		if got := strings.Join(mounts, " "); got != want[purpose] || pod.Spec.HostPID != (purpose == "change") {
			s.Errorf("the pod to %s mounts %q, and sees the host's processes: %t", purpose, got, pod.Spec.HostPID)
		}
		security := c.SecurityContext
		powerless := security.Privileged == nil && len(security.Capabilities.Add) == 0 && slices.Contains(security.Capabilities.Drop, "ALL")
		if !powerless || *pod.Spec.AutomountServiceAccountToken || (*security.RunAsUser == 0) == (purpose == "relay") {
			s.Errorf("the pod to %s has too much power: %v", purpose, security)
		}
		if c.ImagePullPolicy != corev1.PullNever || c.Image != "registry.k8s.io/pause:3.10" || pod.Spec.ActiveDeadlineSeconds == nil || pod.OwnerReferences[0].UID != s.node.UID {
			s.Errorf("the pod to %s may pull, or outlast us", purpose)
		}
		delete(want, purpose)
	}
	if s.must(access.Close()); len(want) > 0 || len(s.list()) > 0 {
		s.Errorf("no pod was seen for %v, or %d are left", want, len(s.list()))
	}
}

func testAfterACrash(s pods) {
	crashed, next := s.access(""), s.access("")
	_, _ = crashed.Open(s.Context(), s.node, host.Needs{Systemd: true}) // Its pod starts.
	name, err := crashed.Relay(s.Context(), s.node)
	s.must(err)
	for _, pod := range s.list() {
		if pod.Name == name {
			s.Kubelet.Cut(s.node.Name)
			defer s.Kubelet.Restore(s.node.Name)
			pod.Status.Phase = corev1.PodFailed
			_, err = s.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(s.Context(), &pod, metav1.UpdateOptions{})
			s.must(err)
		}
	}
	// No pod could start now, so it takes over the one that runs. It clears away the one that has ended.
	if _, err := next.Open(s.Context(), s.node, host.Needs{Systemd: true}); err == nil || !strings.Contains(err.Error(), "run a shell") || len(s.list()) != 1 {
		s.Errorf("got %v, and %d pods", err, len(s.list()))
	}
	if s.must(next.Close()); len(s.list()) > 0 {
		s.Error("a pod is left")
	}
}
