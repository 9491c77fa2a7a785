package proof

import (
	"slices"
	"testing"
	"time"

	"github.com/offramp/offramp/plan"
)

// These rules turn on details that the enumeration holds fixed.

var (
	fine    = seat{health: plan.Healthy}
	dead    = seat{health: plan.Unreachable}
	claimed = seat{health: plan.Healthy, pending: true}
)

// stateOf is a kubeadm cluster in which seat i is member i+1 on cp-(i+1), and cp-2 leads.
func stateOf(seats ...seat) plan.State { return world{seats: seats, leader: 1}.state() }

// hasReturned makes the pending removal one of an earlier member, of a server that joins again by itself.
func hasReturned(s *plan.State) {
	e := &s.Record.Removals[0]
	s.Traits.Rejoins, e.Member, e.Gone, e.MayReturn = true, 9, true, true
}

func removeFirst(t *testing.T, s plan.State) plan.Plan {
	t.Helper()
	p, err := plan.Remove(s, plan.Request{Host: "cp-1", SkipDrain: true}, plan.Policy{})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestRemovalGuards(t *testing.T) {
	for name, c := range map[string]struct {
		seats []seat
		edit  func(*plan.State)
		want  plan.Reason
	}{
		"a Ready API server whose member is dead does not count": {
			[]seat{fine, fine, fine, dead},
			func(s *plan.State) {
				s.Hosts[1].APIServer, s.Hosts[2].APIServer, s.Hosts[3].API = false, false, plan.Healthy
			},
			plan.LastAPIServer,
		},
		"a vanishing API server does not count": {
			[]seat{fine, fine, fine, {health: plan.Healthy, life: plan.Vanishing}},
			func(s *plan.State) { s.Hosts[1].APIServer, s.Hosts[2].APIServer = false, false },
			plan.LastAPIServer,
		},
		"a departed member's alarm holds a healthy one": {
			[]seat{fine, fine, fine},
			func(s *plan.State) { s.Etcd.Alarms = []plan.Alarm{{Member: 9, Kind: plan.NoSpace}} },
			plan.OrphanAlarm,
		},
		"a dead voter does not queue behind a fresh claim": {
			[]seat{dead, fine, fine, claimed},
			func(s *plan.State) { s.Record.Removals[0].Claimed = now },
			plan.Safe,
		},
		"a dead voter's pending removal may never commit": {
			[]seat{fine, fine, claimed, {health: plan.Unreachable, pending: true}},
			func(*plan.State) {},
			plan.OtherRemoval,
		},
		"a Node that is being deleted is a request": {
			[]seat{fine, fine, fine},
			func(s *plan.State) { s.Traits, s.Hosts[2].Node.Deleted = rke2Traits, now },
			plan.OtherRemoval,
		},
		"a member that returned is about to be stopped": {
			[]seat{fine, fine, claimed},
			hasReturned,
			plan.OtherRemoval,
		},
		"a frozen member may still hold an aborted removal": {
			[]seat{fine, fine, claimed, dead},
			func(s *plan.State) {
				s.Record.Removals[0].Aborted, s.Record.Removals[0].Claimed = true, now.Add(-time.Hour)
			},
			plan.OtherRemoval,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := stateOf(c.seats...)
			c.edit(&s)
			if p := removeFirst(t, s); p.Reason != c.want {
				t.Errorf("got %s, want %s", p, c.want)
			}
		})
	}
}

// Renewing is a write, so it fails if another process has gone ahead meanwhile.
func TestAnOldClaimIsRenewed(t *testing.T) {
	s := stateOf(claimed, fine, fine)
	p := removeFirst(t, s)
	if got := p.Record.Removals[0].Claimed; !got.Equal(now) || p.Record.Equal(s.Record) {
		t.Errorf("the claim is from %s, and would not be stored", got)
	}
}

func TestGoesByIDWhereARequestWouldNotDo(t *testing.T) {
	for name, edit := range map[string]func(*plan.State){
		"a returned voter cannot wait for the controller": hasReturned,
		"the Node names an earlier member":                func(s *plan.State) { s.Hosts[0].MemberName = "cp-1-00000000" },
	} {
		t.Run(name, func(t *testing.T) {
			s := world{seats: []seat{claimed, fine, fine}, leader: 1, traits: k3sTraits}.state()
			edit(&s)
			p := removeFirst(t, s)
			if step, _ := p.Next(); step.Kind != plan.RemoveMember || step.Member != 1 {
				t.Errorf("got %s %v", p, p.Steps)
			}
		})
	}
}

func TestOnlyTheTargetsAlarmIsDisarmed(t *testing.T) {
	alarmed := seat{health: plan.Healthy, alarm: true}
	var disarmed []plan.MemberID
	for _, step := range removeFirst(t, stateOf(alarmed, fine, fine, alarmed, fine)).Steps {
		if step.Kind == plan.DisarmAlarm {
			disarmed = append(disarmed, step.Member)
		}
	}
	if !slices.Equal(disarmed, []plan.MemberID{1}) {
		t.Errorf("disarms the alarms of %v", disarmed)
	}
}

// leftoverState has a nameless learner, member 9, whose address begins with that of cp-1.
func leftoverState() plan.State {
	s := stateOf(fine, fine, fine)
	s.Etcd.Members = append(s.Etcd.Members, plan.Member{ID: 9, PeerURLs: []string{"https://192.0.2.10:2380"}, Role: plan.Learner, Health: plan.Unreachable})
	return s
}

func TestAnAddressMatchesOnlyWhole(t *testing.T) {
	matches, err := plan.Matches(leftoverState())
	if err != nil {
		t.Fatal(err)
	}
	if learner := matches[3]; matches[0].Host != "cp-1" || learner.Host != "" || len(learner.Disputed) > 0 {
		t.Errorf("got %+v", matches)
	}
}

func TestALeftoverHoldsAJoin(t *testing.T) {
	s := stateOf(fine, fine, fine, dead)
	s.Hosts = s.Hosts[:3]
	if p, err := plan.Join(s, plan.Joiner{}, plan.Policy{}); err != nil || p.Verdict != plan.Wait || p.Reason != plan.OrphanMember {
		t.Errorf("got %s, %v", p, err)
	}
}

func TestSweepGuards(t *testing.T) {
	for name, edit := range map[string]func(*plan.State){
		"an alarm that no removal of ours left": func(s *plan.State) { s.Etcd.Alarms = []plan.Alarm{{Member: 9, Kind: plan.NoSpace}} },
		"the alarm of a member that is still listed": func(s *plan.State) {
			*s = stateOf(fine, fine, seat{health: plan.Healthy, alarm: true, pending: true})
		},
		"the finalizers of a Node that has a member": func(s *plan.State) {
			s.Hosts[0].Node.Deleted, s.Hosts[0].Node.Finalizers = now.Add(-time.Hour), []string{"wrangler.cattle.io/node"}
		},
		"a member that was not probed, unless every host is listed": func(s *plan.State) {
			*s = leftoverState()
			s.Inventoried, s.Etcd.Members[3].Health = false, plan.Unknown
			s.Record.Suspects = []plan.Suspect{{Member: 9, Since: now.Add(-time.Hour)}}
		},
	} {
		t.Run("leaves "+name, func(t *testing.T) {
			s := stateOf(fine, fine, fine)
			edit(&s)
			if p, err := plan.Sweep(s, plan.Policy{}); err != nil || p.Verdict != plan.Done {
				t.Errorf("got %s %v, %v", p, p.Steps, err)
			}
		})
	}
}

func TestScaleDownGuards(t *testing.T) {
	t.Run("takes a dead voter though an older one could go", func(t *testing.T) {
		p, err := plan.ScaleDown(stateOf(fine, fine, fine, fine, dead), 4, plan.Policy{})
		if err != nil || !slices.Equal(p.Victims, []plan.Request{{Host: "cp-5"}}) {
			t.Errorf("got %v, %v", p.Victims, err)
		}
	})
	t.Run("moves leadership to the voter that remains", func(t *testing.T) {
		// A leader with an alarm goes first, so the next victim could be handed leadership.
		p, err := plan.ScaleDown(stateOf(fine, seat{health: plan.Healthy, alarm: true}, fine), 1, plan.Policy{})
		moves := slices.DeleteFunc(p.Steps, func(s plan.Step) bool { return s.Kind != plan.MoveLeader })
		if err != nil || len(moves) != 1 || moves[0].To != 3 {
			t.Errorf("got %v, %v", moves, err)
		}
	})
}

// A controller that removes its own member cannot acknowledge, so the request outlives
// that member, and would remove the one that returns.
func TestARequestForAnEarlierMemberIsWithdrawn(t *testing.T) {
	s := world{seats: []seat{claimed, fine, dead}, leader: 1, traits: k3sTraits}.state()
	hasReturned(&s)
	s.Hosts[0].Node.Requested, s.Hosts[0].Node.RequestedFor = true, 9
	p := removeFirst(t, s)
	if step, _ := p.Next(); step.Kind != plan.WithdrawRequest {
		t.Errorf("got %s %v", p, p.Steps)
	}
}
