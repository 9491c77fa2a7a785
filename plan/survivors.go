package plan

import (
	"fmt"

	"github.com/offramp/offramp/internal/words"
)

// The rules in this file ask what the target would leave behind.

// remaining is the roster once the target's member, if it has one, has gone or gone down.
func (r *removal) remaining() roster {
	switch {
	case r.seat == nil:
		return r.roster
	case r.isAbsence():
		return r.roster.after(pause, r.seat.place)
	}
	return r.roster.after(remove, r.seat.place)
}

// leanest is the quorum once every reliable voter that may be removed has gone too.
func (r *removal) leanest() Quorum { return r.remaining().worst(pause | remove) }

// canSpare reports whether quorum holds while the target is stopped but still a voter.
func (r *removal) canSpare() bool { return r.roster.after(pause, r.seat.place).safe() }

func (r *removal) checkLastVoter() *obstacle {
	if r.remaining().quorum().Voters > 0 {
		return nil
	}
	return blocked(LastVoter, r.object(), r.name()+" is the last voter", "add another voter first or, to delete the whole cluster, state that")
}

// checkMajority keeps a voter unless the reliable survivors are a majority of those that
// remain. It is a wait if the survivors that may come right by themselves would be enough.
func (r *removal) checkMajority() *obstacle {
	after := r.remaining().quorum()
	if after.Holds() {
		return nil
	}
	var hopeful, lost *seat
	possible := after.Healthy
	for s := range r.voters() {
		switch {
		case s == r.seat || s.reliable():
		case s.mayComeRight():
			possible, hopeful = possible+1, s
		case lost == nil:
			lost = s
		}
	}
	if after.metBy(possible) {
		return r.awaitSurvivor(hopeful)
	}
	name := "member " + lost.ID.String()
	if lost.host != nil {
		name = lost.host.Name
	}
	doing := map[OperationKind]string{Removal: "removing", Absence: "stopping"}[r.op.Kind]
	return blocked(WouldLoseQuorum, lost.object(), fmt.Sprintf("%s %s would lose quorum: %s", doing, r.name(), lost.troubled()),
		"repair "+name+" or, if it is gone for good, remove it first")
}

// mayComeRight reports whether a voter that is not reliable may become so, or leave the list, with nobody's help.
func (s *seat) mayComeRight() bool {
	return s.restarting || s.joining || s.may(remove) || s.unproven && !s.mayStop
}

func (r *removal) awaitSurvivor(s *seat) *obstacle {
	gone := map[OperationKind]string{Removal: "has gone", Absence: "is down"}[r.op.Kind]
	message := fmt.Sprintf("%s is needed once %s %s, but %s", s, r.name(), gone, s.trouble())
	switch {
	case s.may(remove):
		return wait(OtherRemoval, s.object(), message, "finish or abort that removal")
	case s.restarting:
		return awaitReturn(s, message)
	case s.joining:
		return wait(JoinInProgress, s.object(), message, "wait until it has joined")
	}
	return r.gap("the health of "+s.String(),
		wait(HealthUnknown, s.object(), message, "check the route to that member; if it is gone for good, remove it first"))
}

// checkOrphanAlarms keeps a working member while the alarm of one that has left stops all
// writes. The removal could not be recorded, nor its Node drained or deleted.
func (r *removal) checkOrphanAlarms() *obstacle {
	for _, a := range r.Etcd.Alarms {
		if r.seatByID(a.Member) == nil && !r.op.covers(a.Member) {
			return &obstacle{verdict: Blocked, Finding: orphanAlarm(a)}
		}
	}
	return nil
}

// checkSurvivorsUp is stricter than the arithmetic while servers are being restarted, since
// one restart is often followed by the next. Removing a join target sets such restarts off,
// because its dependants are pointed elsewhere, so that needs every survivor up.
func (r *removal) checkSurvivorsUp() *obstacle {
	joinTarget := r.host != nil && (r.host.JoinTarget || len(r.host.Dependants) > 0)
	for s := range r.voters() {
		switch {
		case s == r.seat:
		case s.restarting:
			return awaitReturn(s, s.troubled())
		case joinTarget && s.Health != Healthy:
			return wait(SurvivorDown, s.object(),
				fmt.Sprintf("other servers joined through %s, and %s", r.name(), s.troubled()), "repair it or remove it first")
		}
	}
	return nil
}

func (r *removal) checkMinVoters() *obstacle {
	voters := r.leanest().Voters
	if voters >= r.policy.MinVoters {
		return nil
	}
	return blocked(BelowMinVoters, r.object(),
		fmt.Sprintf("%s would remain, and the policy asks for %d", words.Count(voters, "voter"), r.policy.MinVoters),
		"add a voter first, or lower the minimum")
}

func (r *removal) checkAllHealthy() *obstacle {
	s := r.find(func(s *seat) bool { return s != r.seat && s.votes && !s.reliable() })
	if s == nil || !r.policy.AllHealthy {
		return nil
	}
	return wait(MemberUnhealthy, s.object(), "the policy keeps every healthy voter while "+s.troubled(), "repair it or remove it first")
}

func (r *removal) checkReplaceFirst() *obstacle {
	healthy := r.leanest().Healthy
	if healthy >= r.policy.ReplaceFirst {
		return nil
	}
	return wait(AwaitingReplacement, r.object(),
		fmt.Sprintf("%s would remain, and the policy waits for %d", words.Count(healthy, "healthy voter"), r.policy.ReplaceFirst),
		"join a replacement and wait until it votes")
}
