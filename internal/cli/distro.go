package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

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
	// externalEtcd finds the certificates for an etcd that the distro does not manage.
	externalEtcd func(onHost func(string) string) []certificates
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
		externalEtcd: kubeadmExternalEtcd,
		recovery:     etcdRecovery,
	},
}

// kubeadmExternalEtcd gives Kubespray's places, and then those of kubeadm's own guide.
// Kubespray names a pair after the host's name in its inventory, which we cannot know.
func kubeadmExternalEtcd(onHost func(string) string) (found []certificates) {
	const kubespray = "/etc/ssl/etcd/ssl"
	entries, err := os.ReadDir(onHost(kubespray))
	if errors.Is(err, fs.ErrPermission) {
		found = append(found, certificates{kubespray + "/ca.pem", kubespray + "/admin.pem", kubespray + "/admin-key.pem"}) // Reading these says why not.
	}
	for _, entry := range entries {
		pair, isKey := strings.CutSuffix(kubespray+"/"+entry.Name(), "-key.pem")
		if isKey && (strings.HasPrefix(entry.Name(), "admin-") || strings.HasPrefix(entry.Name(), "node-")) {
			found = append(found, certificates{kubespray + "/ca.pem", pair + ".pem", pair + "-key.pem"})
		}
	}
	const pki = "/etc/kubernetes/pki"
	return append(found, certificates{pki + "/etcd/ca.crt", pki + "/apiserver-etcd-client.crt", pki + "/apiserver-etcd-client.key"})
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

// candidates are the distros that this host may be of.
func (c *connection) candidates() []distro {
	return slices.DeleteFunc(slices.Clone(distros), func(d distro) bool { return c.distro.value != "" && c.distro.value != d.Name() })
}

// hostHas reports whether a file is on this host. One that is not ours to see is there
// all the same, and reading it will say so.
func (c *connection) hostHas(path string) bool {
	_, err := os.Stat(c.onHost(path))
	return err == nil || errors.Is(err, fs.ErrPermission)
}

// localDistro returns the distro whose etcd certificates are on this host, with those
// certificates, or nil.
func (c *connection) localDistro() *distro {
	for _, d := range c.candidates() {
		places := []certificates{d.etcd}
		if d.externalEtcd != nil {
			places = append(places, d.externalEtcd(c.onHost)...)
		}
		if i := slices.IndexFunc(places, func(files certificates) bool { return c.hostHas(files.cert) }); i >= 0 {
			d.etcd = places[i]
			return &d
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
	var adapters []membership.Adapter
	named := distroNamed(c.distro.value)
	if named != nil {
		adapters = append(adapters, named.Adapter)
	}
	for _, d := range distros {
		adapters = append(adapters, d.Adapter)
	}
	adapter, err := membership.Detect(nodes, adapters...)
	switch {
	case named != nil && err == nil && adapter.Name() != named.Name():
		return nil, usagef("--distro says %s, but these Nodes are those of %s", named.Name(), adapter.Name())
	case named != nil:
		return named.Adapter, nil
	case len(nodes) == 0:
		return unknownDistro{kubeadm.New()}, nil
	case err != nil:
		return nil, usagef("%w; name it with --distro", err)
	}
	return adapter, nil
}
