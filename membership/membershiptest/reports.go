package membershiptest

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// FieldReports returns scenarios drawn from public reports of removals that went wrong.
// Each keeps the shape of its report, on the nearest distro that is modelled. Many of
// the reports have since been fixed where they were made.
func FieldReports() []Scenario {
	return slices.Concat(quorumReports(), leftoverReports(), drainReports(), trafficReports(), handshakeReports())
}

const grace = 5 * time.Minute

func quorumReports() []Scenario {
	rke2Machines := Options{Distro: RKE2(KeepsRequest), Machines: true}
	pair := Options{Distro: RKE2(KeepsRequest), Machines: true, Servers: 2}
	return []Scenario{
		{
			Name: "scale to one", Source: "rancher/cluster-api-provider-rke2#263",
			Summary: "A new control plane is scaled to one replica, and the survivor must not be left dialling a peer.",
			Options: rke2Machines, Acts: []Act{removes("cp-1"), removes("cp-2")}, Members: hosts(3),
		},
		{
			Name: "voter with no hook", Source: "rancher/rancher#42034",
			Summary: "One of two Machines is deleted with nothing to hold it.",
			Options: pair,
			Acts: []Act{
				sweeps(plan.Done, plan.NothingToDo, plan.HostUnprotected, life("cp-2", plan.Vanishing)),
				removes("cp-2"),
			},
			Members: hosts(1),
		},
		{
			Name: "etcd-only pool to one", Source: "rancher/rancher#43097",
			Summary: "Three etcd-only servers beside two API-only ones go to one. The last step must not stop etcd first.",
			Options: Options{Distro: RKE2(KeepsRequest), Machines: true, EtcdOnly: true, APIOnly: 2},
			Acts:    []Act{removes("cp-1"), removes("cp-2", controllerDown)}, Members: hosts(3),
		},
		{
			Name: "more deletions than asked for", Source: "rancher/rancher#42582",
			Summary: "A second machine is deleted, with nothing to hold it, while the first is being removed.",
			Options: rke2Machines,
			Acts:    []Act{refuses("cp-1", plan.WouldLoseQuorum, "cp-2", life("cp-1", plan.Held), life("cp-2", plan.Vanishing))},
			Members: hosts(1, 2, 3),
		},
		{
			Name: "two of three destroyed", Source: "k3s-io/k3s#3513",
			Summary: "Quorum is already lost, so only recovery helps.",
			Options: Options{Distro: K3s(RetriesForEver)},
			Acts: []Act{
				refuses("cp-2", plan.QuorumLost, "", to((*Cluster).Destroy, "cp-2", "cp-3")).then(nil),
				sweeps(plan.Blocked, plan.QuorumLost, ""),
			},
			Members: hosts(1, 2, 3),
		},
		{
			Name: "replacement not caught up", Source: "k0sproject/k0smotron#1481",
			Summary: "The leader is next in a rollout, while the first replacement is still a learner.",
			Options: Options{Machines: true},
			Acts: []Act{
				removes("cp-3"),
				refuses("cp-1", plan.AwaitingReplacement, "", try((*Cluster).FailJoin, "cp-4")).using(func(c *Cluster, r *membership.Remover) {
					impatient(c, r)
					r.Policy.ReplaceFirst = 2
				}),
			},
			Members: hosts(1, 2, 4),
		},
		{
			Name: "leader of two", Source: "k3s-io/k3s#12908",
			Summary: "The leader of two servers goes, so the survivor must lead first.",
			Options: Options{Distro: K3s(KeepsRequest), Servers: 2}, Acts: []Act{removes("cp-1")}, Members: hosts(2),
		},
		{
			Name: "leader with a dead kubelet", Source: "kubernetes-sigs/cluster-api#8465",
			Summary: "The leader cannot be reached through its kubelet. It goes once leadership has been moved by hand, and its pods, which still run, have been deleted.",
			Options: Options{Machines: true, Tunnel: true},
			Acts: []Act{
				refuses("cp-1", plan.LeaderUnreachable, "cp-1", pods("cp-1"), to((*Cluster).KillKubelet, "cp-1"), after(time.Minute)),
				refuses("cp-1", plan.Draining, "cp-1", try((*Cluster).Lead, "cp-2")),
				removes("cp-1", to(func(c *Cluster, name string) { c.SetPods(name, 0) }, "cp-1")),
			},
			Members: hosts(2, 3),
		},
		{
			Name: "restart after the member went", Source: "kubernetes-sigs/cluster-api#4365",
			Summary: "The controller comes back to a degraded cluster, and must still finish.",
			Options: Options{Servers: 4, Machines: true},
			Acts:    []Act{removes("cp-4", try((*Cluster).RemoveMember, "cp-4"), to((*Cluster).Kill, "cp-3"))},
			Members: hosts(1, 2, 3),
		},
		{
			Name: "teardown", Source: "k3s-io/cluster-api-k3s#125",
			Summary: "The whole cluster is deleted, and is already unreachable.",
			Options: Options{Distro: K3s(ClearsRequest), Machines: true},
			Acts: []Act{
				refuses("cp-3", plan.EtcdUnreachable, "", to((*Cluster).Kill, "cp-1", "cp-2", "cp-3")),
				{Request: plan.Request{Host: "cp-3", Teardown: true}, verdict: plan.Done, reason: plan.ClusterDeleted},
			},
		},
		{
			Name: "last member", Source: "kubernetes/kubeadm#2144",
			Summary: "The only member is refused at once.",
			Options: Options{Servers: 1}, Acts: []Act{refuses("cp-1", plan.LastVoter, "cp-1")}, Members: hosts(1),
		},
	}
}

func leftoverReports() []Scenario {
	strangeNames := Kubeadm()
	strangeNames.MemberName = func(host string, _ int) string { return "etcd-on-" + host }
	lost := strangeNames
	lost.Register = func(node *corev1.Node, _, _ string) { node.Status.Addresses = nil }
	return []Scenario{
		{
			Name: "name still taken", Source: "k3s-io/k3s#10408",
			Summary: "A broken server's Node was deleted, and its member keeps a reinstalled host from joining.",
			Options: Options{Distro: K3s(KeepsRequest)},
			Acts: []Act{
				asksToJoin("cp-3", plan.Wait, plan.OrphanMember, vanish("cp-3")),
				removes("cp-3"),
				asksToJoin("cp-3", plan.Proceed, plan.MayJoin),
			},
			Members: hosts(1, 2),
		},
		{
			Name: "Node deleted without a reset", Source: "kubernetes/kubernetes#81071",
			Summary: "The Node is gone and its member is not.",
			Acts:    []Act{removes("cp-3", vanish("cp-3")).then(try((*Cluster).Join, "cp-4"))}, Members: hosts(1, 2, 4),
		},
		{
			Name: "dead orphan while degraded", Source: "openshift/cluster-etcd-operator#1688",
			Summary: "The dead member is itself why the cluster is degraded, so no policy may hold it.",
			Options: Options{Machines: true},
			Acts: []Act{
				sweeps(plan.Wait, plan.GracePeriod, plan.OrphanMember, vanish("cp-3")),
				sweeps(plan.Done, plan.NothingToDo, "", after(grace)).using(func(_ *Cluster, r *membership.Remover) {
					r.Policy = plan.Policy{MinVoters: 3, ReplaceFirst: 3, AllHealthy: true}
				}),
			},
			Members: hosts(1, 2),
		},
		{
			Name: "learner of a Machine with no Node", Source: "kubernetes-sigs/cluster-api#13667",
			Summary: "Only its peer address ties the learner to the Machine.",
			Options: Options{Machines: true, Tunnel: true},
			Acts:    []Act{removes("cp-4", try((*Cluster).FailJoin, "cp-4"))}, Members: hosts(1, 2, 3),
		},
		{
			Name: "learner with no Node to annotate", Source: "rancher/rke2#347",
			Summary: "A server died between joining etcd and getting a Node.",
			Options: Options{Distro: RKE2(RetriesForEver), Machines: true},
			Acts: []Act{
				refuses("cp-4", plan.NeedsEtcdAccess, "cp-4", try((*Cluster).FailJoin, "cp-4")).using(nodesOnly),
				removes("cp-4"),
			},
			Members: hosts(1, 2, 3),
		},
		{
			Name: "join in progress", Source: "kubernetes-sigs/cluster-api#14199",
			Summary: "A nameless learner belongs to a Machine whose addresses are not known yet.",
			Options: Options{Machines: true},
			Acts: []Act{
				sweeps(plan.Wait, plan.JoinInProgress, "", try((*Cluster).FailJoin, "cp-4"), machine("cp-4", func(h *plan.Host) { h.Addresses = nil })),
				sweeps(plan.Wait, plan.JoinInProgress, "", after(2*grace)),
			},
			Members: hosts(1, 2, 3, 4),
		},
		{
			Name: "every name differs", Source: "siderolabs/cluster-api-control-plane-provider-talos#260",
			Summary: "No member is named after its host, but their addresses still match.",
			Options: Options{Distro: strangeNames},
			Acts:    []Act{sweeps(plan.Done, plan.NothingToDo, ""), removes("cp-2")}, Members: hosts(1, 3),
		},
		{
			Name: "nothing matches", Source: "siderolabs/cluster-api-control-plane-provider-talos#260",
			Summary: "Neither names nor addresses match, so the fault is ours and nothing may go.",
			Options: Options{Distro: lost},
			Acts: []Act{
				refuses("cp-2", plan.MemberUnidentified, ""),
				sweeps(plan.Blocked, plan.MostMembersUnmatched, "", to((*Cluster).Kill, "cp-3")),
				sweeps(plan.Blocked, plan.MostMembersUnmatched, "", after(2*grace)),
			},
			Members: hosts(1, 2, 3),
		},
		{
			Name: "reinstalled under the same name", Source: "harvester/harvester#8627",
			Summary: "A request for the old Node must not touch the new one.",
			Options: Options{Distro: RKE2(ClearsRequest)},
			Acts: []Act{
				removes("cp-1", to((*Cluster).Destroy, "cp-1"), after(time.Minute)),
				refuses("cp-1", plan.NodeReplaced, "cp-1", try((*Cluster).Join, "cp-1")).with(func(a *Act) { a.Request.NodeUID = "uid-0" }),
			},
			Members: hosts(2, 3, 1),
		},
		{
			Name: "external etcd", Source: "kubernetes-sigs/kubespray#11072",
			Summary: "Members with no Node are not orphans, and an API-only server has no member to remove.",
			Options: Options{External: true, APIOnly: 2},
			Acts: []Act{
				sweeps(plan.Done, plan.NothingToDo, ""),
				removes("api-1"),
				refuses("api-2", plan.LastAPIServer, "api-2").then(expect("etcd has three members", func(c *Cluster) bool { return len(c.Members()) == 3 })),
			},
		},
		{
			Name: "alarm of a departed member", Source: "etcd-io/etcd#14379",
			Summary: "A NOSPACE alarm outlives its member. It is reported, and disarmed only when that member is named.",
			Options: Options{Servers: 4},
			Acts: []Act{
				refuses("cp-3", plan.OrphanAlarm, "", noSpace("cp-4"), try((*Cluster).RemoveMember, "cp-4"), vanish("cp-4")),
				sweeps(plan.Done, plan.NothingToDo, plan.OrphanAlarm),
				removes("cp-4").byID(),
				removes("cp-3"),
			},
			Members: hosts(1, 2),
		},
	}
}

func drainReports() []Scenario {
	blocks := func(name, source, summary string, reason drain.Reason, kind, object string) Scenario {
		return Scenario{
			Name: name, Source: source, Summary: summary + " The member stays, and the blocker is named.",
			Acts: []Act{refuses("cp-3", plan.Draining, object, drainBlocked("cp-3", reason, kind+" "+object))}, Members: hosts(1, 2, 3),
		}
	}
	return []Scenario{
		{
			Name: "kubelet on its own API server", Source: "rancher/cluster-api-provider-rke2#431",
			Summary: "The drain must come first, or else not wait for the kubelet.",
			Options: Options{Distro: RKE2(ClearsRequest), Servers: 4},
			Acts:    []Act{removes("cp-4", pods("cp-3", "cp-4")), removes("cp-3", try((*Cluster).RemoveMember, "cp-3"))},
			Members: hosts(1, 2),
		},
		{
			Name: "finished drain stays finished", Source: "kubernetes-sigs/cluster-api#11591",
			Summary: "Once the member has gone, the volume check is not run again.",
			Options: Options{Distro: RKE2(ClearsRequest)},
			Acts:    []Act{leavesHost("cp-3"), removes("cp-3", drainBlocked("cp-3", drain.ReasonVolumeAttached, "PersistentVolume data"))},
			Members: hosts(1, 2),
		},
		{
			Name: "pod that tolerates the cordon", Source: "kubernetes-sigs/cluster-api#6894",
			Summary: "A pod that lands on the drained Node does not restart the drain.",
			Acts:    []Act{leavesHost("cp-3"), removes("cp-3", drainBlocked("cp-3", drain.ReasonPodReturned, "ReplicaSet default/web"))},
			Members: hosts(1, 2),
		},
		blocks("budget with no healthy pods", "kubernetes-sigs/cluster-api#13508", "Evictions are refused without end.",
			drain.ReasonBudgetExhausted, "PodDisruptionBudget", "default/web"),
		blocks("volume that never detaches", "kubernetes-sigs/cluster-api#6285", "A Ceph volume stays attached.",
			drain.ReasonVolumeAttached, "PersistentVolume", "ceph"),
		blocks("storage budget", "longhorn/longhorn#12821", "An instance manager's budget outlives the drain.",
			drain.ReasonBudgetNeverAllows, "PodDisruptionBudget", "longhorn-system/instance-manager"),
	}
}

func trafficReports() []Scenario {
	// balancer lets go of a host some time after it is first asked to, or never.
	balancer := func(takes time.Duration) func(*Cluster, *membership.Remover) {
		return func(c *Cluster, r *membership.Remover) {
			began := c.Now()
			r.ShiftTraffic = func(_ context.Context, h plan.Host, _ plan.Step) (bool, error) {
				if !slices.Contains(c.MemberHosts(), h.Name) {
					return false, errors.New("the member went while the host still had traffic")
				}
				return c.Now().Sub(began) >= takes, nil
			}
		}
	}
	return []Scenario{
		{
			Name: "slow load balancer", Source: "kubernetes-sigs/cluster-api-provider-aws#4697",
			Summary: "The host stays in the load balancer for three minutes, and its member must outlast that.",
			Acts:    []Act{removes("cp-3").using(balancer(3 * time.Minute))}, Members: hosts(1, 2),
		},
		{
			Name: "address that does not move", Source: "kube-vip/kube-vip#1786",
			Summary: "The target keeps the virtual IP, so it keeps its member too.",
			Options: Options{Distro: RKE2(ClearsRequest)},
			Acts:    []Act{refuses("cp-3", plan.TrafficNotShifted, "cp-3").using(balancer(time.Hour))}, Members: hosts(1, 2, 3),
		},
		{
			Name: "server left running", Source: "rancher/rke2#4060",
			Summary: "The removal is not done, and the Node stays, until everything on the host is stopped.",
			Options: Options{Distro: RKE2(ClearsRequest), Workers: 2},
			Acts:    []Act{leavesHost("cp-3"), removes("cp-3")}, Members: hosts(1, 2),
		},
		{
			Name: "endpoint is the target", Source: "kubernetes-sigs/kubespray#3471",
			Summary: "New hosts join through the address of the one being replaced.",
			Acts: []Act{refuses("cp-1", plan.EndpointIsTarget, "").using(func(c *Cluster, r *membership.Remover) {
				r.Endpoints = []string{"https://" + c.Address("cp-1") + ":6443"}
			})},
			Members: hosts(1, 2, 3),
		},
	}
}

func handshakeReports() []Scenario {
	annotate := func(name string, edit func(map[string]string)) cue {
		return to(func(c *Cluster, name string) { c.EditNode(name, func(n *corev1.Node) { edit(n.Annotations) }) }, name)
	}
	return []Scenario{
		{
			Name: "no acknowledgement", Source: "OpenNebula/cluster-api-provider-opennebula#61",
			Summary: "The VM was killed and its member is already gone. Absence is enough.",
			Options: Options{Distro: RKE2(KeepsRequest), Machines: true},
			Acts:    []Act{removes("cp-3", controllerDown, to((*Cluster).Destroy, "cp-3"), try((*Cluster).RemoveMember, "cp-3"))},
			Members: hosts(1, 2),
		},
		{
			Name: "identity annotations cleared", Source: "k3s-io/k3s#12920",
			Summary: "The Node no longer names its member, so a request would be retried for ever.",
			Options: Options{Distro: K3s(KeepsRequest)},
			Acts: []Act{removes("cp-3", annotate("cp-3", func(a map[string]string) {
				delete(a, k3sfamily.K3s.MemberName())
				delete(a, k3sfamily.K3s.MemberAddress())
			}))},
			Members: hosts(1, 2),
		},
		{
			Name: "nobody runs the controller", Source: "rancher/rancher#40301",
			Summary: "With split roles the request is never acted on, and the member goes by ID.",
			Options: Options{Distro: K3s(RetriesForEver), EtcdOnly: true, APIOnly: 1},
			Acts:    []Act{removes("cp-3", controllerDown)}, Members: hosts(1, 2),
		},
		{
			Name: "founder forms a second cluster", Source: "k3s-io/k3s#13623",
			Summary: "The removed founder restarts as a cluster of its own, and must be stopped.",
			Options: Options{Distro: K3s(ClearsRequest), Servers: 2},
			Acts: []Act{
				leavesHost("cp-1", to((*Cluster).splitWhenRemoved, "cp-1")),
				sweeps(plan.Blocked, plan.ClusterIDMismatch, "", after(time.Minute)),
				removes("cp-1"),
			},
			Members: hosts(2),
		},
		{
			Name: "request restored from a snapshot", Source: "k3s-io/k3s#8359",
			Summary: "The only server carries an old request, which would remove it as soon as another joins.",
			Options: Options{Distro: K3s(RetriesForEver), Servers: 1},
			Acts: []Act{
				sweeps(plan.Done, plan.NothingToDo, plan.StaleRequest, annotate("cp-1", func(a map[string]string) { a[k3sfamily.K3s.Remove()] = "true" })),
				asksToJoin("cp-2", plan.Wait, plan.OtherRemoval),
				{Kind: Abort, Request: plan.Request{Host: "cp-1"}, verdict: plan.Done, reason: plan.Aborted},
				asksToJoin("cp-2", plan.Proceed, plan.MayJoin).then(all(try((*Cluster).Join, "cp-2"), after(time.Minute))),
			},
			Members: hosts(1, 2),
		},
	}
}

// leavesHost is a removal whose caller has not stopped the host, which must keep its Node.
func leavesHost(name string, arrange ...cue) Act {
	return Act{
		arrange: all(arrange...), Request: plan.Request{Host: name},
		Configure: func(_ *Cluster, r *membership.Remover) { r.StopHost = nil },
		verdict:   plan.Wait, reason: plan.HostNotStopped,
		verify: expect("the Node "+name+" is kept", func(c *Cluster) bool { return c.Node(name) != nil }),
	}
}

func nodesOnly(_ *Cluster, r *membership.Remover) { r.Etcd, r.NodesOnly = nil, true }

func noSpace(name string) cue {
	return func(ctx context.Context, c *Cluster) error { return c.RaiseAlarm(ctx, name, plan.NoSpace) }
}
