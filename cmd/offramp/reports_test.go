package main

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/plan"
)

// TestFieldReports replays public reports of removals that went wrong, each from the
// files that its operator could have saved.
func TestFieldReports(t *testing.T) {
	const (
		byID      = "RemoveMember VerifyAbsent"
		byRequest = "RequestRemoval VerifyAbsent"
		host      = " StopHost DeleteNode"
		k3sHost   = host + " ReleaseFinalizers"
		keptOut   = "AddPlaceholder " + byID + " StopHost RemovePlaceholder DeleteNode ReleaseFinalizers"
	)
	splitRoles := func(k *ticket, etcdServers int) {
		for n := 1; n <= len(k.nodes); n++ {
			if node := k.node(n); n <= etcdServers {
				delete(node.Labels, kube.ControlPlaneLabel)
			} else {
				delete(node.Labels, kube.EtcdLabel)
				node.Annotations = nil
				k.dropMember(n)
			}
		}
	}
	for _, c := range []struct {
		report, distro string
		servers        int
		arrange        func(*ticket)
		command        string
		verdict        plan.Verdict
		reason         plan.Reason
		steps          string
		// says must be on the screen or, after "!", must not.
		says []string
	}{
		{
			report: "cluster-api-provider-rke2#263 scale to one", distro: "rke2", servers: 2,
			command: "plan cp-1", verdict: plan.Proceed, steps: "Drain MoveLeader " + keptOut, says: []string{"--stop-command", "DO NOT"},
		},
		{
			report: "rancher#42034 voter without a hook", distro: "rke2", servers: 2,
			arrange: func(k *ticket) { k.machine(1, ""); k.machine(2, deleting) },
			command: "status", verdict: plan.Wait, reason: plan.QuorumUnproven, says: []string{"HostUnprotected", "cp-2 (being deleted)"},
		},
		{
			report: "rancher#43097 etcd pool from two to one", distro: "rke2", servers: 4,
			arrange: func(k *ticket) { splitRoles(k, 2) },
			command: "plan cp-2", verdict: plan.Proceed, steps: "Drain " + keptOut, says: []string{"stop or restart cp-1 or cp-2", "runs no etcd"},
		},
		{
			report: "rancher#42582 more machines deleted than asked", distro: "rke2", servers: 3,
			arrange: func(k *ticket) { k.machine(1, deleting); k.machine(2, ""); k.machine(3, "") },
			command: "plan cp-2", verdict: plan.Blocked, reason: plan.WouldLoseQuorum, says: []string{"machine-1"},
		},
		{
			report: "k3s#3513 two of three destroyed", distro: "k3s", servers: 3,
			arrange: func(k *ticket) { k.kill(2); k.kill(3); k.member(1).Health = plan.Unhealthy },
			command: "plan cp-3", verdict: plan.Blocked, reason: plan.QuorumLost, says: []string{"k3s server --cluster-reset", "!offramp remove", "!IRREVERSIBLE"},
		},
		{
			report: "k0smotron#1481 replacement not caught up", distro: "kubeadm", servers: 3,
			arrange: func(k *ticket) { k.member(3).Health = plan.Unhealthy },
			command: "plan cp-1", verdict: plan.Blocked, reason: plan.WouldLoseQuorum, says: []string{"QUORUM LOST"},
		},
		{
			report: "k3s#12908 leader of two removed by annotation", distro: "k3s", servers: 2,
			command: "plan cp-1", verdict: plan.Proceed, steps: "Drain MoveLeader " + keptOut, says: []string{"stop or restart cp-1 or cp-2"},
		},
		{
			report: "cluster-api#8465 kubelet stopped on the leader", distro: "kubeadm", servers: 3,
			arrange: func(k *ticket) {
				k.notReady(1)
				k.member(1).Health = plan.Unknown
				k.add(`[{"Endpoint":"https://192.0.2.2:2379","Status":{"header":{"cluster_id":1,"member_id":162},"leader":161}}]`)
			},
			command: "plan cp-1", verdict: plan.Wait, reason: plan.LeaderUnreachable, says: []string{"unknown", "move leadership by hand"},
		},
		{
			report: "k3s#10408 Node deleted and member left", distro: "k3s", servers: 3,
			arrange: func(k *ticket) { k.kill(3); k.dropNode(3) },
			command: "plan cp-3", verdict: plan.Proceed, steps: byID,
		},
		{
			report: "kubernetes#81071 deleted without a reset", distro: "kubeadm", servers: 3,
			arrange: func(k *ticket) { k.kill(3); k.dropNode(3) },
			command: "status", verdict: plan.Proceed, says: []string{"OrphanMember", "offramp remove --member a3"},
		},
		{
			report: "cluster-etcd-operator#1688 dead orphan while degraded", distro: "kubeadm", servers: 3,
			arrange: func(k *ticket) { k.kill(3); k.dropNode(3) },
			command: "plan --member a3 --all-healthy --min-voters 3 --host-stopped", verdict: plan.Proceed, steps: byID,
		},
		{
			report: "cluster-etcd-operator#1688 with nothing but a failed probe", distro: "kubeadm", servers: 3,
			arrange: func(k *ticket) { k.kill(3); k.dropNode(3) },
			command: "plan --member a3 --min-voters 3", verdict: plan.Blocked, reason: plan.BelowMinVoters, says: []string{"if its host is off for good, say so"},
		},
		{
			report: "cluster-api#13667 learner of a Machine with no Node", distro: "kubeadm", servers: 4,
			arrange: func(k *ticket) {
				k.unstarted(4)
				k.dropNode(4)
				for n := 1; n <= 4; n++ {
					k.machine(n, "")
				}
			},
			command: "plan machine-4", verdict: plan.Proceed, steps: byID + " StopHost", says: []string{"machine-4 (Machine)", "kubectl delete machine machine-4"},
		},
		{
			report: "rke2#347 died before it had a Node", distro: "rke2", servers: 4,
			arrange: func(k *ticket) { k.unstarted(4); k.dropNode(4) },
			command: "plan --member a4", verdict: plan.Proceed, steps: byID,
		},
		{
			report: "cluster-api#14199 Node registered before etcd started", distro: "kubeadm", servers: 4,
			arrange: func(k *ticket) { k.unstarted(4); k.node(4).Labels = nil },
			command: "status", verdict: plan.Proceed, says: []string{"JoinInProgress", "cp-4", "!StaleLearner", "!offramp remove"},
		},
		{
			report: "cluster-api-control-plane-provider-talos#260 names differ", distro: "kubeadm", servers: 3,
			arrange: func(k *ticket) {
				for n := 1; n <= 3; n++ {
					k.member(n).Name = "talos-" + k.member(n).ID.String()
				}
			},
			command: "status", verdict: plan.Proceed, says: []string{"!OrphanMember", "!offramp remove"},
		},
		{
			report: "cluster-api-provider-rke2#431 member removed before the drain", distro: "rke2", servers: 3,
			arrange: func(k *ticket) { k.dropMember(3); k.notReady(3) },
			command: "plan cp-3", verdict: plan.Proceed, steps: "Drain" + k3sHost, says: []string{"without waiting for its kubelet"},
		},
		{
			report: "cluster-api#11591 finished phase run again", distro: "rke2", servers: 3,
			arrange: func(k *ticket) { k.record(3, func(r *removal) { r.Gone = true }); k.dropMember(3) },
			command: "plan cp-3", verdict: plan.Proceed, steps: "Drain" + k3sHost, says: []string{"without waiting for its kubelet"},
		},
		{
			report: "cluster-api#13508 budget with no healthy pods", distro: "kubeadm", servers: 3,
			arrange: func(k *ticket) { k.kill(3); k.pod(3, "db", ""); k.budget("db", 0, 1) },
			command: "plan cp-3", verdict: plan.Proceed, steps: byID + " Drain" + host, says: []string{"PodDisruptionBudget apps/db", "!hunter2"},
		},
		{
			report: "cluster-api#6894 pod that tolerates everything", distro: "kubeadm", servers: 3,
			arrange: func(k *ticket) {
				k.node(3).Spec.Unschedulable = true
				k.pod(3, "sticky", "tolerations: [{operator: Exists}]")
				k.record(3, func(*removal) {})
			},
			command: "plan cp-3", verdict: plan.Proceed, steps: "Drain " + byID + host,
		},
		{
			report: "cluster-api#6285 volume that stays attached", distro: "kubeadm", servers: 3,
			arrange: func(k *ticket) {
				k.pod(1, "elsewhere", "")
				k.node(3).Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/csi/rbd.csi.ceph.com^vol-7"}}
			},
			command: "plan cp-3", verdict: plan.Proceed, steps: "Drain " + byID + host, says: []string{"vol-7"},
		},
		{
			report: "longhorn#12821 instance manager's budget", distro: "rke2", servers: 3,
			arrange: func(k *ticket) { k.pod(3, "instance-manager", ""); k.budget("instance-manager", 1, 1) },
			command: "plan cp-3", verdict: plan.Blocked, reason: plan.Draining, says: []string{"PodDisruptionBudget apps/instance-manager", "!hunter2"},
		},
		{
			report: "cluster-api-provider-aws#4697 member removed while serving", distro: "kubeadm", servers: 3,
			command: "plan cp-3", verdict: plan.Proceed, steps: "Drain " + byID + host,
		},
		{
			report: "kube-vip#1786 holder of the address", distro: "rke2", servers: 3,
			arrange: func(k *ticket) {
				k.add("apiVersion: coordination.k8s.io/v1\nkind: Lease\nmetadata: {name: plndr-cp-lock, namespace: kube-system}\nspec: {holderIdentity: cp-3}")
				k.add("apiVersion: coordination.k8s.io/v1\nkind: Lease\nmetadata: {name: rke2, namespace: kube-system}\nspec: {holderIdentity: cp-30_1}")
			},
			command: "plan cp-3", verdict: plan.Proceed, says: []string{"HoldsVIP", "plndr-cp-lock", "!HoldsLease"},
		},
		{
			report: "rke2#4060 API server left running", distro: "rke2", servers: 3,
			command: "plan cp-3", verdict: plan.Proceed, steps: "Drain " + byRequest + k3sHost,
		},
		{
			report: "kubespray#3471 endpoint is the first host", distro: "kubeadm", servers: 3,
			arrange: func(k *ticket) { k.kubeadmConfig("controlPlaneEndpoint: 192.0.2.1:6443") },
			command: "plan cp-1", verdict: plan.Blocked, reason: plan.EndpointIsTarget,
		},
		{
			report: "cluster-api#4365 resumed after the member had gone", distro: "kubeadm", servers: 3,
			arrange: func(k *ticket) { k.dropMember(3) },
			command: "plan cp-3 --host-stopped --skip-drain", verdict: plan.Proceed, steps: "DeleteNode",
		},
		{
			report: "cluster-api-provider-opennebula#61 no acknowledgement", distro: "rke2", servers: 3,
			arrange: func(k *ticket) { k.kill(3); k.dropMember(3); k.node(3).Annotations[k3sfamily.RKE2.Remove()] = "true" },
			command: "plan cp-3 --host-stopped", verdict: plan.Proceed, steps: "KeepName Drain DeleteNode ReleaseFinalizers",
		},
		{
			report: "k3s#12920 identity annotations cleared", distro: "k3s", servers: 3,
			arrange: func(k *ticket) {
				k.record(3, func(r *removal) { r.Requested = r.Claimed })
				k.dropMember(3)
				k.node(3).Annotations = map[string]string{k3sfamily.K3s.Remove(): "true", k3sfamily.K3s.Removed(): "cp-3-0badcafe"}
			},
			command: "plan cp-3 --host-stopped", verdict: plan.Proceed, steps: "KeepName Drain DeleteNode ReleaseFinalizers",
		},
		{
			report: "harvester#8627 reinstalled under the same name", distro: "rke2", servers: 3,
			arrange: func(k *ticket) { k.kill(3); k.record(3, func(r *removal) { r.NodeUID = "the old one" }) },
			command: "plan cp-3", verdict: plan.Blocked, reason: plan.NodeReplaced,
		},
		{
			report: "rancher#40301 nobody acts on the annotation", distro: "k3s", servers: 5,
			arrange: func(k *ticket) {
				splitRoles(k, 3)
				k.node(3).Annotations[k3sfamily.K3s.Remove()] = "true"
				k.record(3, func(r *removal) { r.Requested = r.Claimed })
			},
			command: "plan cp-3", verdict: plan.Proceed, steps: "Drain " + byID + k3sHost,
		},
		{
			report: "kubespray#11072 external etcd", distro: "kubeadm", servers: 5,
			arrange: func(k *ticket) {
				k.kubeadmConfig("etcd: {external: {endpoints: ['https://192.0.2.1:2379']}}")
				k.dropNode(1)
				k.dropNode(2)
				k.dropNode(3)
				k.dropMember(4)
				k.dropMember(5)
			},
			command: "plan cp-5", verdict: plan.Proceed, steps: "Drain" + host, says: []string{"!OrphanMember"},
		},
		{
			report: "kubeadm#2144 the only member", distro: "kubeadm", servers: 1,
			command: "plan cp-1", verdict: plan.Blocked, reason: plan.LastVoter,
		},
		{
			report: "k3s#13623 founder formed a second cluster", distro: "k3s", servers: 2,
			arrange: func(k *ticket) {
				k.add(`[{"Endpoint":"https://192.0.2.1:2379","Status":{"header":{"cluster_id":2,"member_id":7},"leader":7}},
				        {"Endpoint":"https://192.0.2.2:2379","Status":{"header":{"cluster_id":1,"member_id":162},"leader":161}}]`)
			},
			command: "plan cp-1", verdict: plan.Blocked, reason: plan.ClusterIDMismatch,
		},
		{
			report: "k3s#8359 request restored from a snapshot", distro: "k3s", servers: 1,
			arrange: func(k *ticket) { k.node(1).Annotations[k3sfamily.K3s.Remove()] = "true" },
			command: "status", verdict: plan.Proceed, says: []string{"StaleRequest"},
		},
		{
			report: "etcd#14379 alarm of a departed member", distro: "kubeadm", servers: 3,
			arrange: func(k *ticket) { k.alarms = "memberID:255 alarm:NOSPACE " },
			command: "status", verdict: plan.Blocked, reason: plan.OrphanAlarm, says: []string{"offramp remove --member ff"},
		},
	} {
		t.Run(c.report, func(t *testing.T) {
			t.Parallel()
			k := newTicket(t, c.distro, c.servers)
			if c.arrange != nil {
				c.arrange(k)
			}
			args := append(strings.Fields(c.command), "--from", k.save())
			status := map[plan.Verdict]int{plan.Wait: 3, plan.Blocked: 4}[c.verdict]
			screen := run(t, args...).want(status, c.says...)
			got := run(t, slices.Concat(args, []string{"-o", "json"})...).want(status).json()
			if got.Verdict != c.verdict || got.Reason != cmp.Or(c.reason, got.Reason) || got.kinds() != cmp.Or(c.steps, got.kinds()) {
				t.Errorf("want %s %s %s, got the steps %s and %s", c.verdict, c.reason, c.steps, got.kinds(), screen)
			}
			if got.HostMayStop && strings.Contains(got.kinds(), "VerifyAbsent") {
				t.Errorf("the host may stop while it has a member: %s", screen)
			}
			if lines := strings.Count(screen.stdout, "\n"); lines > 24 {
				t.Errorf("%d lines are more than a screen: %s", lines, screen)
			}
		})
	}
}
