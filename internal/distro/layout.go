package distro

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/membership"
)

// LocalEtcd is where every distro's etcd listens on its own host.
const LocalEtcd = "https://127.0.0.1:2379"

// Installation is also implemented by an adapter that knows how its distro is laid out.
type Installation interface{ Layout() Layout }

// Layout says where a distro keeps things, and what to tell its operators. Every field is optional.
type Layout struct {
	// Title is the distro's name in a sentence, if that differs from the adapter's Name.
	Title string
	// Kubeconfig is the administrator's, on a control-plane host.
	Kubeconfig string
	// Etcd are a client's certificates for the distro's own etcd, on a control-plane host.
	Etcd Certificates
	// EtcdOn says where they are on a Node's host, by that Node and the adapter's pods. It is zero if the host has none.
	EtcdOn func(node *corev1.Node, pods []corev1.Pod) Certificates
	// ExternalEtcd lists where a host may have them for an etcd that the distro does not manage.
	ExternalEtcd func(root string) []Certificates
	// EtcdProxy selects the pods in kube-system that relay a port-forward to their Node's
	// etcd. Without it, a port-forward goes to the static pod etcd-NODE.
	EtcdProxy string
	// Recovery says how to start again after quorum is lost, if not by etcd's own procedure.
	Recovery string
}

// Certificates are the paths that etcdctl takes as --cacert, --cert and --key.
type Certificates struct{ CA, Cert, Key string }

// LayoutOf returns the zero Layout for an adapter that has none, or is nil.
func LayoutOf(adapter membership.Adapter) Layout {
	if installation, ok := adapter.(Installation); ok {
		return installation.Layout()
	}
	return Layout{}
}

// OnHost returns the first adapter whose etcd certificates are on the host mounted at root,
// and their paths there. The adapter is nil if that is not a control-plane host.
func OnHost(root string, adapters []membership.Adapter) (membership.Adapter, Certificates) {
	for _, adapter := range adapters {
		layout := LayoutOf(adapter)
		places := []Certificates{layout.Etcd}
		if layout.ExternalEtcd != nil {
			places = append(places, layout.ExternalEtcd(root)...)
		}
		if i := slices.IndexFunc(places, func(c Certificates) bool { return hostHas(root, c.Cert) }); i >= 0 {
			c := places[i]
			return adapter, Certificates{filepath.Join(root, c.CA), filepath.Join(root, c.Cert), filepath.Join(root, c.Key)}
		}
	}
	return nil, Certificates{}
}

// Kubeconfig returns the path of the first adapter's kubeconfig that the host has, or "".
func Kubeconfig(root string, adapters []membership.Adapter) string {
	for _, adapter := range adapters {
		if path := LayoutOf(adapter).Kubeconfig; hostHas(root, path) {
			return filepath.Join(root, path)
		}
	}
	return ""
}

// hostHas counts a file that we may not see as present, so that reading it says what is wrong.
func hostHas(root, path string) bool {
	_, err := os.Stat(filepath.Join(root, path))
	return path != "" && (err == nil || errors.Is(err, fs.ErrPermission))
}
