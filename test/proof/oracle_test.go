package proof

import (
	"slices"

	"github.com/offramp/offramp/plan"
)

// The oracle restates the guarantees of docs/safety.md. It calls nothing in package
// plan, and tries every case where the planner uses a formula.

// A ruling says whether a removal is to go ahead.
type ruling string

const (
	forbidden ruling = "forbidden"
	required  ruling = "required"
	// optional marks a removal that is safe, and that the guarantees let wait.
	optional ruling = "optional"
)

func (s seat) votes() bool { return !s.learner && s.health == plan.Healthy }
func (s seat) down() bool  { return s.health == plan.Unhealthy || s.health == plan.Unreachable }
func (s seat) sound() bool {
	return s.votes() && !s.alarm && (s.life == plan.Running || s.life == plan.Held)
}
func (s seat) stays() bool { return s.sound() && s.life == plan.Running && !s.pending }
func (s seat) voter() bool { return !s.learner }

func (s seat) answers() bool { return s.health == plan.Healthy || s.health == plan.Unhealthy }

// targetDead reports whether its peers or the caller say so. One that leads is alive.
func (w world) targetDead() bool {
	t := w.seats[0]
	return w.leader != 0 && (t.down() && !t.doubted || t.life == plan.Stopped && !t.answers())
}

// mayVote includes a voter that we could not probe. A linearizable member list
// proves that some majority answered, though not which.
func (s seat) mayVote() bool { return !s.learner && !s.down() }

// A set holds seats by index.
type set uint

const target set = 1

func (s set) has(i int) bool { return s&(1<<i) != 0 }

// count counts the seats outside a set that pass a test.
func (w world) count(without set, test func(seat) bool) (n int) {
	for i, s := range w.seats {
		if !without.has(i) && test(s) {
			n++
		}
	}
	return n
}

// holds reports whether the cluster works once some members are removed, and
// others are dead but still listed.
func (w world) holds(removed, dead set) bool {
	return 2*w.count(removed|dead, seat.sound) > w.count(removed, seat.voter)
}

// pending returns the other members whose removal may yet commit.
func (w world) pending() (all set) {
	for i, s := range w.seats {
		if i > 0 && s.pending {
			all |= 1 << i
		}
	}
	return all
}

// always reports whether ok holds whichever pending removals have committed. Each
// prefix of each order of commits is one of these subsets.
func (w world) always(ok func(committed set) bool) bool {
	pending := w.pending()
	for committed := pending; ; committed = (committed - 1) & pending {
		if !ok(committed) {
			return false
		}
		if committed == 0 {
			return true
		}
	}
}

// rule says whether the target's member is to be removed, and by which guarantee.
func (w world) rule() (ruling, string) {
	t := w.seats[0]
	aboutAPI := w.flaw == onlyAPIServer || w.flaw == endpointIsFirst || w.flaw == connectedToIt
	dead, going := w.targetDead(), t.life == plan.Vanishing || t.life == plan.Stopped
	switch {
	case aboutAPI && (dead || t.learner || going):
		w.flaw = noFlaw
		if verdict, why := w.rule(); verdict == forbidden {
			return verdict, why
		}
		return optional, "the target's API server is lost either way"
	case w.flaw != noFlaw:
		return forbidden, string(w.flaw)
	case t.life == plan.Stopped && t.answers():
		return forbidden, "said to be stopped, and it answers"
	case w.count(0, seat.votes) == 0, 2*w.count(0, seat.mayVote) <= w.count(0, seat.voter):
		return forbidden, "the present voters cannot commit"
	case t.learner && (!w.holds(0, 0) || w.leader == noLeader):
		return optional, "a learner, in a cluster that is not sound"
	case t.learner && w.pending() != 0:
		return optional, "one change at a time"
	case t.learner:
		return required, "a learner"
	case !w.holds(target, 0):
		return forbidden, "the sound survivors are no majority"
	// Removing a dead voter leaves every later membership better off.
	case !dead && !w.always(func(committed set) bool { return w.holds(committed|target, 0) }):
		return forbidden, "unsafe if a pending removal commits"
	case w.leader == 0 && !t.votes():
		return forbidden, "a leader that cannot be moved"
	case w.leader == noLeader && !dead:
		return forbidden, "it may be the leader"
	}
	if broken := w.brokenPolicy(); broken != "" && !dead {
		if !t.alarm && !going {
			return forbidden, broken
		}
		return optional, "policy, for a target that is of no use and not dead"
	}
	switch {
	case w.leader == noLeader:
		return optional, "no leader is known"
	case 2*w.count(0, seat.votes) <= w.count(0, seat.voter):
		return optional, "the majority includes a voter that was not probed"
	case w.leader == 0 && t.votes() && w.count(target, seat.stays) == 0:
		return optional, "no voter is staying to lead"
	case w.pending() != 0 && !dead:
		return optional, "one change at a time"
	}
	return required, "safe"
}

func (w world) brokenPolicy() string {
	voters, sound := w.count(target, seat.voter), w.count(target, seat.sound)
	switch {
	case voters < w.policy.MinVoters:
		return "MinVoters"
	case sound < w.policy.ReplaceFirst:
		return "ReplaceFirst"
	case w.policy.AllHealthy && sound < voters:
		return "AllHealthy"
	}
	return ""
}

// faultIn says what is wrong with the steps by which a permitted removal goes on.
func (w world) faultIn(steps []plan.Step) string {
	t, step := w.seats[0], steps[0]
	survivor := func(id plan.MemberID, test func(seat) bool) bool {
		i := w.seatOf(id)
		return i > 0 && test(w.seats[i])
	}
	if step.Kind == plan.MoveLeader {
		switch {
		case w.leader == noLeader || step.Member != w.id(w.leader) || step.To == step.Member:
			return "moves leadership from a member that does not hold it"
		case w.leader != 0 && !w.seats[w.leader].pending:
			return "moves leadership for no reason"
		case !survivor(step.To, seat.sound):
			return "moves leadership to a member that is not sound"
		case !survivor(step.To, seat.stays) && w.count(target, seat.stays) > 0:
			return "moves leadership to a member that is leaving"
		}
		return ""
	}
	// A returned voter that dies takes one from the margin.
	bearsReturn := w.always(func(committed set) bool {
		return 2*w.count(committed|target, seat.sound) > w.count(committed|target, seat.voter)+1
	})
	returnHarms := w.traits.RejoinsAsLearner && t.life != plan.Stopped && !bearsReturn
	addable := w.count(0, seat.votes) == len(w.seats)
	guarded := step.Kind == plan.AddPlaceholder
	switch {
	case guarded && !survivor(step.Via, seat.votes):
		return "sends the placeholder to a member that is no survivor"
	case guarded && w.count(0, seat.voter) < len(w.seats):
		return "adds a placeholder beside a learner"
	case guarded && !returnHarms && w.pending() == 0:
		return "adds a placeholder for no reason"
	case guarded && steps[1].Kind != plan.RemoveMember:
		return "has a Node's name erased beside a placeholder"
	case guarded:
		step = steps[1]
	case returnHarms && addable:
		return "leaves a server free to return, where that would cost quorum"
	}
	if step.Member != w.id(0) {
		return "acts on another member"
	}
	if w.leader == 0 {
		return "removes the leader"
	}
	// A learner may be promoted before it sees the request.
	promoted := world{seats: slices.Clone(w.seats)}
	promoted.seats[0].learner = false
	spared := w.always(func(committed set) bool { return promoted.holds(committed, target) })
	switch step.Kind {
	case plan.RequestRemoval:
		if !w.traits.RemovalByRequest {
			return "makes a request that nothing acts on"
		}
		if w.traits.RequestStopsEtcd && !spared && !w.targetDead() {
			return "makes a request that stops a member which cannot be spared"
		}
	case plan.RemoveMember:
		if !survivor(step.Via, seat.votes) || !survivor(step.Via, seat.sound) && w.count(target, seat.sound) > 0 {
			return "sends the removal to a member that is no sound survivor"
		}
		if w.traits.RemovalByRequest && !guarded && t.sound() && !t.pending && w.pending() == 0 && (spared || !w.traits.RequestStopsEtcd) {
			return "removes by ID where a request is safe"
		}
	default:
		return "takes a step out of order"
	}
	return ""
}
