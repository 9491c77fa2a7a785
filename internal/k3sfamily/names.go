package k3sfamily

import "github.com/offramp/offramp/internal/distro"

// Program is "k3s" or "rke2". Each puts its own name into the annotations they share.
type Program string

// The programs.
const (
	K3s  Program = "k3s"
	RKE2 Program = "rke2"
)

// The finalizers that the programs' controllers put on Nodes.
const (
	EtcdFinalizer = "wrangler.cattle.io/managed-etcd-controller"
	NodeFinalizer = "wrangler.cattle.io/node"
)

// Rancher splits the control plane of a cluster into roles, and labels Machines and their plans with them.
const (
	RancherEtcdRole = "rke.cattle.io/etcd-role"
	RancherAPIRole  = "rke.cattle.io/control-plane-role"
)

// Layout is what the programs' hosts have in common. guide is the address of the program's recovery guide.
func (p Program) Layout(guide string) distro.Layout {
	name := string(p)
	dir := "/var/lib/rancher/" + name + "/server/tls/etcd/"
	return distro.Layout{
		Kubeconfig: "/etc/rancher/" + name + "/" + name + ".yaml",
		Etcd:       distro.Certificates{CA: dir + "server-ca.crt", Cert: dir + "server-client.crt", Key: dir + "server-client.key"},
		Recovery:   "`" + name + " server --cluster-reset` on one server, " + guide,
	}
}

// Remove is the removal annotation, which asks the controller to remove a Node's member.
func (p Program) Remove() string { return p.etcdKey("remove") }

// Removed is the acknowledgement. Its value is the member's name.
func (p Program) Removed() string { return p.etcdKey("removed-node-name") }

// MemberName is the annotation in which a server names its member.
func (p Program) MemberName() string { return p.etcdKey("node-name") }

// MemberAddress is the annotation in which a server gives its member's IP address.
func (p Program) MemberAddress() string { return p.etcdKey("node-address") }

// NodeArgs is the annotation that holds a server's command line, as a JSON array.
func (p Program) NodeArgs() string { return string(p) + ".io/node-args" }

func (p Program) nodeEnv() string { return string(p) + ".io/node-env" }

func (p Program) etcdKey(name string) string { return "etcd." + string(p) + ".cattle.io/" + name }
