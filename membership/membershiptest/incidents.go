package membershiptest

import (
	"slices"
	"time"

	"github.com/offramp/offramp/plan"
)

// Incidents returns the five incidents that offramp was made to prevent.
func Incidents() []Scenario {
	return []Scenario{
		{
			Name: "k3s rejoin",
			Summary: "3→2→1. A removed k3s server restarts and joins again while its VM is still being destroyed; " +
				"if it votes by then, the survivor loses quorum.",
			Options: Options{Distro: K3s(ClearsRequest), StopTakes: 25 * time.Second},
			Acts: []Act{
				removes("cp-3", try((*Cluster).Lead, "cp-1")),
				leavesHost("cp-2", try((*Cluster).Lead, "cp-2")),
				removes("cp-2", after(time.Minute), keptOut("cp-2"), to((*Cluster).Destroy, "cp-2")).with(func(a *Act) {
					a.Meanwhile = "The remover is killed. For a minute cp-2 restarts and tries to join, and then its VM is destroyed."
					a.Request.HostStopped = true
				}),
			},
			Members: hosts(1),
		},
		{
			Name: "stale learner",
			Summary: "A kubeadm join adds a learner and its kubelet never starts. The Machine has no Node, " +
				"and if the nameless learner outlives it, every later join fails.",
			Options: Options{Machines: true},
			Acts: []Act{
				asksToJoin("cp-5", plan.Wait, plan.JoinInProgress, try((*Cluster).FailJoin, "cp-4")),
				removes("cp-4", life("cp-4", plan.Held)),
				asksToJoin("cp-5", plan.Proceed, plan.MayJoin).then(try((*Cluster).Join, "cp-5")),
			},
			Members: hosts(1, 2, 3, 5),
		},
		{
			Name: "RKE2 join target",
			Summary: "The server being deleted is the one that the others joined through. " +
				"A second server is pointed elsewhere, and its etcd does not come back.",
			Options: Options{Distro: RKE2(ClearsRequest), Machines: true},
			Acts: []Act{
				refuses("cp-1", plan.DependantsNotMoved, "cp-2", try((*Cluster).Lead, "cp-1"), joinTarget("cp-1", "cp-2", "cp-3")),
				refuses("cp-1", plan.SurvivorRestarting, "cp-2", joinTarget("cp-1", "cp-3"), restarting("cp-2", true), to((*Cluster).Kill, "cp-2")),
				removes("cp-1", try((*Cluster).Heal, "cp-2"), restarting("cp-2", false), joinTarget("cp-1")),
			},
			Members: hosts(2, 3),
		},
		{
			Name: "drain after removal",
			Summary: "Removing a member cuts off its host's API server and kubelet, so a drain that comes " +
				"afterwards never finishes. Here the second member has already been removed by hand.",
			Acts: []Act{
				removes("cp-3", try((*Cluster).Lead, "cp-1"), pods("cp-2", "cp-3")),
				removes("cp-2", try((*Cluster).RemoveMember, "cp-2")),
			},
			Members: hosts(1),
		},
		{
			Name:    "stuck finalizer",
			Summary: "The Node of the k3s server that leads etcd is deleted, and no controller releases its finalizers.",
			Options: Options{Distro: K3s(ClearsRequest)},
			Acts: []Act{
				sweeps(plan.Done, plan.NothingToDo, plan.StuckFinalizer, try((*Cluster).Lead, "cp-1"), controllerDown, deleteNode("cp-1"), after(time.Minute)),
				removes("cp-1"),
			},
			Members: hosts(2, 3),
		},
	}
}

func joinTarget(name string, dependants ...string) cue {
	return machine(name, func(h *plan.Host) { h.Life, h.JoinTarget, h.Dependants = plan.Held, true, dependants })
}

func keptOut(name string) cue {
	return expect("a placeholder has kept "+name+" out", func(c *Cluster) bool {
		return c.KeptOut(name) > 0 && !slices.Contains(c.MemberHosts(), name)
	})
}

func restarting(name string, restarting bool) cue {
	return machine(name, func(h *plan.Host) { h.Restarting = restarting })
}
