package kubeadm

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/offramp/offramp/internal/distro"
)

const (
	pki       = "/etc/kubernetes/pki/"
	kubespray = "/etc/ssl/etcd/ssl/"
)

func (adapter) Layout() distro.Layout {
	return distro.Layout{Kubeconfig: "/etc/kubernetes/admin.conf", Etcd: kubeadmPair("etcd/healthcheck-client"), ExternalEtcd: externalEtcd}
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
