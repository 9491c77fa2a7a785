package kubeadm

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/internal/hostscript"
	"github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/plan"
)

const (
	pki       = "/etc/kubernetes/pki/"
	kubespray = "/etc/ssl/etcd/ssl/"
)

func (adapter) Layout() distro.Layout {
	return distro.Layout{Kubeconfig: "/etc/kubernetes/admin.conf", Etcd: kubeadmPair("etcd/healthcheck-client"), EtcdOn: etcdOn, ExternalEtcd: externalEtcd}
}

// Script implements [membership.Scripter].
func (adapter) Script(step plan.Step, _ *corev1.Node) (host.Script, bool) {
	return hostscript.Distro{Manifests: "$dir/manifests", Services: "kubelet.service"}.Script(step, "/etc/kubernetes")
}

// etcdOn gives the files that the host's API server uses, wherever they are and whoever runs etcd.
func etcdOn(node *corev1.Node, pods []corev1.Pod) distro.Certificates {
	for i := range pods {
		if pod := &pods[i]; isStatic(pod) && pod.Spec.NodeName == node.Name && pod.Labels["component"] == "kube-apiserver" {
			args := commandLine(pod)
			return distro.Certificates{CA: args.flag("--etcd-cafile"), Cert: args.flag("--etcd-certfile"), Key: args.flag("--etcd-keyfile")}
		}
	}
	return distro.Certificates{}
}

// externalEtcd gives Kubespray's places, and then that of kubeadm's own guide. Kubespray
// names a pair after the host's name in its inventory, which we cannot know.
func externalEtcd(root string) (places []distro.Certificates) {
	entries, err := os.ReadDir(filepath.Join(root, kubespray))
	if errors.Is(err, fs.ErrPermission) {
		places = append(places, kubesprayPair("admin")) // Reading it tells the operator to be root.
	}
	for _, entry := range entries {
		name, isKey := strings.CutSuffix(entry.Name(), "-key.pem")
		isClient := strings.HasPrefix(name, "admin-") || strings.HasPrefix(name, "node-")
		if isKey && isClient {
			places = append(places, kubesprayPair(name))
		}
	}
	return append(places, kubeadmPair("apiserver-etcd-client"))
}

func kubeadmPair(name string) distro.Certificates {
	return distro.Certificates{CA: pki + "etcd/ca.crt", Cert: pki + name + ".crt", Key: pki + name + ".key"}
}

func kubesprayPair(name string) distro.Certificates {
	return distro.Certificates{CA: kubespray + "ca.pem", Cert: kubespray + name + ".pem", Key: kubespray + name + "-key.pem"}
}
