package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/testing/k3smodel"
	"github.com/offramp/offramp/plan"
)

// ticket makes the files that an operator would attach to one. Server n is cp-n, at
// 192.0.2.n, with member ID "an". The first leads.
type ticket struct {
	t       testing.TB
	distro  string
	members []plan.Member
	nodes   []*corev1.Node
	alarms  string
	extra   []string
}

func memberID(n int) plan.MemberID { return plan.MemberID(0xa0 + n) }

func ip(n int) string { return fmt.Sprint("192.0.2.", n) }

func newTicket(t testing.TB, distro string, servers int) *ticket {
	k := &ticket{t: t, distro: distro}
	for n := 1; n <= servers; n++ {
		name := fmt.Sprint("cp-", n)
		m := plan.Member{
			ID: memberID(n), Name: memberName(distro, name), Role: plan.Voter, Health: plan.Healthy,
			PeerURLs: []string{"https://" + ip(n) + ":2380"}, ClientURLs: []string{"https://" + ip(n) + ":2379"},
		}
		node := serverNode(distro, name, m.Name, ip(n))
		node.UID = types.UID("uid-" + name)
		k.members, k.nodes = append(k.members, m), append(k.nodes, node)
	}
	return k
}

func memberName(distro, node string) string {
	if distro == "kubeadm" {
		return node
	}
	return node + "-0badcafe"
}

func serverNode(distro, name, member, address string) *corev1.Node {
	node := &corev1.Node{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{kube.ControlPlaneLabel: "true"}, Annotations: map[string]string{}},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			NodeInfo:   corev1.NodeSystemInfo{KubeletVersion: "v1.34.3" + map[string]string{"k3s": "+k3s1", "rke2": "+rke2r1"}[distro]},
		},
	}
	if distro != "kubeadm" {
		k3smodel.Publish(k3sfamily.Program(distro), node, member, address)
	}
	return node
}

func (k *ticket) member(n int) *plan.Member {
	return &k.members[slices.IndexFunc(k.members, func(m plan.Member) bool { return m.ID == memberID(n) })]
}

func (k *ticket) node(n int) *corev1.Node { return k.nodes[n-1] }

func (k *ticket) notReady(n int) { k.node(n).Status.Conditions[0].Status = corev1.ConditionUnknown }

func (k *ticket) kill(n int) {
	k.member(n).Health = plan.Unreachable
	k.notReady(n)
}

func (k *ticket) dropNode(n int) { k.nodes[n-1] = nil }

func (k *ticket) dropMember(n int) {
	k.members = slices.DeleteFunc(k.members, func(m plan.Member) bool { return m.ID == memberID(n) })
}

// unstarted makes a server's member a learner that never ran.
func (k *ticket) unstarted(n int) {
	m := k.member(n)
	m.Name, m.ClientURLs, m.Role, m.Health = "", nil, plan.Learner, plan.Unknown
}

func (k *ticket) add(format string, args ...any) {
	k.extra = append(k.extra, fmt.Sprintf(format, args...))
}

// machine adds server n's Machine, with more metadata in YAML's flow style.
func (k *ticket) machine(n int, metadata string) {
	nodeRef := ""
	if k.node(n) != nil {
		nodeRef = fmt.Sprintf("nodeRef: {name: cp-%d}", n)
	}
	k.add(`apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: machine-%d, namespace: prod, labels: {cluster.x-k8s.io/control-plane: ""}, %s}
spec: {clusterName: prod}
status: {addresses: [{type: InternalIP, address: %s}], %s}`, n, metadata, ip(n), nodeRef)
}

const deleting = `deletionTimestamp: "2025-01-01T00:00:00Z"`

// pod adds a Ready pod of a ReplicaSet on server n, with more spec.
func (k *ticket) pod(n int, name, spec string) {
	k.add(`apiVersion: v1
kind: Pod
metadata:
  name: %[1]s
  namespace: apps
  labels: {app: %[1]s}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: %[1]s, uid: owner, controller: true}]
spec: {nodeName: cp-%[2]d, containers: [{name: main, env: [{name: PASSWORD, value: hunter2}]}], %[3]s}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}`, name, n, spec)
}

func (k *ticket) budget(name string, healthy, desired int) {
	k.add(`apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: %[1]s, namespace: apps}
spec: {minAvailable: %[3]d, selector: {matchLabels: {app: %[1]s}}}
status: {disruptionsAllowed: 0, expectedPods: 1, currentHealthy: %[2]d, desiredHealthy: %[3]d}`, name, healthy, desired)
}

// removal is one in a record of format version 1, which is what the reports' authors had.
type removal struct {
	Host, NodeUID, MemberName string
	Member                    plan.MemberID
	PeerURLs                  []string
	Drained, Gone             bool
	Claimed, Requested        time.Time
}

// record adds offramp's Lease, with server n's removal claimed a minute ago.
func (k *ticket) record(n int, edit func(*removal)) {
	m := k.member(n)
	r := removal{
		Host: k.node(n).Name, NodeUID: string(k.node(n).UID), Member: m.ID, MemberName: m.Name, PeerURLs: m.PeerURLs,
		Drained: true, Claimed: time.Now().Add(-time.Minute),
	}
	edit(&r)
	text, err := json.Marshal(map[string]any{"version": 1, "removals": []removal{r}})
	if err != nil {
		k.t.Fatal(err)
	}
	k.add("apiVersion: coordination.k8s.io/v1\nkind: Lease\nmetadata: {name: offramp, namespace: kube-system, annotations: {offramp.io/record: %q}}", text)
}

func (k *ticket) kubeadmConfig(configuration string) {
	k.add("apiVersion: v1\ndata: {ClusterConfiguration: %q}\nkind: ConfigMap\nmetadata: {name: kubeadm-config, namespace: kube-system}", configuration)
}

// etcdctl is a session at a shell, in etcdctl 3.5's default form.
func (k *ticket) etcdctl() string {
	var list, status, health string
	for _, m := range k.members {
		started, client := map[bool]string{true: "started", false: "unstarted"}[m.Name != ""], strings.Join(m.ClientURLs, ",")
		list += fmt.Sprintf("%s, %s, %s, %s, %s, %t\n", m.ID, started, m.Name, m.PeerURLs[0], client, m.Role == plan.Learner)
		if m.Health == plan.Healthy || m.Health == plan.Unhealthy {
			status += fmt.Sprintf("%s, %s, 3.5.23, 20 MB, %t, %t, 2, 9, 9, %s\n", client, m.ID, m.ID == memberID(1), m.Role == plan.Learner, k.alarms)
		}
		switch {
		case m.Health == plan.Healthy && k.alarms != "":
			health += client + " is unhealthy: failed to commit proposal: Active Alarm(s): NOSPACE \n"
		case m.Health == plan.Healthy:
			health += client + " is healthy: successfully committed proposal: took = 3ms\n"
		case m.Health != plan.Unknown:
			health += client + " is unhealthy: failed to commit proposal: context deadline exceeded\n"
		}
	}
	return "$ etcdctl member list\n" + list + "$ etcdctl endpoint status --cluster\n" + status + "$ etcdctl endpoint health --cluster\n" + health
}

// save returns a folder with the files.
func (k *ticket) save() string {
	dir := k.t.TempDir()
	write(k.t, filepath.Join(dir, "etcd.txt"), k.etcdctl())
	if len(k.extra) > 0 {
		write(k.t, filepath.Join(dir, "more.yaml"), strings.Join(k.extra, "\n---\n"))
	}
	if nodes := slices.DeleteFunc(slices.Clone(k.nodes), func(n *corev1.Node) bool { return n == nil }); len(nodes) > 0 {
		text, err := json.Marshal(struct {
			metav1.TypeMeta
			Items []*corev1.Node `json:"items"`
		}{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, nodes})
		if err != nil {
			k.t.Fatal(err)
		}
		write(k.t, filepath.Join(dir, "nodes.json"), string(text))
	}
	return dir
}
