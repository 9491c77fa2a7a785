// Package k3sfamily is the one adapter behind k3s and RKE2, which embeds k3s's controllers.
package k3sfamily

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/internal/flagtext"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// Adapter implements [membership.Adapter], [membership.Requester], [membership.Tidier] and [membership.Scripter].
type Adapter struct{ Program Program }

// Name implements [membership.Adapter].
func (a Adapter) Name() string { return string(a.Program) }

// Traits implements [membership.Adapter].
func (a Adapter) Traits() plan.Traits {
	return plan.Traits{RemovalByRequest: true, Rejoins: true, RejoinsAsLearner: true, SuffixedNames: true, RequestStopsEtcd: a.Program == RKE2}
}

// Recognises implements [membership.Adapter].
func (a Adapter) Recognises(node *corev1.Node) bool {
	p := a.Program
	return strings.Contains(node.Status.NodeInfo.KubeletVersion, "+"+string(p)) ||
		slices.ContainsFunc([]string{p.NodeArgs(), p.MemberName(), p.MemberAddress(), p.Removed()}, func(key string) bool { return node.Annotations[key] != "" })
}

// Reads implements [membership.Adapter]. The Nodes say it all.
func (Adapter) Reads() membership.Reads { return membership.Reads{} }

// Request implements [membership.Requester]. The value must be lower case for RKE2.
// Any earlier acknowledgement goes in the same write: with one present, the controller
// drops the removal annotation or does nothing.
func (a Adapter) Request() membership.Annotations {
	yes := "true"
	return membership.Annotations{a.Program.Remove(): &yes, a.Program.Removed(): nil}
}

// Withdraw implements [membership.Requester].
func (a Adapter) Withdraw() membership.Annotations {
	return membership.Annotations{a.Program.Remove(): nil}
}

// Describe implements [membership.Adapter].
func (a Adapter) Describe(objects membership.Objects) (membership.Description, error) {
	d := membership.Description{Hosts: make([]plan.Host, len(objects.Nodes))}
	var servers, etcdServers int
	joinedThrough := map[string]bool{}
	for i := range objects.Nodes {
		node := &objects.Nodes[i]
		h := a.host(node)
		if h.Etcd || h.APIServer {
			servers++
			args, known := a.args(node)
			if server := a.setting(node, args, "--server", "-s", "URL"); server != "" {
				joinedThrough[address.Host(server)] = true
			} else {
				h.Founder = known && h.Etcd
			}
			advertised, _ := flagtext.Value(args, "--advertise-address")
			h.APIAddress = address.Host(advertised)
		}
		if h.Etcd {
			etcdServers++
		}
		d.Hosts[i] = h
	}
	for i := range d.Hosts {
		h := &d.Hosts[i]
		h.JoinTarget = h.Founder || slices.ContainsFunc(h.Addresses, func(own string) bool { return joinedThrough[address.Canonical(own)] })
	}
	if servers > 0 && etcdServers == 0 {
		d.Datastore = membership.NoEtcdSeen
	}
	return d, nil
}

func (a Adapter) host(node *corev1.Node) plan.Host {
	p, h := a.Program, membership.HostOf(node)
	h.MemberName, h.MemberAddress = node.Annotations[p.MemberName()], node.Annotations[p.MemberAddress()]
	_, labelled := node.Labels[kube.EtcdLabel]
	h.Etcd = labelled || h.MemberName != ""

	n := h.Node
	n.Requested, n.Acknowledged = strings.EqualFold(node.Annotations[p.Remove()], "true"), node.Annotations[p.Removed()]
	n.OtherFinalizers = nil
	for _, finalizer := range node.Finalizers {
		if finalizer == EtcdFinalizer || finalizer == NodeFinalizer {
			n.Finalizers = append(n.Finalizers, finalizer)
		} else {
			n.OtherFinalizers = append(n.OtherFinalizers, finalizer)
		}
	}
	for _, c := range node.Status.Conditions {
		if c.Type == "EtcdIsVoter" && c.Status != corev1.ConditionTrue {
			n.Learner = c.Reason == "MemberIsLearner"
			n.MemberFailing = !n.Learner
		}
	}
	return h
}

// args returns a server's command line, with its configuration file, and whether that is known.
func (a Adapter) args(node *corev1.Node) (args []string, known bool) {
	err := json.Unmarshal([]byte(node.Annotations[a.Program.NodeArgs()]), &args)
	return args, err == nil
}

// setting returns what a Node was given by a flag, in its long or short form, or else by its environment.
func (a Adapter) setting(node *corev1.Node, args []string, long, short, variable string) string {
	for _, flag := range []string{long, short} {
		if value, _ := flagtext.Value(args, flag); value != "" {
			return value
		}
	}
	var env map[string]string
	_ = json.Unmarshal([]byte(node.Annotations[a.Program.nodeEnv()]), &env) // It is absent when empty.
	return env[strings.ToUpper(string(a.Program))+"_"+variable]
}
