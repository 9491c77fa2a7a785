package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// This file keeps a removal's entry in the record true to what is observed.

const (
	// attendEvery is how often an entry is rewritten only to show that it is being worked on.
	attendEvery = 10 * time.Minute
	// neglectedAfter is how long it can go without that before it counts as given up.
	neglectedAfter = time.Hour
)

// neglected reports whether nobody has worked on the removal for a long while.
func (v *view) neglected(e *Removal) bool {
	last := latest(e.Attended, latest(e.Claimed, e.Waiting))
	return !last.IsZero() && v.Now.Sub(last) > max(neglectedAfter, 2*v.policy.WaitDeadline)
}

// putBack reports whether somebody has uncordoned the host since its removal began.
func (e *Removal) putBack(h *Host) bool {
	return e.Cordoned && h != nil && h.Node != nil && !h.Node.Cordoned
}

// rebuilt reports whether a removal is over because its host has a new member that did
// not come back by itself. Somebody joined that member on purpose, so the old removal
// neither authorises its removal nor shortens it.
func (v *view) rebuilt(e Removal) bool {
	if !v.Etcd.Linearizable || !v.HostsKnown {
		return false
	}
	oldGone := e.Gone || e.Member != 0 && v.seatByID(e.Member) == nil
	s := v.find(e.concerns)
	switch {
	case !oldGone || s == nil:
		return false
	case !e.MayReturn || !e.committed():
		return true
	case s.host == nil || v.life(s.host) != Running && s.host.Name != v.stopped:
		return false
	case v.Traits.Rejoins:
		return e.putBack(s.host)
	}
	// A first join that was under way may add a learner. One that got as far as this was wanted.
	return s.Role == Voter && s.host.Node != nil
}

// resembles reports whether the host has the name or the address of the removal's member.
func (e *Removal) resembles(h Host) bool {
	return strings.EqualFold(h.nodeName(), cmp.Or(stem(e.MemberName), e.MemberName)) ||
		slices.ContainsFunc(e.peers(), func(p peer) bool { return h.has(p.host) })
}

// refresh drops from the target's entry whatever has stopped being true.
func (r *removal) refresh() {
	e := &r.entry
	neglected, putBack := r.neglected(e), e.putBack(r.host)
	if neglected || putBack {
		e.DrainBegan, e.DrainLeft = time.Time{}, 0
		e.TrafficShifted = e.TrafficShifted && e.Gone && !putBack
		e.Drained = e.Drained && e.Gone && !putBack
		e.progress()
	}
	e.Cordoned = e.Cordoned && !putBack
	if r.Now.Sub(e.Attended) >= attendEvery {
		e.Attended = r.Now
	}
}

// advance returns the entry as it must be stored before the next step.
func (r *removal) advance(steps []Step) Removal {
	e := r.entry
	e.ClusterID, e.MayReturn, e.Aborted = r.Etcd.ClusterID, r.mayReturn(), false
	if r.host != nil && r.host.Node != nil {
		e.NodeUID, e.Cordoned = r.host.Node.UID, r.host.cordoned()
	}
	if s := r.seat; s != nil {
		if r.returned() && e.Member != s.ID {
			if e.Member != 0 {
				e.Former = slices.Concat(e.Former, []MemberID{e.Member})
			}
			e.Gone, e.Claimed, e.Requested = true, time.Time{}, time.Time{}
			e.progress()
		}
		e.Member, e.MemberName, e.PeerURLs = s.ID, s.Name, s.PeerURLs
	}

	var next Step
	if len(steps) > 0 {
		next = steps[0]
	}
	if next.Kind == Drain && (e.Drained || e.DrainBegan.IsZero()) {
		e.Drained, e.DrainBegan = false, r.Now
	}
	switch {
	case len(steps) == 0 || next.Kind == MoveLeader || next.Irreversible():
		r.claim(&e, next)
	case next.Kind == DeleteNode && !e.Stopped:
		e.Gone, e.Stopped = true, true
		e.progress()
		e.waitFor(NodeNotGone, r.Now)
	case r.seat == nil && (r.lostMember() || next.Kind == StopHost):
		r.noteAcknowledgement(&e)
		if !e.Gone {
			e.Gone = true
			e.progress()
		}
		e.Requested = time.Time{}
		e.Drained = e.Drained || r.req.SkipDrain && next.Kind == StopHost
	}
	return e
}

// claim tells other processes that the member may go at any moment.
func (r *removal) claim(e *Removal, next Step) {
	// A zero time means "not claimed", so a state with no clock must give another.
	now := cmp.Or(r.Now, time.Unix(0, 0).UTC())
	// A claim that is still fresh is not rewritten, which saves a round trip.
	if !e.claimed() || now.Sub(e.Claimed) >= slotTime/2 {
		e.Claimed = now
	}
	if next.Kind == RequestRemoval && e.Requested.IsZero() {
		e.Requested = now
		e.progress()
		e.waitFor(AwaitingRemoval, now)
	}
}
