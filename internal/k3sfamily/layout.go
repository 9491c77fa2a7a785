package k3sfamily

import (
	"cmp"
	"path"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/internal/hostscript"
	"github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/plan"
)

// CommonLayout is what the programs' hosts have in common. guide is the address of the program's recovery guide.
func (a Adapter) CommonLayout(guide string) distro.Layout {
	name := a.Name()
	return distro.Layout{
		Kubeconfig: "/etc/rancher/" + name + "/" + name + ".yaml",
		Etcd:       a.certificates(&corev1.Node{}),
		EtcdOn: func(node *corev1.Node, _ []corev1.Pod) distro.Certificates {
			if !a.host(node).Etcd {
				return distro.Certificates{}
			}
			return a.certificates(node)
		},
		Recovery: "`" + name + " server --cluster-reset` on one server, " + guide,
	}
}

func (a Adapter) certificates(node *corev1.Node) distro.Certificates {
	dir := path.Join(a.dataDir(node), "server/tls/etcd") + "/"
	return distro.Certificates{CA: dir + "server-ca.crt", Cert: dir + "server-client.crt", Key: dir + "server-client.key"}
}

// dataDir takes a relative one to be under /, where systemd starts a service.
func (a Adapter) dataDir(node *corev1.Node) string {
	args, _ := a.args(node)
	return path.Join("/", cmp.Or(a.setting(node, args, "--data-dir", "-d", "DATA_DIR"), "/var/lib/rancher/"+a.Name()))
}

// Script implements [membership.Scripter]. k3s runs the whole control plane in one process,
// with its member, so nothing can be stopped first. Its installer can add to its unit's name.
func (a Adapter) Script(step plan.Step, node *corev1.Node) (host.Script, bool) {
	d := hostscript.Distro{Services: "k3s.service k3s-*.service", Rejoins: true, Tombstone: "$dir/server/db/etcd/tombstone"}
	if a.Program == RKE2 {
		d.Services, d.Manifests = "rke2-server.service", "$dir/agent/pod-manifests"
	}
	return d.Script(step, a.dataDir(node))
}
