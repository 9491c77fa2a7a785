package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/adapters/k3s"
	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/adapters/rke2"
	"github.com/offramp/offramp/membership"
)

// distro is an adapter, and where things are on that distro's control-plane hosts.
type distro struct {
	membership.Adapter
	kubeconfig string
	etcd       certificates
	// recovery says how to start again from one member or a snapshot.
	recovery string
}

// certificates are the paths that etcdctl takes as --cacert, --cert and --key.
type certificates struct{ ca, cert, key string }

// distros are in the order in which they are detected.
var distros = []distro{
	rancherDistro(k3s.New(), "https://docs.k3s.io/datastore/backup-restore"),
	rancherDistro(rke2.New(), "https://docs.rke2.io/datastore/backup_restore"),
	{
		Adapter:    kubeadm.New(),
		kubeconfig: "/etc/kubernetes/admin.conf",
		etcd: certificates{
			"/etc/kubernetes/pki/etcd/ca.crt",
			"/etc/kubernetes/pki/etcd/healthcheck-client.crt",
			"/etc/kubernetes/pki/etcd/healthcheck-client.key",
		},
		recovery: etcdRecovery,
	},
}

const etcdRecovery = "etcd's disaster recovery, https://etcd.io/docs/v3.6/op-guide/recovery/"

func rancherDistro(adapter membership.Adapter, guide string) distro {
	name := adapter.Name()
	dir := "/var/lib/rancher/" + name + "/server/tls/etcd/"
	return distro{
		Adapter:    adapter,
		kubeconfig: "/etc/rancher/" + name + "/" + name + ".yaml",
		etcd:       certificates{dir + "server-ca.crt", dir + "server-client.crt", dir + "server-client.key"},
		recovery:   "`" + name + " server --cluster-reset` on one server, " + guide,
	}
}

func distroNamed(name string) *distro {
	for i := range distros {
		if distros[i].Name() == name {
			return &distros[i]
		}
	}
	return nil
}

// onThisHost returns the distro that has the given file in its standard place.
func (c *connection) onThisHost(file func(*distro) string) *distro {
	for i := range distros {
		d := &distros[i]
		// A file that is not ours to see is there all the same, and reading it will say so.
		if _, err := os.Stat(c.onHost(file(d))); (err == nil || errors.Is(err, fs.ErrPermission)) && (c.distro.value == "" || c.distro.value == d.Name()) {
			return d
		}
	}
	return nil
}

func (c *connection) onHost(path string) string { return filepath.Join(c.hostRoot, path) }

// unknownDistro stands in while there is no Node to go by.
type unknownDistro struct{ membership.Adapter }

func (unknownDistro) Name() string { return "" }

// detect returns the adapter that --distro names, or else the one that the Nodes show.
func (c *connection) detect(nodes []corev1.Node) (membership.Adapter, error) {
	if d := distroNamed(c.distro.value); d != nil {
		return d.Adapter, nil
	}
	if len(nodes) == 0 {
		return unknownDistro{kubeadm.New()}, nil
	}
	var adapters []membership.Adapter
	for _, d := range distros {
		adapters = append(adapters, d.Adapter)
	}
	adapter, err := membership.Detect(nodes, adapters...)
	if err != nil {
		return nil, usagef("%w; name it with --distro", err)
	}
	return adapter, nil
}
