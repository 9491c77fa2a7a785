package membership

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/plan"
)

// Adapter is all that differs by distro. It does no I/O, so it serves saved objects
// as well as a live cluster.
type Adapter interface {
	Name() string
	Traits() plan.Traits
	// Recognises reports whether a Node bears the marks of this distro.
	Recognises(*corev1.Node) bool
	// Reads says what Describe needs besides Nodes.
	Reads() Reads
	// Describe returns one host for each Node, starting from [HostOf]. Any of the
	// other objects may be missing, and unrelated ones may be present.
	Describe(Objects) (Description, error)
}

// Requester is also implemented by an [Adapter] whose distro removes the member of a Node
// that has its removal annotation.
type Requester interface {
	// Request returns the change to a Node's annotations that asks for its member's removal.
	Request() Annotations
	// Withdraw returns the change that takes the removal annotation off again.
	Withdraw() Annotations
}

// Tidier is also implemented by an [Adapter] whose distro would be left in disorder by a
// removal annotation, or by the release of its finalizers.
type Tidier interface {
	// KeepName returns the change that acknowledges the named member's removal annotation,
	// and leaves that name on the Node.
	KeepName(member string) Annotations
	// Forget does what the distro's finalizers on the Node would have: it names a ConfigMap,
	// and returns the edit that takes the Node out of it. The edit is nil if there is none to make.
	Forget(*corev1.Node) (name types.NamespacedName, edit func(*corev1.ConfigMap) (changed bool))
}

// Scripter is also implemented by an [Adapter] that knows what to do on its distro's hosts.
type Scripter interface {
	// Script returns what carries out a step on the Node's host, or false if the distro has no
	// such step, which must depend only on its kind. docs/adapters.md says what each must do.
	Script(step plan.Step, node *corev1.Node) (host.Script, bool)
}

// Annotations is a change to annotations. A nil value deletes its key.
type Annotations map[string]*string

// Reads names objects to be read in every observation. Their number must not grow
// with the number of workers.
type Reads struct {
	// PodSelector is a label selector for pods in kube-system. Empty means no pods.
	PodSelector string
	ConfigMaps  []types.NamespacedName
}

// Objects are what was read from Kubernetes.
type Objects struct {
	Nodes      []corev1.Node
	Pods       []corev1.Pod
	ConfigMaps []corev1.ConfigMap
	// APIServers is the EndpointSlice default/kubernetes, or nil. [Assemble] reads it.
	APIServers *discoveryv1.EndpointSlice
}

// Description is what an [Adapter] makes of [Objects].
type Description struct {
	Hosts     []plan.Host
	Datastore Datastore
	// Endpoints are the cluster's own addresses for its API, as URLs or HOST:PORT.
	Endpoints []string
	// DatastoreEndpoints are the URLs at which the API servers reach an external etcd.
	DatastoreEndpoints []string
	// Recognised says that the objects are this distro's, even if no Node bears its marks.
	Recognised bool
	// Unchecked says what a missing object leaves unknown.
	Unchecked []string
}

// Datastore says where a cluster keeps its data.
type Datastore int

// The kinds of datastore.
const (
	// StackedEtcd: control-plane hosts run the etcd members.
	StackedEtcd Datastore = iota
	// External: the cluster's configuration names a datastore that the distro does not manage.
	External
	// NoEtcdSeen: no Node shows any sign of etcd. It counts as External unless etcd answers.
	NoEtcdSeen
)
