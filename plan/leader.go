package plan

import (
	"fmt"
	"slices"
	"time"
)

// Successor names the host that should take over from the given one as the join target: the
// healthiest of the candidates that is staying. It returns "" if there is none.
func Successor(state State, host string, candidates []string) (string, error) {
	r, err := resolve(&state, Request{Host: host}, Policy{})
	if err != nil {
		return "", err
	}
	unfit := func(h *Host) bool { return h == nil || !slices.Contains(candidates, h.Name) }
	if name := r.successor(unfit); name != "" || r.host == nil || r.host.Etcd {
		return name, nil
	}
	// Workers may join through an API server that runs no member.
	for i := range r.Hosts {
		if h := &r.Hosts[i]; h != r.host && !unfit(h) && h.Life == Running && !h.Etcd && h.API == Healthy {
			return h.Name, nil
		}
	}
	return "", nil
}

// successor picks among the hosts of voters. unfit may be nil.
func (r *removal) successor(unfit func(*Host) bool) string {
	s := r.surest(func(s *seat) bool { return unfit == nil || !unfit(s.host) })
	if s == nil || s.host == nil || s.host.Life != Running {
		return ""
	}
	return s.host.Name
}

// heir picks the voter that is to lead.
func (r *removal) heir() *seat { return r.surest(func(*seat) bool { return true }) }

// surest picks the eligible survivor that is surest to stay, so that leadership moves only
// once. The leader wins a tie, and then the order of the member list decides.
func (r *removal) surest(eligible func(*seat) bool) *seat {
	return r.best(func(s *seat) bool { return s != r.seat && s.stays() && eligible(s) }, func(s *seat) []int {
		h := s.host
		return ranks(
			slices.Contains(r.op.notes.FailedHeirs, s.ID),
			slices.Contains(r.alsoLeaving, s.ID),
			h != nil && h.Life != Running,
			h != nil && r.removalOf(h) != nil,
			h != nil && h.Marked,
			h != nil && h.Outdated,
			h == nil || h.kubeletDown(), // A tunnel could not reach it for the next move.
			s.ID != r.Etcd.Leader,
		)
	})
}

// healthySurvivor picks the voter to send a change to. The target would not do: it stops
// once it has applied its own removal, and may never answer.
func (v *view) healthySurvivor(target *seat) MemberID {
	s := v.best(func(s *seat) bool { return s != target && s.Health == Healthy }, func(s *seat) []int {
		return ranks(!s.reliable(), s.may(remove), s.ID != v.Etcd.Leader)
	})
	if s == nil {
		return 0
	}
	return s.ID
}

// best returns the first eligible voter of those with the least drawbacks, or nil.
func (v *view) best(eligible func(*seat) bool, drawbacks func(*seat) []int) (best *seat) {
	var least []int
	for s := range v.voters() {
		if !eligible(s) {
			continue
		}
		if key := drawbacks(s); best == nil || slices.Compare(key, least) < 0 {
			best, least = s, key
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

// leaderMove returns the move that must come before the removal, if any. Removing a leader
// stalls writes for an election. Going to one voter it is worse: the survivor may never
// learn that the change committed.
func (r *removal) leaderMove() (Step, bool) {
	leader := r.seatByID(r.Etcd.Leader)
	if !r.votes() || leader == nil || leader.Health != Healthy {
		return Step{}, false
	}
	// A leader that is itself being removed could go in the middle of this change. But the
	// removal of a voter that is down must not wait for a move, as it may be what the other needs.
	leaderMayGo := leader.may(remove) && !r.targetDown()
	if leader != r.seat && !leaderMayGo {
		return Step{}, false
	}
	heir := r.heir()
	if heir == nil {
		return Step{}, false
	}
	return Step{Kind: MoveLeader, Member: leader.ID, To: heir.ID}, true
}

func (r *removal) movesLeader() bool {
	_, moves := r.leaderMove()
	return moves
}

// checkLeader keeps a target that leads, or may, when leadership cannot be moved.
//
// A member that the survivors name as leader is alive, whatever our probe found. That
// each survivor reaches it does not show that they reach each other, so only a move,
// and a fresh probe under the new leader, proves that they can do without it.
func (r *removal) checkLeader() *obstacle {
	switch leader := r.seatByID(r.Etcd.Leader); {
	case leader == r.seat && leader.Health != Healthy:
		return wait(LeaderUnreachable, r.object(), fmt.Sprintf("%s leads and %s, so leadership cannot be moved", leader, leader.trouble()),
			"make it reachable, or move leadership by hand; if it has just died, wait for the election")
	case leader != nil || r.targetDead():
		return nil
	}
	return r.gap("which member leads", wait(NoLeader, Object{}, "no member names a leader", "wait for the election"))
}

// firstMovePause is the wait after a failed leader move. It doubles with each further one.
const firstMovePause = time.Minute

// checkMovePause spaces out leader moves that fail, since each stops writes for an election.
func (r *removal) checkMovePause() *obstacle {
	n := r.op.notes
	failures := len(n.FailedHeirs)
	if failures == 0 {
		return nil
	}
	left := firstMovePause<<min(failures-1, 4) - max(r.Now.Sub(n.MoveFailed), 0)
	if left <= 0 {
		return nil
	}
	heir := n.FailedHeirs[failures-1]
	return wait(LeaderNotMoved, memberObject(heir),
		fmt.Sprintf("leadership did not move to member %s; each try costs an election, so the next is in %s", heir, left.Round(time.Second)),
		"check that the other members reach each other, or move leadership by hand")
}
