//go:build e2e && linux

package main

import (
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/membership/host"
)

// noHostAccess has Nodes on which a pod seems to start, and whose kubelets then cannot be reached.
func noHostAccess(t *testing.T, l *lab) {
	core := l.Client.CoreV1()
	enforce := func(level string) {
		patch := `{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "` + level + `"}}}`
		_, err := core.Namespaces().Patch(t.Context(), metav1.NamespaceSystem, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		must(t, err)
	}
	l.run("plan", "cp-2").want(0, "ClientsHang", "no boot ID", "!stop the API server")
	l.run("plan", "cp-2", "--host-access=none").want(0, "ClientsHang", "--host-access is none")
	l.run("remove", "cp-2", "--yes", "--stop-services", "--host-access=none").want(2, "needs host access")
	l.run("remove", "cp-2", "--yes", "--stop-services", "--stop-command=true").want(2, "stop-services")
	l.run("remove", "cp-2", "--yes", "--host-shell= ").want(2, "--host-shell is empty")
	l.run("remove", "cp-2", "--yes", "--host-access=shell").want(2, "needs --host-shell")
	l.run("remove", "cp-2", "--yes", "--host-access=pod", "--host-shell=ssh").want(2, "cannot be combined")

	for _, name := range []string{"cp-2", "cp-3"} {
		const status = `{"status": {"nodeInfo": {"bootID": "b"}, "images": [{"names": ["registry.k8s.io/pause:3.10"]}]}}`
		_, err := core.Nodes().Patch(t.Context(), name, types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status")
		must(t, err)
	}
	l.run("plan", "cp-2").want(0, "stop the API server on cp-2", "!ClientsHang")
	l.run("plan", "cp-2", "--host-shell=ssh cp-2 sudo").want(0, "--host-shell='ssh cp-2 sudo'")
	l.run("plan", "cp-2", "--host-shell=sshpass -p hunter2 ssh cp-2").want(0, "--host-shell=", "!hunter2")
	enforce("baseline")
	l.run("plan", "cp-2").want(0, "ClientsHang", "violates PodSecurity")
	l.run("remove", "cp-2", "--yes", "--host-access=pod").want(4, "HostAccessFailed", "violates PodSecurity", "--host-access none")
	l.run("remove", "cp-2", "--yes", "--stop-services").want(4, "HostAccessFailed")
	enforce("privileged")
	l.run("remove", "cp-2", "--yes", "--host-shell=echo Permission denied; exit;").want(4, "HostAccessFailed", "Permission denied")
	l.run("suspend", "cp-2", "--yes", "--host-shell=exit;").want(4, "HostAccessFailed", "!take it back")
	l.run("remove", "cp-2", "--yes", "--host-access=none", "--shift-command=false").want(1, "the shift command failed", "the member is kept")
	l.run("abort", "cp-2").want(0)
	l.has(3, "cp-1 cp-2 cp-3")

	shifted := filepath.Join(t.TempDir(), "shifted")
	l.run("remove", "cp-2", "--yes", `--shift-command=echo "$OFFRAMP_NODE" >>`+shifted).want(3, "could not reach cp-2", "ClientsHang", "HostNotStopped")
	if got := strings.TrimSpace(read(t, shifted)); got != "cp-2" {
		t.Errorf("the shift command was given %q", got)
	}
	l.has(2, "cp-1 cp-2* cp-3")
	pods, err := core.Pods(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{LabelSelector: host.PodLabel})
	if must(t, err); len(pods.Items) > 0 {
		t.Errorf("%d pods are left", len(pods.Items))
	}
}
