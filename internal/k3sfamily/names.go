package k3sfamily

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
