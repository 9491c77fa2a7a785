package plan

import (
	"cmp"
	"fmt"
)

// checkEvidence refuses to act on a cluster that is broken or not fully seen.
func (v *view) checkEvidence() *obstacle {
	return first(v.checkMembers, v.checkHosts, v.checkSameCluster)
}

func (v *view) checkMembers() *obstacle { return first(v.checkOneCluster, v.checkEtcd) }

func (v *view) checkOneCluster() *obstacle {
	if len(v.Etcd.Strangers) == 0 {
		return nil
	}
	s := v.Etcd.Strangers[0]
	message := fmt.Sprintf("%s belongs to etcd cluster %s, not %s", s.Endpoint, s.ClusterID, v.Etcd.ClusterID)
	if s.ClusterID == v.Etcd.ClusterID {
		message = fmt.Sprintf("%s belongs to a second etcd cluster, which has the same ID, %s, and other members", s.Endpoint, s.ClusterID)
	}
	return blocked(ClusterIDMismatch, Object{Kind: "Endpoint", Name: s.Endpoint},
		"find out which cluster holds the data, and stop the servers of the other or correct the endpoints", message)
}

func (v *view) checkEtcd() *obstacle {
	if v.Evidence == NodesOnly {
		return nil
	}
	for _, e := range v.record.Removals {
		if e.ClusterID != 0 && v.Etcd.ClusterID != 0 && e.ClusterID != v.Etcd.ClusterID {
			return blocked(ClusterIDMismatch, e.object(), "correct the endpoints or, if the cluster was rebuilt, abort that removal",
				fmt.Sprintf("the removal of %s was recorded for etcd cluster %s, but this is %s", e.object().Name, e.ClusterID, v.Etcd.ClusterID))
		}
	}
	switch {
	case len(v.seats) == 0 && v.Evidence == Saved && v.Etcd.Problem == "":
		return v.missing("etcd's member list")
	case len(v.seats) == 0 && v.Evidence != Saved:
		return wait(EtcdUnreachable, Object{}, "check the etcd endpoints and certificates",
			"no etcd member gave a member list: "+cmp.Or(v.Etcd.Problem, "none was asked"))
	case v.Etcd.Problem != "":
		return wait(EvidenceConflicts, Object{}, "collect the evidence again, all at one time", v.Etcd.Problem)
	case v.find(func(s *seat) bool { return s.Role == "" }) != nil:
		return v.missing("which members are learners")
	case !v.Etcd.Linearizable:
		return v.explainNoQuorum()
	case !v.canCommit():
		return v.explainUnproven()
	case !v.Etcd.AlarmsKnown:
		return v.missing("etcd's alarms")
	}
	return nil
}

func (v *view) checkHosts() *obstacle {
	switch {
	case v.HostsKnown:
		return nil
	case v.Evidence == Saved:
		return v.missing("the Nodes")
	}
	return wait(APIUnavailable, Object{}, "check the kubeconfig and the API servers",
		"the Nodes could not be read: "+cmp.Or(v.HostsProblem, "the API server was not asked"))
}

func (v *view) missing(what string) *obstacle {
	return wait(EvidenceMissing, Object{}, "collect what is missing and plan again", "the evidence does not show "+what)
}

// explainNoQuorum tells a lost quorum from an election and from our own blindness,
// because the remedy for the first destroys data in the other two.
func (v *view) explainNoQuorum() *obstacle {
	voters, silent, unknown := 0, 0, 0
	for s := range v.voters() {
		voters++
		switch s.Health {
		case Unreachable:
			silent++
		case Unknown:
			unknown++
		}
	}
	possible := quorumOf(voters, voters-silent)
	switch {
	case !possible.Holds():
		return blocked(QuorumLost, Object{},
			"bring the silent members back; only if that is impossible, follow the distro's etcd disaster recovery procedure",
			fmt.Sprintf("quorum is lost: %d of %s answer, and %d are needed", voters-silent-unknown, count(voters, "voter"), possible.Needed))
	case unknown > 0 && v.Evidence == Saved:
		return v.missing("the members' health")
	case unknown > 0:
		s := v.find(func(s *seat) bool { return s.Role == Voter && s.Health == Unknown })
		return wait(HealthUnknown, s.object(), "check the route to each member", fmt.Sprintf("no quorum was seen, and %s %s", s, s.trouble()))
	}
	return wait(NoLeader, Object{}, "wait for the election; if it lasts, check the network between the members",
		"enough voters answer, but none completed a linearizable read")
}

func (v *view) explainUnproven() *obstacle {
	s := v.find(func(s *seat) bool { return s.Role == Voter && s.Health == Unknown })
	if s != nil && v.Evidence == Saved {
		return v.missing("the health of " + s.String())
	}
	if s = v.find(func(s *seat) bool { return s.Role == Voter && s.Health != Healthy }); s == nil {
		return v.missing("a voter")
	}
	return blocked(QuorumUnproven, s.object(), "bring that member back, or make it reachable from here",
		fmt.Sprintf("too few voters are seen to work for a change to commit (%s): %s %s", v.quorum(nil), s, s.trouble()))
}
