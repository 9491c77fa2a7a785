package plan

import (
	"fmt"
	"time"
)

// slotTime is how long a claim keeps other removals waiting. It is far longer than
// a removal takes. After it they may go ahead, if they are safe whether or not the
// claimed one commits.
const slotTime = 10 * time.Second

// checkMember holds back the removal of a voter that the cluster needs. A learner
// does not vote, and a member that is already gone needs no permission.
func (r *removal) checkMember() *obstacle {
	switch {
	case r.seat == nil:
		return nil
	case r.seat.Role == Learner:
		return r.checkBlind()
	}
	if o := first(r.checkQuorum, r.checkBlind, r.checkLeader); o != nil {
		return o
	}
	// The rest protect a working cluster, and would only keep a broken member in it.
	if r.targetDown() || r.returned() {
		return nil
	}
	return first(r.checkAlarms, r.checkSurvivors, r.checkReturns, r.checkPolicy, r.checkAhead)
}

func (r *removal) checkQuorum() *obstacle {
	after := r.after(r.seat)
	switch {
	case after.Voters == 0:
		return blocked(LastVoter, r.object(), "add another voter first or, to delete the whole cluster, state that",
			r.name()+" is the last voter")
	case !r.canCommit():
		return r.explainUnproven()
	case !after.Holds():
		return r.explainShortfall(after)
	case r.targetDead():
		// It does not vote, so however other removals turn out, they are better off without it.
	case !r.worstAfter(r.seat).Holds():
		other := r.find(func(s *seat) bool { return s != r.seat && s.Role == Voter && s.mayGo && s.counts })
		return wait(OtherRemoval, other.object(), "finish or abort that removal",
			fmt.Sprintf("the removal of %s may still commit, and together with %s it would lose quorum", other, r.name()))
	}
	return nil
}

// explainShortfall waits if the survivors that may yet come right would be enough.
func (r *removal) explainShortfall(after Quorum) *obstacle {
	var hopeful, lost *seat
	possible := after
	for s := range r.voters() {
		switch {
		case s == r.seat || s.counts:
		case s.restarting() || s.mayGo || s.Health == Unknown && !s.doomed:
			possible.Healthy++
			hopeful = s
		case lost == nil:
			lost = s
		}
	}
	if !possible.Holds() {
		remedy := fmt.Sprintf("repair member %s or, if it is gone for good, remove it first", lost.ID)
		if lost.host != nil {
			remedy = fmt.Sprintf("repair %s or, if it is gone for good, remove it first", lost.host.Name)
		}
		return blocked(WouldLoseQuorum, lost.object(), remedy,
			fmt.Sprintf("removing %s would lose quorum: %s %s", r.name(), lost, lost.trouble()))
	}
	message := fmt.Sprintf("%s is needed once %s has gone, but %s", hopeful, r.name(), hopeful.trouble())
	switch {
	case hopeful.mayGo:
		return wait(OtherRemoval, hopeful.object(), "finish or abort that removal", message)
	case hopeful.restarting():
		return wait(SurvivorRestarting, hopeful.object(), "wait until it is back", message)
	case r.Evidence == Saved:
		return r.missing("the health of " + hopeful.String())
	}
	return wait(HealthUnknown, hopeful.object(), "check the route to that member; if it is gone for good, remove it first", message)
}

func (s *seat) restarting() bool { return s.host != nil && s.host.Restarting }

// checkAlarms holds a working member while a departed one's alarm stops all writes.
func (r *removal) checkAlarms() *obstacle {
	for _, a := range r.Etcd.Alarms {
		if r.seatByID(a.Member) == nil && !r.entry.covers(a.Member) {
			return &obstacle{Blocked, orphanAlarm(a)}
		}
	}
	return nil
}

// checkSurvivors is stricter than the arithmetic where servers are being restarted,
// which is what moving a join target's dependants does to them.
func (r *removal) checkSurvivors() *obstacle {
	joinTarget := r.host != nil && (r.host.JoinTarget || len(r.host.Dependants) > 0)
	for s := range r.voters() {
		switch {
		case s == r.seat:
		case s.restarting():
			return wait(SurvivorRestarting, s.object(), "wait until it is back; if it does not come back, repair it", fmt.Sprintf("%s %s", s, s.trouble()))
		case joinTarget && s.Health != Healthy:
			return wait(SurvivorDown, s.object(), "repair it or remove it first",
				fmt.Sprintf("other servers joined through %s, and %s %s", r.name(), s, s.trouble()))
		}
	}
	return nil
}

// checkReturns waits for hosts that were retired earlier to be stopped, if they
// could otherwise join again and take the smaller cluster's quorum with them.
func (r *removal) checkReturns() *obstacle {
	returners := r.returners()
	q := r.worstAfter(r.seat)
	if len(returners) == 0 || quorumOf(q.Voters+len(returners), q.Healthy).Holds() {
		return nil
	}
	other := returners[0].object()
	return wait(OtherRemoval, other, "stop that host and finish its removal",
		fmt.Sprintf("%s has not been stopped; if it joined again after %s had gone, stopping it would lose quorum", other.Name, r.name()))
}

// returners lists the other removals whose hosts could still join again. One whose
// member is listed and already counted as lost adds nothing to the arithmetic.
func (r *removal) returners() []*Removal {
	var returners []*Removal
	for i := range r.record.Removals {
		e := &r.record.Removals[i]
		if i == r.index || !e.committed() || !e.MayReturn || e.Stopped || r.find(func(s *seat) bool { return e.concerns(s) && s.Role == Voter && !s.counts }) != nil {
			continue
		}
		if h := r.hostNamed(e.Host); h != nil && h.Life != Stopped || h == nil && !r.Inventoried {
			returners = append(returners, e)
		}
	}
	return returners
}

func (r *removal) checkPolicy() *obstacle {
	after := r.worstAfter(r.seat)
	if after.Voters < r.policy.MinVoters {
		return blocked(BelowMinVoters, r.object(), "add a voter first, or lower the minimum",
			fmt.Sprintf("%s would remain, and the policy asks for %d", count(after.Voters, "voter"), r.policy.MinVoters))
	}
	if s := r.find(func(s *seat) bool { return s != r.seat && s.Role == Voter && !s.counts }); s != nil && r.policy.AllHealthy {
		return wait(MemberUnhealthy, s.object(), "repair it or remove it first",
			fmt.Sprintf("the policy keeps every healthy voter while %s %s", s, s.trouble()))
	}
	if after.Healthy < r.policy.ReplaceFirst {
		return wait(AwaitingReplacement, r.object(), "join a replacement and wait until it votes",
			fmt.Sprintf("%s would remain, and the policy waits for %d", count(after.Healthy, "healthy voter"), r.policy.ReplaceFirst))
	}
	return nil
}

// checkSlot keeps to one change at a time. A learner, a voter that is down and a
// server that has returned never queue: their removal may be what the other needs.
func (r *removal) checkSlot() *obstacle {
	if r.seat.Role == Learner || r.targetDown() || r.returned() {
		return nil
	}
	for i := range r.record.Removals {
		e := &r.record.Removals[i]
		if i == r.index || e.Aborted || !e.claimed() || r.Now.Sub(e.Claimed) >= slotTime {
			continue
		}
		if other := r.find(e.concerns); other != nil {
			return wait(OtherRemoval, other.object(), "wait for it to finish", fmt.Sprintf("%s is being removed", other))
		}
	}
	return nil
}
