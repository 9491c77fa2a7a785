package proof

import (
	"iter"
	"slices"

	"github.com/offramp/offramp/plan"
)

// Members differ only in their kind, so a cluster is a target and a multiset of
// kinds, and only one member of each kind need be tried as the leader. That turns
// k^n ordered clusters into C(n+k-2, n-1) for each target. To catch a planner that
// depends on order after all, successive cases rotate the lists and IDs.

// everyKind is the whole product of role, health, proof of death, alarm, host life and pending removal.
var everyKind = func() (kinds []seat) {
	for _, health := range []plan.Health{plan.Healthy, plan.Unknown, plan.Unhealthy, plan.Unreachable} {
		for _, life := range []plan.Life{plan.Running, plan.Held, plan.Vanishing, plan.Stopped} {
			for bits := range 16 {
				s := seat{learner: bits&1 != 0, health: health, alarm: bits&2 != 0, life: life, pending: bits&4 != 0, doubted: bits&8 != 0}
				if s.down() || !s.doubted {
					kinds = append(kinds, s)
				}
			}
		}
	}
	return kinds
}()

// The product is too large for big clusters. There each member takes one of the
// first few of these kinds, which hold every way of taking part in the arithmetic.
var mainKinds = []seat{
	{health: plan.Healthy},
	{health: plan.Unreachable},
	{health: plan.Healthy, pending: true},
	{health: plan.Healthy, life: plan.Vanishing},
	{health: plan.Healthy, learner: true},
	{health: plan.Unreachable, doubted: true},
	{health: plan.Unknown},
	{health: plan.Unreachable, pending: true},
	{health: plan.Healthy, alarm: true},
	{health: plan.Healthy, life: plan.Held},
	{health: plan.Unhealthy},
	{health: plan.Unreachable, life: plan.Stopped},
}

var somePolicies = []plan.Policy{{}, {MinVoters: 3}, {ReplaceFirst: 3}, {AllHealthy: true}}

// multisets yields every choice of n kinds, each in a slice of its own.
func multisets(kinds []seat, n int) iter.Seq[[]seat] {
	return func(yield func([]seat) bool) {
		var extend func(chosen, from []seat) bool
		extend = func(chosen, from []seat) bool {
			if len(chosen) == n {
				return yield(slices.Clone(chosen))
			}
			for i, kind := range from {
				if !extend(append(chosen, kind), from[i:]) {
					return false
				}
			}
			return true
		}
		extend(make([]seat, 0, n), kinds)
	}
}

// clusters yields every multiset of each size from least to most.
func clusters(kinds []seat, least, most int) iter.Seq[[]seat] {
	return func(yield func([]seat) bool) {
		for n := least; n <= most; n++ {
			for seats := range multisets(kinds, n) {
				if !yield(seats) {
					return
				}
			}
		}
	}
}

// leaders lists nobody, seat 0, and one voter of each other kind. Members that
// answer can name a leader that we cannot reach, so health does not matter.
func leaders(seats []seat) []int {
	all := []int{noLeader}
	for i, s := range seats {
		if !s.learner && (i < 2 || s != seats[i-1]) {
			all = append(all, i)
		}
	}
	return all
}

// A space is a set of worlds: every combination of its fields, with every leader
// and each distro's traits.
type space struct {
	least, most     int
	targets, others []seat
	policies        []plan.Policy
	flaws           []flaw
	gone            bool
}

// check calls f for each world, and adds up what it finds.
func (s space) check(f func(world, *tally)) *tally {
	return checkAll(clusters(s.others, s.least-1, s.most-1), func(others []seat, t *tally) {
		turn := 0
		for _, target := range s.targets {
			seats := append([]seat{target}, others...)
			for _, leader := range leaders(seats) {
				for _, traits := range allTraits {
					for _, policy := range s.policies {
						for _, flaw := range s.flaws {
							f(world{seats, leader, traits, policy, flaw, s.gone, turn}, t)
							turn++
						}
					}
				}
			}
		}
	})
}
