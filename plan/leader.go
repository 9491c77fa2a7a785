package plan

import (
	"fmt"
	"slices"
	"time"
)

// Successor names the healthy, staying host that should take over from the given
// one as the join target. It returns "" if there is none.
func Successor(state State, host string) (string, error) {
	r, err := resolve(&state, Request{Host: host}, Policy{})
	if err != nil {
		return "", err
	}
	return r.successor(), nil
}

func (r *removal) successor() string {
	if s := r.heir(); s != nil && s.host != nil && s.host.Life == Running {
		return s.host.Name
	}
	return ""
}

// heir picks the voter that is surest to stay. The leader wins a tie, and then the
// order of the member list decides.
func (r *removal) heir() *seat {
	var best *seat
	var bestDoubts []int
	for s := range r.voters() {
		if s == r.seat || !s.counts || s.mayGo {
			continue
		}
		h := s.host
		doubts := ranks(
			slices.Contains(r.entry.FailedHeirs, s.ID),
			slices.Contains(r.alsoLeaving, s.ID),
			h != nil && h.Life != Running,
			h != nil && r.entryOf(h) != nil,
			h != nil && h.Marked,
			h == nil || h.kubeletDown(), // A tunnel could not reach it for the next move.
			s.ID != r.Etcd.Leader,
		)
		if best == nil || slices.Compare(doubts, bestDoubts) < 0 {
			best, bestDoubts = s, doubts
		}
	}
	return best
}

// ranks turns a list of drawbacks, worst first, into a key that sorts the best first.
func ranks(drawbacks ...bool) []int {
	key := make([]int, len(drawbacks))
	for i, drawback := range drawbacks {
		if drawback {
			key[i] = 1
		}
	}
	return key
}

// handover returns the leader move that must come before the removal, if any.
// Removing a leader stalls writes for an election. Going to one voter it is worse:
// the survivor may never learn that the change committed.
func (r *removal) handover() (Step, bool) {
	leader := r.seatByID(r.Etcd.Leader)
	if r.seat.Role == Learner || leader == nil || leader.Health != Healthy || leader != r.seat && (!leader.mayGo || r.targetDown()) {
		return Step{}, false
	}
	heir := r.heir()
	if heir == nil {
		return Step{}, false
	}
	return Step{Kind: MoveLeader, Member: leader.ID, To: heir.ID}, true
}

// checkLeader holds a target that leads, or may, when leadership cannot be moved.
//
// A member that the survivors name as leader is alive, whatever our probe found. That
// each survivor reaches it does not show that they reach each other, so only a move,
// and a fresh probe under the new leader, proves that they can do without it.
func (r *removal) checkLeader() *obstacle {
	leader := r.seatByID(r.Etcd.Leader)
	switch {
	case r.Evidence == NodesOnly:
		return nil
	case leader == r.seat && leader.Health != Healthy:
		return wait(LeaderUnreachable, r.object(), "make it reachable, or move leadership by hand; if it has just died, wait for the election",
			fmt.Sprintf("%s leads and %s, so leadership cannot be moved", leader, leader.trouble()))
	case leader != nil || r.targetDead():
		return nil
	case r.Evidence == Saved:
		return r.missing("which member leads")
	}
	return wait(NoLeader, Object{}, "wait for the election", "no member names a leader")
}

// firstMovePause is the wait after a failed leader move. It doubles with each further one.
const firstMovePause = time.Minute

// checkMovePause spaces out leader moves that fail, since each stops writes for an election.
func (r *removal) checkMovePause() *obstacle {
	failures := len(r.entry.FailedHeirs)
	if failures == 0 {
		return nil
	}
	left := firstMovePause<<min(failures-1, 4) - r.Now.Sub(r.entry.MoveFailed)
	if left <= 0 {
		return nil
	}
	heir := r.entry.FailedHeirs[failures-1]
	return wait(LeaderNotMoved, memberObject(heir), "check that the other members reach each other, or move leadership by hand",
		fmt.Sprintf("leadership did not move to member %s; each try costs an election, so the next is in %s", heir, left.Round(time.Second)))
}

// MoveFailed returns a copy that notes, in the removal that the plan is for, a
// [MoveLeader] step that was sent and left leadership where it was.
func (r Record) MoveFailed(p Plan, step Step, now time.Time) Record {
	const remembered = 8
	return r.edit(r.index(p.Host, p.Member), func(e *Removal) {
		e.FailedHeirs = slices.Concat(e.FailedHeirs[max(len(e.FailedHeirs)+1-remembered, 0):], []MemberID{step.To})
		e.MoveFailed = now
	})
}

// via picks the healthy voter to send a change to: the one that will lead, if possible.
func (r *removal) via() MemberID {
	if r.seat != nil {
		if move, ok := r.handover(); ok {
			return move.To
		}
	}
	var best *seat
	doubts := func(s *seat) []int { return ranks(!s.counts, s.mayGo, s.ID != r.Etcd.Leader) }
	for s := range r.voters() {
		if s != r.seat && s.Health == Healthy && (best == nil || slices.Compare(doubts(s), doubts(best)) < 0) {
			best = s
		}
	}
	if best == nil {
		return 0
	}
	return best.ID
}
