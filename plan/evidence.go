package plan

import (
	"cmp"
	"fmt"

	"github.com/offramp/offramp/internal/words"
)

func (v *view) checkOneCluster() *obstacle {
	if len(v.Etcd.Strangers) == 0 {
		return nil
	}
	s := v.Etcd.Strangers[0]
	message := fmt.Sprintf("%s belongs to etcd cluster %s, not %s", s.Endpoint, s.ClusterID, v.Etcd.ClusterID)
	if s.ClusterID == v.Etcd.ClusterID {
		message = fmt.Sprintf("%s belongs to a second etcd cluster, which has the same ID, %s, and other members", s.Endpoint, s.ClusterID)
	}
	return blocked(ClusterIDMismatch, Object{Kind: "Endpoint", Name: s.Endpoint}, message,
		"find out which cluster has the data, and stop the servers of the other or correct the endpoints")
}

// checkRecordedCluster refuses a record that was written about another cluster. Its member
// would be absent from this list, and so pass for one that has been removed.
func (v *view) checkRecordedCluster() *obstacle {
	seen := v.Etcd.ClusterID
	for _, op := range v.record.Operations {
		if op.ClusterID != 0 && seen != 0 && op.ClusterID != seen {
			return blocked(ClusterIDMismatch, op.object(),
				fmt.Sprintf("the %s of %s was recorded for etcd cluster %s, but this is %s", op.Kind, op.object().Name, op.ClusterID, seen),
				"correct the endpoints or, if the cluster was rebuilt, abort that "+string(op.Kind))
		}
	}
	return nil
}

func (v *view) checkMemberList() *obstacle {
	problem := v.Etcd.Problem
	explained := v.gapsExpected && problem != ""
	switch {
	case len(v.seats) == 0 && !explained:
		return v.gap("etcd's member list", wait(EtcdUnreachable, Object{},
			"no etcd member gave a member list: "+cmp.Or(problem, "none was asked"), "check the etcd endpoints and certificates"))
	case problem != "":
		return wait(EvidenceConflicts, Object{}, problem, "collect the evidence again, all at one time")
	case v.some(func(s *seat) bool { return s.Role == "" }):
		return missing("which members are learners")
	}
	return nil
}

// checkLinearizable refuses a list that is only one member's memory, which may lack a voter
// that has been added since. It tells a lost quorum from an election and from our own
// blindness, because the remedy for the first destroys data in the other two.
func (v *view) checkLinearizable() *obstacle {
	if v.Etcd.Linearizable {
		return nil
	}
	q, answering := v.roster.quorum(), v.countVoters((*seat).answers)
	switch {
	case !q.metBy(answering + q.Unproven):
		return blocked(QuorumLost, Object{},
			fmt.Sprintf("quorum is lost: %d of %s answer, and %d are needed", answering, words.Count(q.Voters, "voter"), q.Needed),
			"bring the silent members back; only if that is impossible, follow the distro's etcd disaster recovery procedure")
	case q.Unproven > 0:
		s := v.find(unprovenVoter)
		return v.gap("the members' health",
			wait(HealthUnknown, s.object(), "no quorum was seen, and "+s.troubled(), "check the route to each member"))
	}
	return wait(NoLeader, Object{}, "enough voters answer, but none completed a linearizable read",
		"wait for the election; if it lasts, check the network between the members")
}

// checkCanCommit asks whether the present voters can commit a change.
//
// A linearizable list is itself proof that a majority answered, so a voter that we could not
// probe may be part of it. That follows only if the list and the probes are of one moment.
func (v *view) checkCanCommit() *obstacle {
	q := v.roster.quorum()
	proven := v.countVoters(func(s *seat) bool { return s.Health == Healthy })
	able := proven
	if v.oneMoment {
		able += q.Unproven
	}
	if v.Etcd.Linearizable && proven > 0 && q.metBy(able) {
		return nil
	}
	s := v.find(func(s *seat) bool { return s.votes && s.Health != Healthy })
	if s == nil {
		return missing("a voter")
	}
	fault := blocked(QuorumUnproven, s.object(),
		fmt.Sprintf("too few voters are seen to work for a change to commit (%s): %s", q, s.troubled()),
		"bring that member back, or make it reachable from here")
	if unproven := v.find(unprovenVoter); unproven != nil {
		return v.gap("the health of "+unproven.String(), fault)
	}
	return fault
}

// checkAlarmsRead refuses a state in which "no alarms" may mean "not asked". A voter with
// an alarm passes its probe, and would be counted as healthy.
func (v *view) checkAlarmsRead() *obstacle {
	if v.Etcd.AlarmsKnown {
		return nil
	}
	return missing("etcd's alarms")
}

func (v *view) checkHosts() *obstacle {
	if v.HostsKnown {
		return nil
	}
	return v.gap("the Nodes", wait(APIUnavailable, Object{},
		"the Nodes could not be read: "+cmp.Or(v.HostsProblem, "the API server was not asked"), "check the kubeconfig and the API servers"))
}

func unprovenVoter(s *seat) bool { return s.votes && s.unproven }

func (v *view) countVoters(test func(*seat) bool) (n int) {
	for s := range v.voters() {
		if test(s) {
			n++
		}
	}
	return n
}
