package plan

import (
	"cmp"
	"slices"
	"time"
)

// This file keeps a removal's operation in the record true to what is observed.

const (
	// attendEvery is how often an operation is rewritten only to show that it is being worked on.
	attendEvery = 10 * time.Minute
	// neglectedAfter is how long it can go without that before it counts as given up.
	neglectedAfter = time.Hour
)

// over reports whether a recorded operation can have no further effect.
func (v *view) over(op Operation) bool {
	if op.Kind == Absence {
		return !op.irrevocable() && v.neglected(&op) // It only timed a wait.
	}
	return op.Kind == Removal && v.Etcd.Linearizable && (v.expired(&op) || v.rebuilt(&op))
}

// expired reports whether an aborted removal can no longer commit. Time alone does not
// show that: a frozen member may keep the call for any time and pass it on when it wakes.
// So every other voter must also be seen healthy.
func (v *view) expired(op *Operation) bool {
	mayKeepCall := func(s *seat) bool { return s.Role != Learner && s.Health != Healthy && s.ID != op.Member }
	return op.Phase == CalledOff && v.Now.Sub(op.Claimed) >= doubtTime && !v.some(mayKeepCall)
}

// rebuilt reports whether the removal's host has a new member that did not come back by
// itself. Somebody joined that member on purpose, so the old removal neither authorises
// its removal nor shortens it.
func (v *view) rebuilt(op *Operation) bool {
	oldGone := op.Gone() || op.Member != 0 && v.seatByID(op.Member) == nil
	s := v.find(op.concerns)
	switch {
	case !v.HostsKnown || !oldGone || s == nil:
		return false
	case !op.MayReturn || !op.irrevocable():
		return true
	case s.host == nil:
		return false
	case s.host.Life != Running && s.host.Name != v.stopped:
		return false // Nobody rebuilds a host that is being deleted.
	case v.Traits.Rejoins:
		return op.putBack(s.host)
	}
	// A first join that was under way may add a learner. One that got as far as this was wanted.
	return s.Role == Voter && s.host.Node != nil
}

// neglected reports whether nobody has worked on the operation for a long while.
func (v *view) neglected(op *Operation) bool {
	last := latest(op.notes.Attended, latest(op.Claimed, op.wait.Since))
	return !last.IsZero() && v.Now.Sub(last) > max(neglectedAfter, 2*v.policy.WaitDeadline)
}

// putBack reports whether somebody has uncordoned the host since its removal began.
func (op *Operation) putBack(h *Host) bool {
	return op.notes.Cordoned && h != nil && h.Node != nil && !h.Node.Cordoned
}

// refresh drops from the target's operation whatever has stopped being true. A host that
// was put back to work, or left for long with its member, may have pods and traffic again.
func (r *removal) refresh() {
	op, n := &r.op, &r.op.notes
	// An uncordon may mean that the host was rebuilt, so the sign of it is kept until a member list can tell.
	if putBack := op.putBack(r.host) && (r.listTrusted() || !op.irrevocable()); putBack || r.neglected(op) {
		if putBack || !op.Gone() {
			n.Drained, n.TrafficShifted, n.APIStops = false, false, 0
		}
		n.Cordoned, n.DrainBegan, n.DrainLeft = n.Cordoned && !putBack, time.Time{}, 0
		op.progress()
	}
	if r.Now.Sub(n.Attended) >= attendEvery {
		n.Attended = r.Now
	}
}

// advance returns the operation as it must be stored before the next step.
func (r *removal) advance(steps []Step) Operation {
	op := r.op
	r.identify(&op)
	var next Step
	if len(steps) > 0 {
		next = steps[0]
	}
	r.noteDrain(&op, next)
	// Were the placeholder added first, a crash could leave one that no record explains.
	if next.Kind == AddPlaceholder || r.placeholder != 0 && r.keepsOut() {
		op.notes.Placeholder = true
	}
	r.noteLeaving(&op, next)
	hostOff := next.Kind == DeleteNode || next.Kind == RemovePlaceholder && r.hostStopped()
	switch {
	case changesMembership(steps):
		r.claim(&op, next)
	case hostOff && op.Phase != HostOff:
		op.Phase, op.wait = HostOff, clock{}.start(NodeNotGone, r.Now)
	case r.seat == nil && (r.lostMember() || next.stopsHost()):
		r.noteAcknowledgement(&op)
		if !op.Gone() {
			op.Phase = MemberGone
			op.progress()
		}
		drainedByCaller := r.req.SkipDrain && next.stopsHost()
		op.notes.Annotated, op.notes.Drained = time.Time{}, op.notes.Drained || drainedByCaller
	}
	return op
}

// noteDrain starts the clock of a drain that is not under way.
func (r *removal) noteDrain(op *Operation, next Step) {
	if n := &op.notes; next.Kind == Drain && (n.Drained || n.DrainBegan.IsZero()) {
		n.Drained, n.DrainBegan = false, r.Now
	}
}

// identify writes down which cluster, Node and member the removal is about, so that it
// still knows them when they can no longer be seen.
func (r *removal) identify(op *Operation) {
	op.ClusterID, op.MayReturn = r.Etcd.ClusterID, r.mayReturn()
	if op.Phase == CalledOff {
		op.Phase = Claimed // It has been asked for again, and its old claim still stands.
	}
	if h := r.host; h != nil && h.Node != nil {
		op.NodeUID, op.notes.Cordoned = h.Node.UID, h.Node.Cordoned
	}
	if h := r.host; h != nil && h.KeepsRunning {
		op.notes.KeepsRunning, op.notes.NodeName = true, h.NodeName
	}
	s := r.seat
	if s == nil {
		return
	}
	if r.returned() && op.Member != s.ID {
		if op.Member != 0 {
			op.notes.Former = slices.Concat(op.notes.Former, []MemberID{op.Member})
		}
		if !op.Gone() {
			op.Phase = MemberGone
		}
		op.Claimed, op.notes.Annotated, op.notes.Kept = time.Time{}, time.Time{}, false
		op.progress()
	}
	// A member that has not started has no name. An earlier name of its host's member serves
	// as well to tell a return from another server that is given the address.
	op.Member, op.MemberName, op.PeerURLs = s.ID, cmp.Or(s.Name, op.MemberName), s.PeerURLs
	if r.host != nil {
		op.MemberName = cmp.Or(op.MemberName, r.host.MemberName)
	}
}

// claim tells other processes that the member may go at any moment. Storing it is a
// compare-and-swap, so of two processes that planned from one record, only one acts.
func (r *removal) claim(op *Operation, next Step) {
	if op.Phase == Preparing {
		op.Phase = Claimed
	}
	// A claim that still keeps others waiting is not rewritten, which saves a round trip.
	if !op.claimed() || r.Now.Sub(op.Claimed) >= turnTime/2 {
		op.Claimed = r.Now
	}
	if next.Kind == RequestRemoval && !op.annotated() {
		op.notes.Annotated, op.wait = r.Now, clock{}.start(AwaitingRemoval, r.Now)
	}
}
