package plan

import (
	"strings"
	"time"
)

// inferSeats stands in for the member list when there is no access to etcd: every
// etcd host is taken to run a member, until the distro says that it removed it.
// These members have no ID.
func (v *view) inferSeats() {
	state := *v.State
	// The API server answered, which takes a quorum. Alarms cannot be seen at all.
	state.Etcd = Etcd{Linearizable: v.HostsKnown, AlarmsKnown: true}
	v.State, v.seats = &state, nil
	for i := range v.Hosts {
		h := &v.Hosts[i]
		if !h.Etcd || v.ExternalDatastore || v.acknowledged(h) {
			continue
		}
		m := &Member{Name: h.MemberName, Role: Voter}
		if h.Node != nil {
			m.Health = h.Node.Kubelet
			if h.Node.MemberFailing {
				m.Health = Unhealthy
			}
			if h.Node.Learner {
				m.Role = Learner
			}
		}
		v.seats = append(v.seats, seat{Member: m, host: h})
	}
}

// acknowledged reports whether the distro says that the host's present member is
// gone. An acknowledgement for another name is left from an earlier life.
func (v *view) acknowledged(h *Host) bool {
	if h.Node == nil {
		e := v.entryOf(h)
		return e != nil && e.Gone
	}
	return h.Node.Acknowledged != "" && (h.MemberName == "" || strings.EqualFold(h.MemberName, h.Node.Acknowledged))
}

// checkBlind refuses what cannot be done safely by annotation alone.
func (r *removal) checkBlind() *obstacle {
	if r.Evidence != NodesOnly {
		return nil
	}
	const remedy = "give offramp access to etcd, or remove the member with etcdctl"
	lastPair := r.seat.Role == Voter && r.worstAfter(r.seat).Voters == 1
	switch {
	case !r.canRequest():
		return blocked(NeedsEtcdAccess, r.object(), remedy,
			r.name()+" has no Node that names its member, so no annotation can remove it")
	case lastPair && !r.policy.AllowBlindTwoToOne:
		return blocked(NeedsEtcdAccess, r.object(), remedy+", or set the override for going from two voters to one",
			"going to one voter is not safe without seeing which member leads")
	case r.seat.Role == Voter && !lastPair && r.Traits.RequestStopsEtcd && !r.canSpare(r.seat):
		return blocked(NeedsEtcdAccess, r.object(), remedy,
			"the request stops etcd on "+r.name()+" at once, and the cluster cannot spare it")
	case r.requestOverdue(r.policy.WaitDeadline):
		return blocked(RequestIgnored, r.object(), "check the distro's member controller, abort the removal and try again; or "+remedy,
			"no controller acted on the request to remove "+r.name()+" within "+r.policy.WaitDeadline.String())
	}
	return nil
}

// A server that removes its own member cannot write the acknowledgement. The next holder
// of the controller's lease does, by when the server may be a voter again under a name
// that its Node does not show yet. An acknowledgement that comes within promptAnswer is
// too early for that. A later one must stand for lateAnswerDoubt, in which time a server
// that has returned names its new member.
const (
	promptAnswer    = 5 * time.Second
	lateAnswerDoubt = time.Minute
)

// noteAcknowledgement starts that doubt when the member is first seen to be gone.
func (r *removal) noteAcknowledgement(e *Removal) {
	fresh := !e.Gone || !e.Requested.IsZero()
	prompt := !e.Requested.IsZero() && r.Now.Sub(e.Requested) <= promptAnswer
	if r.Evidence == NodesOnly && r.lostMember() && fresh && !prompt {
		e.DoubtedUntil = r.Now.Add(lateAnswerDoubt)
	}
}

func (r *removal) checkAcknowledgement(e Removal) *obstacle {
	if r.seat != nil || r.hostStopped() || !r.Now.Before(e.DoubtedUntil) {
		return nil
	}
	return wait(AwaitingRemoval, r.object(), "wait a minute, or give offramp access to etcd",
		"the removal of "+r.name()+" was acknowledged late, so it may have joined again already")
}
