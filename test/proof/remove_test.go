package proof

import (
	"fmt"
	"testing"

	"github.com/offramp/offramp/plan"
)

var (
	defaultPolicy = somePolicies[:1]
	flawless      = []flaw{noFlaw}
)

func TestRemoveAgreesWithTheOracle(t *testing.T) {
	few := mainKinds[:sized(4, 6, 10)]
	for _, tier := range []struct {
		name string
		space
	}{
		{"every kind of target", space{
			least: 1, most: sized(2, 3, 4), targets: everyKind, others: mainKinds, policies: defaultPolicy, flaws: flawless}},
		{"every kind of survivor", space{
			least: 2, most: sized(2, 2, 3), targets: mainKinds, others: everyKind, policies: defaultPolicy, flaws: flawless}},
		{"up to seven members", space{
			least: 1, most: maxSeats, targets: mainKinds[:sized(6, 9, 12)], others: mainKinds[:sized(3, 7, 12)], policies: defaultPolicy, flaws: flawless}},
		{"policies", space{
			least: 1, most: sized(4, 5, 6), targets: few, others: few, policies: somePolicies[1:], flaws: flawless}},
		{"flawed evidence", space{
			least: 1, most: sized(3, 4, 5), targets: few, others: few, policies: defaultPolicy,
			flaws: []flaw{staleList, alarmsNotRead, otherCluster, contradiction, onlyAPIServer, endpointIsFirst, connectedToIt}}},
	} {
		t.Run(tier.name, func(t *testing.T) { tier.check(checkRemove).report(t) })
	}
}

func (w world) planRemoval(t *tally) (p plan.Plan, fail func(kind string)) {
	p, err := plan.Remove(w.state(), plan.Request{Host: w.host(0), SkipDrain: true}, w.policy)
	fail = func(kind string) {
		t.fail(kind, len(w.seats), func() string { return fmt.Sprintf("%s\n%s %v", w, p, p.Steps) })
	}
	if t.counts["states"]++; err != nil {
		fail(err.Error())
	}
	return p, fail
}

func checkRemove(w world, t *tally) {
	p, fail := w.planRemoval(t)
	ruling, why := w.rule()
	step, goes := p.Next()
	switch {
	case p.HostMayStop || p.Verdict == plan.Done:
		fail("unsafe: lets the host go while its member is listed")
	case goes && ruling == forbidden:
		fail("unsafe: " + why)
	case goes:
		if fault := w.faultIn(p.Steps); fault != "" {
			fail("unsafe: " + fault)
		}
		if !w.isClaimed(p.Record) {
			fail("unsafe: acts without a claim in the record")
		}
		t.counts["goes ahead by "+string(step.Kind)]++
	case ruling == required:
		fail(fmt.Sprintf("refuses what is safe (%s), for %s", why, p.Reason))
	case p.Message == "" || p.Remedy == "" || p.RetryAfter <= 0:
		fail("refuses without a message, a remedy and a time to retry")
	case ruling == optional:
		t.counts["waits, as it may: "+why]++
	default:
		t.counts["refuses, as it must"]++
	}
	// What is promised leaves out the working voters that are already on their way.
	ahead := w.count(target, func(s seat) bool { return s.sound() && s.pending })
	if voters, sound := w.count(target, seat.voter)-ahead, w.count(target, seat.sound)-ahead; p.After.Voters != voters || p.After.Healthy != sound {
		fail("reports the wrong arithmetic")
	}
}

func (w world) isClaimed(record plan.Record) bool {
	for _, e := range record.Operations {
		if e.Member == w.id(0) {
			return !e.Claimed.IsZero() && e.ClusterID == clusterID
		}
	}
	return false
}

// A member that is already gone skips the quorum gate, but only a linearizable list shows that it is.
func TestHostMayStopOnceItsMemberIsGone(t *testing.T) {
	gone := space{
		least: 2, most: sized(4, 5, maxSeats), targets: mainKinds[:1], others: mainKinds[:sized(4, 8, 12)],
		policies: defaultPolicy, flaws: []flaw{noFlaw, staleList, contradiction}, gone: true,
	}
	gone.check(func(w world, t *tally) {
		if w.leader == 0 {
			return
		}
		p, fail := w.planRemoval(t)
		switch {
		case p.HostMayStop && w.flaw != noFlaw:
			fail("unsafe: " + string(w.flaw))
		case p.HostMayStop && !p.MemberGone():
			fail("unsafe: does not record that the host may stop")
		case p.HostMayStop:
			t.counts["may stop"]++
		case p.Verdict == plan.Proceed && p.Steps[0].Kind == plan.AddPlaceholder && p.Steps[1].Kind == plan.StopHost:
			t.counts["may stop once it is kept out"]++
		case w.flaw == noFlaw && 2*w.count(target, seat.votes) > w.count(target, seat.voter):
			fail("holds a host that has no member, for " + string(p.Reason))
		default:
			t.counts["is held"]++
		}
	}).report(t, "may stop", "is held")
}
