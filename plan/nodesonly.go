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
		if !h.Etcd || !v.ownsMembers || v.acknowledged(h) {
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
		op := v.removalOf(h)
		return op != nil && op.Gone()
	}
	return h.Node.Acknowledged != "" && (h.MemberName == "" || strings.EqualFold(h.MemberName, h.Node.Acknowledged))
}

// checkAnnotationSuffices refuses what cannot be done safely by annotation alone.
func (r *removal) checkAnnotationSuffices() *obstacle {
	const remedy = "give offramp access to etcd, or remove the member with etcdctl"
	lastPair := r.votes() && r.leanest().Voters == 1
	stopsVoter := r.votes() && r.Traits.RequestStopsEtcd
	switch {
	case !r.canAnnotate():
		return blocked(NeedsEtcdAccess, r.object(), r.name()+" has no Node that names its member, so no annotation can remove it", remedy)
	case lastPair && !r.policy.AllowBlindTwoToOne:
		return blocked(NeedsEtcdAccess, r.object(), "going to one voter is not safe without seeing which member leads",
			remedy+", or set the override for going from two voters to one")
	case stopsVoter && !lastPair && !r.canSpare():
		return blocked(NeedsEtcdAccess, r.object(), "the annotation stops etcd on "+r.name()+" at once, and the cluster cannot spare it", remedy)
	case r.annotationOverdue(r.policy.WaitDeadline):
		return blocked(RequestIgnored, r.object(),
			"no controller acted on the annotation to remove "+r.name()+" within "+r.policy.WaitDeadline.String(),
			"check the distro's member controller, abort the removal and try again; or "+remedy)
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
func (r *removal) noteAcknowledgement(op *Operation) {
	firstSeen := !op.Gone() || op.annotated()
	prompt := op.annotated() && r.Now.Sub(op.notes.Annotated) <= promptAnswer
	if !r.seesEtcd && r.lostMember() && firstSeen && !prompt {
		op.notes.DoubtedUntil = r.Now.Add(lateAnswerDoubt)
	}
}

func (r *removal) checkAcknowledgement(op Operation) *obstacle {
	left := op.notes.DoubtedUntil.Sub(r.Now)
	if r.seat != nil || r.hostStopped() || left <= 0 {
		return nil
	}
	o := wait(AwaitingRemoval, r.object(), "the removal of "+r.name()+" was acknowledged late, so it may have joined again already",
		"wait a minute, or give offramp access to etcd")
	o.retryAfter = min(left, retryBlocked) // Only a change to the Node can end it sooner.
	return o
}
