//go:build kubeadm && linux

package kubeadm

import (
	"fmt"
	"os/exec"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/test/kubeadm/harness"
)

// overShell stands in for ssh.
const overShell = harness.OnHost + ` "$OFFRAMP_ADDRESS"`

// withKubeconfig returns the command as run by somebody who has nothing else.
func (s *scene) withKubeconfig(args ...string) *exec.Cmd {
	return exec.CommandContext(s.ctx, "offramp", append(args, "--kubeconfig", harness.Kubeconfig)...)
}

// sh runs a script on a host, and returns what it printed.
func (s *scene) sh(h *harness.Host, script string) string {
	s.Helper()
	out, err := h.Command(s.ctx, "sh", "-ec", script).CombinedOutput()
	if err != nil {
		s.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// wantSh requires a script to print that now.
func (s *scene) wantSh(h *harness.Host, script, want string) {
	s.Helper()
	if got := s.sh(h, script); got != want {
		s.Errorf("on %s, %s printed %q, want %q", h.Name, script, got, want)
	}
}

// awaitSh waits until it does.
func (s *scene) awaitSh(h *harness.Host, script, want string) {
	s.Helper()
	kubetest.Eventually(s, func() error {
		if got := s.sh(h, script); got != want {
			return fmt.Errorf("on %s, %s printed %q, want %q", h.Name, script, got, want)
		}
		return nil
	})
}

// Scripts that show how a host stands, and what they print for one that works.
const (
	programs    = `ps -eo comm= | grep -E '^(kube-[acs]|kubelet)' | sort | xargs`
	allPrograms = "kube-apiserver kube-controller kube-scheduler kubelet"
	manifests   = `ls -A /etc/kubernetes/manifests | xargs`
	allPods     = "etcd.yaml kube-apiserver.yaml kube-controller-manager.yaml kube-scheduler.yaml"
	// traces lists what the guard consists of.
	traces = `ls -d /var/lib/offramp /etc/systemd/system/offramp* /etc/systemd/system/*/offramp* 2>/dev/null | xargs`
)

func (s *scene) hostPods() []corev1.Pod {
	s.Helper()
	list, err := s.kube(s.Hosts()[0]).CoreV1().Pods(metav1.NamespaceSystem).List(s.ctx, metav1.ListOptions{LabelSelector: host.PodLabel})
	s.check(err)
	return list.Items
}

func (s *scene) wantNoHostPods() {
	s.Helper()
	for _, pod := range s.hostPods() {
		s.Errorf("the pod %s is left on %s", pod.Name, pod.Spec.NodeName)
	}
}
