package membershiptest

import (
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/adapters/k3s"
	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/adapters/rke2"
	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/internal/testing/k3smodel"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// Distro is an adapter, and a model of how its distro really behaves. The two are
// kept apart so that an adapter which declares the wrong traits is found out. Only
// Adapter is required.
type Distro struct {
	Adapter membership.Adapter
	// MemberName names the member of a host's nth join, from 1. The default is the host's name.
	MemberName func(host string, n int) string
	// Register adds the distro's marks to a Node, which already has its address and
	// role label. memberName is empty for a host with no member.
	Register func(node *corev1.Node, memberName, address string)
	// Configure returns the cluster's ConfigMaps.
	Configure func(externalDatastore bool) []corev1.ConfigMap
	// Reconcile is the distro's controller. It changes the Node in place.
	Reconcile func(node *corev1.Node, members []plan.Member, remove func(plan.MemberID) error) (changed bool)
	// StopsEtcd reports whether a server stops its etcd on seeing its own Node so.
	StopsEtcd func(*corev1.Node) bool
	// Rejoins says that a removed server joins again, and that learners are promoted
	// every 15 seconds and evicted after 5 idle minutes.
	Rejoins bool

	// program is set for k3s and RKE2, and crashes for their releases that cannot bear
	// a nameless member beside a Node that does not name its own.
	program k3sfamily.Program
	crashes bool
}

// MemberNames returns the names of the founding members of a cluster of n servers.
func (d Distro) MemberNames(n int) []string { return d.memberNamesOf(defaultNames(n)) }

func (d Distro) memberNamesOf(hosts []string) []string {
	names := make([]string, len(hosts))
	for i, host := range hosts {
		names[i] = d.memberName(host, 1)
	}
	return names
}

func (d Distro) memberName(host string, n int) string {
	if d.MemberName == nil {
		return host
	}
	return d.MemberName(host, n)
}

// Kubeadm returns kubeadm, which leaves membership entirely to its caller.
func Kubeadm() Distro {
	return Distro{Adapter: kubeadm.New(), Configure: func(external bool) []corev1.ConfigMap {
		if external {
			return kubeadmConfig(externalEtcd(nil))
		}
		return kubeadmConfig("etcd: {local: {}}")
	}}
}

func kubeadmConfig(text string) []corev1.ConfigMap {
	return []corev1.ConfigMap{{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kubeadm-config"},
		Data:       map[string]string{"ClusterConfiguration": text},
	}}
}

func externalEtcd(members []plan.Member) string {
	var endpoints []string
	for _, m := range members {
		endpoints = append(endpoints, strconv.Quote(m.ClientURLs[0]))
	}
	return "etcd: {external: {endpoints: [" + strings.Join(endpoints, ", ") + "]}}"
}

// Controller is a generation of the member controller that k3s and RKE2 share.
type Controller int

// The generations, the newest first.
const (
	// ClearsRequest deletes the request when it acknowledges it.
	ClearsRequest = Controller(k3smodel.ClearsRequest)
	// KeepsRequest leaves the request in place.
	KeepsRequest = Controller(k3smodel.KeepsRequest)
	// RetriesForEver also keeps a request that etcd refuses for the last voter.
	RetriesForEver = Controller(k3smodel.RetriesForEver)
)

// K3s returns k3s with the given member controller.
func K3s(controller Controller) Distro { return k3sLike(k3s.New(), k3sfamily.K3s, controller) }

// RKE2 returns RKE2 with the given member controller.
func RKE2(controller Controller) Distro { return k3sLike(rke2.New(), k3sfamily.RKE2, controller) }

// Distros returns every built-in distro with every controller, by a name fit for a subtest.
func Distros() map[string]Distro {
	all := map[string]Distro{"kubeadm": Kubeadm()}
	for name, controller := range map[string]Controller{"clears": ClearsRequest, "keeps": KeepsRequest, "retries": RetriesForEver} {
		all["k3s-"+name], all["rke2-"+name] = K3s(controller), RKE2(controller)
	}
	return all
}

func k3sLike(adapter membership.Adapter, program k3sfamily.Program, controller Controller) Distro {
	return Distro{
		Adapter: adapter,
		Rejoins: true,
		program: program,
		crashes: controller != ClearsRequest,
		MemberName: func(host string, n int) string {
			return fmt.Sprintf("%s-%08x", host, crc32.ChecksumIEEE(fmt.Append(nil, host, "/", n)))
		},
		Register: func(node *corev1.Node, memberName, address string) {
			node.Status.NodeInfo.KubeletVersion = "v1.34.3+" + string(program) + "1"
			if memberName != "" {
				k3smodel.Publish(program, node, memberName, address)
			} else if len(node.Finalizers) == 0 && node.DeletionTimestamp == nil {
				node.Finalizers = []string{k3sfamily.EtcdFinalizer, k3sfamily.NodeFinalizer}
			}
		},
		Reconcile: func(node *corev1.Node, members []plan.Member, remove func(plan.MemberID) error) bool {
			c := k3smodel.Controller{Program: program, Variant: k3smodel.Variant(controller), Remove: remove}
			c.Members = func() []plan.Member { return members }
			changed, _ := c.Reconcile(node) // After an error it is called again on the next tick.
			return changed
		},
		StopsEtcd: func(node *corev1.Node) bool { return k3smodel.StopsEtcd(program, node) },
	}
}
