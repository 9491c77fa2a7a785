package plan

// abilities say what a state is good for. They are worked out here, once, so that a rule
// asks for what it needs and never where the state came from.
type abilities struct {
	// seesEtcd: the members, their IDs and the leader come from etcd itself. Otherwise they
	// are inferred from Nodes, and a member can be removed only by annotation.
	seesEtcd bool
	// oneMoment: everything was seen together, so the majority that confirmed the member
	// list is still there when the members' health is judged.
	oneMoment bool
	// gapsExpected: what the state lacks was not collected. That shows no fault in the
	// cluster, and looking again at the same evidence will not cure it.
	gapsExpected bool
	// ownsMembers: the distro runs etcd. So members are named after hosts and added by
	// joins, and one with no host is ours to sweep. Otherwise etcd is somebody else's, and
	// matters only where a member runs on a server.
	ownsMembers bool
}

func abilitiesOf(s *State) abilities {
	return abilities{
		seesEtcd:     s.Evidence != NodesOnly,
		oneMoment:    s.Evidence == Live,
		gapsExpected: s.Evidence == Saved,
		ownsMembers:  !s.ExternalDatastore,
	}
}

func missing(what string) *obstacle {
	return wait(EvidenceMissing, Object{}, "the evidence does not show "+what, "collect what is missing and plan again")
}

// gap explains why something is not known: it was not collected or, where we did look, it is the given fault.
func (a abilities) gap(what string, fault *obstacle) *obstacle {
	if a.gapsExpected {
		return missing(what)
	}
	return fault
}
