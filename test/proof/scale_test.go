package proof

import (
	"fmt"
	"slices"
	"testing"

	"github.com/offramp/offramp/plan"
)

func TestScaleDownIsSafeAtEveryStep(t *testing.T) {
	checkAll(clusters(mainKinds[:sized(4, 7, 10)], 1, sized(4, 6, maxSeats)), func(seats []seat, t *tally) {
		turn := 0
		for _, leader := range leaders(seats)[1:] {
			for size := 1; size <= (world{seats: seats}).count(0, seat.voter); size++ {
				// Traits change only how each removal is sent, so the cases take them in turn.
				if turn++; seats[leader].votes() {
					checkScaleDown(world{seats: seats, leader: leader, traits: allTraits[turn%len(allTraits)], turn: turn}, size, t)
				}
			}
		}
	}).report(t, "goes ahead", "goes ahead, with one move of leadership", "refuses")
}

func checkScaleDown(w world, size int, t *tally) {
	p, err := plan.ScaleDown(w.state(), size, w.policy)
	fail := func(kind string) {
		t.fail(kind, len(w.seats), func() string { return fmt.Sprintf("%s, to %d\n%s %v", w, size, p, p.Steps) })
	}
	t.counts["states"]++
	voters := w.count(0, seat.voter)
	switch {
	case err != nil:
		fail(err.Error())
	case p.HostMayStop:
		fail("unsafe: lets a host go")
	case p.Verdict == plan.Done && voters > size:
		fail("is done with too many voters")
	case p.Verdict == plan.Done:
		t.counts["has nothing to do"]++
	case p.Verdict != plan.Proceed && w.canShrink(0, w.choice(p), size):
		fail("refuses what is safe, for " + string(p.Reason))
	case p.Verdict != plan.Proceed:
		t.counts["refuses"]++
	default:
		fault, moves := w.replay(p.Steps, size)
		switch {
		case fault != "":
			fail(fault)
		case moves > 1:
			fail("moves leadership more than once")
		case moves == 1:
			t.counts["goes ahead, with one move of leadership"]++
		default:
			t.counts["goes ahead"]++
		}
	}
}

// around returns the world that is left once some seats have gone, with seat i as its target.
func (w world) around(i int, gone set) world {
	next := world{seats: []seat{w.seats[i]}, leader: noLeader, traits: w.traits, policy: w.policy}
	if w.leader == i {
		next.leader = 0
	}
	for j, s := range w.seats {
		if j != i && !gone.has(j) {
			if j == w.leader {
				next.leader = len(next.seats)
			}
			next.seats = append(next.seats, s)
		}
	}
	return next
}

// replay puts each removal of a scale-down to the oracle, in the world that the earlier ones leave.
func (w world) replay(steps []plan.Step, size int) (fault string, moves int) {
	var gone set
	for _, step := range steps {
		switch step.Kind {
		case plan.MoveLeader:
			to := w.seatOf(step.To)
			if w.seatOf(step.Member) != w.leader || gone.has(to) || !w.seats[to].sound() {
				return "unsafe: a bad move of leadership", moves
			}
			w.leader, moves = to, moves+1
		case plan.RemoveMember, plan.RequestRemoval:
			i := w.seatOf(step.Member)
			if ruling, why := w.around(i, gone).rule(); ruling == forbidden {
				return "unsafe: " + why, moves
			}
			if i == w.leader || gone.has(i) {
				return "unsafe: removes the leader, or a member twice", moves
			}
			gone |= 1 << i
		}
	}
	if w.count(gone, seat.voter) != size {
		return "ends at the wrong size", moves
	}
	return "", moves
}

// choice returns the seats that a scale-down may be expected to choose from. Held hosts
// are taken as the caller asked, so beside them only the order is in question.
func (w world) choice(p plan.Plan) (seats set) {
	held := w.count(0, func(s seat) bool { return s.life == plan.Held }) > 0
	for i := range w.seats {
		if !held || len(p.Victims) == 0 || slices.Contains(p.Victims, plan.Request{Host: w.host(i)}) {
			seats |= 1 << i
		}
	}
	return seats
}

// canShrink searches for an order of removals, each of them required, that reaches the size.
func (w world) canShrink(gone, from set, size int) bool {
	if w.count(gone, seat.voter) == size {
		return gone != 0
	}
	for i, s := range w.seats {
		if gone.has(i) || !from.has(i) || s.learner || i > 0 && s == w.seats[i-1] && from.has(i-1) && !gone.has(i-1) {
			continue
		}
		if ruling, _ := w.around(i, gone).rule(); ruling != required {
			continue
		}
		next := w
		for j, heir := range w.seats {
			if next.leader == i && j != i && !gone.has(j) && heir.stays() {
				next.leader = j
			}
		}
		if next.canShrink(gone|1<<i, from, size) {
			return true
		}
	}
	return false
}
