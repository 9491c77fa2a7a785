package plan

import (
	"fmt"
	"time"
)

// The rules in this file allow for the other operations that are under way.

// turnTime is how long a claim keeps other removals waiting. It is far longer than
// a removal takes. After it they may go ahead, if they are safe whether or not the
// claimed one commits.
const turnTime = 10 * time.Second

// checkWorstCase keeps a voter unless quorum holds however the other changes turn out.
//
// A dead target is exempt. It takes one from the margin of every outcome, so each of them
// is better off without it, and making it wait could deadlock with a removal that waits for it.
func (r *removal) checkWorstCase() *obstacle {
	if r.remaining().safe() {
		return nil
	}
	if other := r.find(func(s *seat) bool { return s != r.seat && s.votes && s.departs() }); other != nil {
		return wait(OtherRemoval, other.object(),
			fmt.Sprintf("the removal of %s may still commit, and together with %s it would lose quorum", other, r.name()),
			"finish or abort that removal")
	}
	var newcomer Object
	for _, op := range r.record.ofKind(Addition) {
		if op.irrevocable() {
			newcomer = op.object()
		}
	}
	return wait(JoinInProgress, newcomer,
		fmt.Sprintf("%s is joining, and if it failed as a voter after %s had gone, that would lose quorum", newcomer.Name, r.name()),
		"wait until it has joined")
}

// checkReturns waits for the hosts of earlier removals to be stopped. Until then each may add
// a voter again, which dies with it, and the smaller cluster may not be able to bear that.
func (r *removal) checkReturns() *obstacle {
	returners := r.returners()
	if len(returners) == 0 || r.remaining().withNewcomers(len(returners)).safe() {
		return nil
	}
	other := returners[0].object()
	return wait(OtherRemoval, other,
		fmt.Sprintf("%s has not been stopped; if it joined again after %s had gone, stopping it would lose quorum", other.Name, r.name()),
		"stop that host and finish its removal")
}

// returners lists the other removals whose hosts could still join again.
func (r *removal) returners() (returners []*Operation) {
	for i, op := range r.record.ofKind(Removal) {
		if i == r.index || !op.irrevocable() || !op.MayReturn || op.Phase == HostOff {
			continue
		}
		// A host has one member at a time, so one that is a lost voter already can do no more harm.
		countedAsLost := r.some(func(s *seat) bool { return op.concerns(s) && s.votes && !s.reliable() })
		if !countedAsLost && r.mayStillRun(op.Host) {
			returners = append(returners, op)
		}
	}
	return returners
}

// mayStillRun reports whether the named host is not known to be off. A missing Node shows
// nothing, but an inventory lists every host that there is.
func (v *view) mayStillRun(name string) bool {
	if h := v.hostNamed(name); h != nil {
		return h.Life != Stopped
	}
	return !v.Inventoried
}

// returnCostsQuorum reports whether the cluster could not bear the death of a voter that
// the target added after its removal.
func (r *removal) returnCostsQuorum() bool {
	remaining := r.remaining()
	return r.mayReturn() && remaining.quorum().Holds() && !remaining.withNewcomers(1+len(r.returners())).safe()
}

// checkTurn keeps to one change at a time. Only a useful voter queues: the removal of a
// learner, or of a voter that is down or has returned, may be what the other one needs.
func (r *removal) checkTurn() *obstacle {
	for i, op := range r.record.ofKind(Removal) {
		fresh := op.claimed() && op.Phase != CalledOff && r.Now.Sub(op.Claimed) < turnTime
		if other := r.find(op.concerns); i != r.index && fresh && other != nil {
			return wait(OtherRemoval, other.object(), fmt.Sprintf("%s is being removed", other), "wait for it to finish")
		}
	}
	return nil
}

// ahead reports whether a voter is to go before the target does: its removal may commit at
// any moment, or began earlier and is still being worked on. Going by the record's order
// keeps two removals from each giving way to the other.
func (r *removal) ahead(s *seat) bool {
	if s == r.seat || !s.votes || !s.reliable() {
		return false
	}
	for i, op := range r.record.ofKind(Removal) {
		if i == r.index {
			break
		}
		if active := op.begun() && op.Phase != CalledOff && !r.neglected(op); active && op.concerns(s) {
			return true
		}
	}
	return s.may(remove)
}

// promised is the quorum once the target, and every voter ahead of it, has gone.
func (r *removal) promised() Quorum {
	return r.without(func(s *seat) bool { return s == r.seat || r.ahead(s) }).quorum()
}

// checkAhead spares a host the drain if the removals ahead would leave it the last voter.
func (r *removal) checkAhead() *obstacle {
	other := r.find(r.ahead)
	if other == nil || r.promised().Voters > 0 {
		return nil
	}
	return wait(OtherRemoval, other.object(),
		fmt.Sprintf("%s is being removed, which will leave %s the last voter", other, r.name()), "finish or abort that removal")
}
