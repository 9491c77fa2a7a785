//go:build e2e && linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/testing/kubetest"
)

// These scenes of TestLive are of clusters that are not what they seem.

func (l *lab) addNode(node *corev1.Node) {
	_, err := l.Client.CoreV1().Nodes().Create(l.t.Context(), node, metav1.CreateOptions{})
	must(l.t, err)
}

// stopper returns flags for a stop command, and a check that it has not run.
func stopper(t *testing.T) (flag string, wantUnused func()) {
	mark := filepath.Join(t.TempDir(), "stopped")
	return "--stop-command=echo $OFFRAMP_ADDRESS >" + mark, func() {
		t.Helper()
		if address, err := os.ReadFile(mark); err == nil {
			t.Fatalf("the stop command ran, for %s", address)
		}
	}
}

func addressGoesToAWorker(t *testing.T, l *lab) {
	stop, wantUnused := stopper(t)
	l.lead("cp-1")
	id, worker := l.id("cp-3"), serverNode("kubeadm", "worker", "", l.address("cp-3"))
	l.etcd.Kill(id)
	_, err := l.Client.CoreV1().Nodes().PatchStatus(t.Context(), "cp-3", []byte(`{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`))
	must(t, err)
	worker.Labels = nil
	l.addNode(worker)

	l.run("remove", "--member", id.String(), "--yes", stop).want(4, "AddressReused", "now belongs to worker", "--host-stopped")
	l.has(2, "cp-1 cp-2 cp-3 worker")
	l.run("remove", "cp-3", "--yes", "--host-stopped").want(0, "DONE")
	l.has(2, "cp-1 cp-2 worker")
	wantUnused()
}

func anotherClustersEtcd(t *testing.T, l *lab) {
	other := startEtcd(t, "kubeadm", 3)
	flags := append(certificateFlags(other), "--kubeconfig="+l.Kubeconfig, "--etcd-endpoints="+strings.Join(other.Endpoints(), ","), "--yes")
	run(t, append([]string{"remove", "cp-3"}, flags...)...).want(4, "DifferentCluster")
	run(t, append([]string{"remove", "--member", other.ID("cp-3").String()}, flags...)...).want(4, "DifferentCluster")
	has(t, l.Client, other, 3, "cp-1 cp-2 cp-3")
}

func etcdOnTheHosts(t *testing.T, l *lab) {
	configMaps := l.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	_, err := configMaps.Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "kubeadm-config"},
		Data:       map[string]string{"ClusterConfiguration": "etcd:\n  external:\n    endpoints:\n    - " + strings.Join(l.etcd.Endpoints(), "\n    - ")},
	}, metav1.CreateOptions{})
	must(t, err)
	t.Cleanup(func() { must(t, configMaps.Delete(context.Background(), "kubeadm-config", metav1.DeleteOptions{})) })

	root, c := t.TempDir(), l.etcd.Credentials()
	l.flags = []string{"--kubeconfig", l.Kubeconfig, "--host-root", root, "--probe-timeout=10s"}
	l.run("remove", "cp-3", "--yes", "--stop-command=true").want(2, "no way to reach etcd")
	l.has(3, "cp-1 cp-2 cp-3")

	for name, source := range map[string]string{"ca.pem": c.CAFile, "admin-node1.pem": c.CertFile, "admin-node1-key.pem": c.KeyFile} {
		write(t, filepath.Join(root, "etc/ssl/etcd/ssl", name), read(t, source))
	}
	l.run("remove", "cp-3", "--yes", "--stop-command=true").want(0, "DONE")
	l.has(2, "cp-1 cp-2")
}

func twoPrompts(_ *testing.T, l *lab) {
	first := l.startOnTerminal("remove", "cp-2", "--stop-command=true").await("[y/N]")
	second := l.startOnTerminal("remove", "cp-3", "--stop-command=true").await("[y/N]")
	first.enter("y\n").wait().want(0, "DONE")
	second.enter("y\n").wait().want(4, "NeedsConfirmation", "1 voter, not 2")
	l.has(2, "cp-1 cp-3")
}

func rebuiltHost(t *testing.T, l *lab) {
	address := l.address("cp-3")
	l.run("remove", "cp-3", "--yes").want(3, "--host-stopped cp-3")
	id := l.addLearner(address)
	must(t, l.etcd.Start(t.Context(), id, "cp-3"))
	kubetest.Eventually(t, func() error { return l.etcd.Promote(t.Context(), id) })
	l.patch("cp-3", `{"spec":{"unschedulable":false}}`)

	l.run("remove", "cp-3", "--yes", "--host-stopped").want(4, "HostStillRuns")
	l.has(3, "cp-1 cp-2 cp-3")
	l.addPod("cp-3", "new")
	l.run("remove", "cp-3", "--yes").want(4, "default/new")
	l.has(3, "cp-1 cp-2 cp-3")
}

// longDrain lasts longer than the loop goes without looking at the cluster.
func longDrain(t *testing.T, l *lab) {
	attachments, volume := l.Client.StorageV1().VolumeAttachments(), "data"
	attachment, err := attachments.Create(t.Context(), &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "stuck"},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: "example.com", NodeName: "cp-3", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume},
		},
	}, metav1.CreateOptions{})
	must(t, err)
	attachment.Status.Attached = true
	_, err = attachments.UpdateStatus(t.Context(), attachment, metav1.UpdateOptions{})
	must(t, err)
	l.run("remove", "cp-3", "--yes", "--detach-timeout=12s", fmt.Sprint("--timeout=", kubetest.Patience)).want(4, "Draining", "data")
	l.has(3, "cp-1 cp-2 cp-3*")

	// What was drained once is not taken to be empty still.
	must(t, attachments.Delete(t.Context(), "stuck", metav1.DeleteOptions{}))
	l.run("remove", "cp-3", "--yes").want(3, "HostNotStopped")
	l.addPod("cp-3", "late")
	l.run("remove", "cp-3", "--yes", "--stop-command=true").want(4, "default/late")
	l.has(2, "cp-1 cp-2 cp-3*")
}
