package membership_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// These tests are of the loop over time: its deadlines, and what it must not repeat or skip.

// drivers are the two ways to see a removal through, which must give the same results.
var drivers = map[string]func(context.Context, *membershiptest.Cluster, *membership.Remover, plan.Request) (plan.Plan, error){
	"Run": func(ctx context.Context, _ *membershiptest.Cluster, r *membership.Remover, req plan.Request) (plan.Plan, error) {
		return r.Run(ctx, req)
	},
	"Step": func(ctx context.Context, c *membershiptest.Cluster, r *membership.Remover, req plan.Request) (plan.Plan, error) {
		for {
			p, err := r.Step(ctx, req)
			if err != nil || p.Verdict == plan.Done || p.Verdict == plan.Blocked {
				return p, err
			}
			c.Advance(p.RetryAfter)
		}
	},
}

// slowDrain lets one pod go for each interval since the drain began.
type slowDrain struct {
	membership.Drainer
	c        *membershiptest.Cluster
	pods     int
	interval time.Duration
}

func (d slowDrain) Pass(ctx context.Context, target drain.Target) (drain.Report, error) {
	left := d.pods - int(d.c.Now().Sub(target.Since)/d.interval)
	if left <= 0 {
		return d.Drainer.Pass(ctx, target)
	}
	return drain.Report{
		State: drain.Waiting, Phase: drain.Evicting, Pods: make([]drain.Pod, left), RetryAfter: 10 * time.Second,
		Blockers: []drain.Blocker{{Reason: drain.ReasonPodTerminating, Object: "Pod default/db"}},
	}, nil
}

func (d slowDrain) Run(ctx context.Context, target drain.Target) (drain.Report, error) {
	d.c.Advance(target.ReturnAfter)
	return d.Pass(ctx, target)
}

func TestADrainIsBlockedOnlyWithoutProgress(t *testing.T) {
	for name, drive := range drivers {
		for interval, want := range map[time.Duration]plan.Verdict{9 * time.Minute: plan.Done, 11 * time.Minute: plan.Blocked} {
			t.Run(fmt.Sprint(name, "/a pod every ", interval), func(t *testing.T) {
				c := membershiptest.ForTest(t, membershiptest.Options{})
				r, began := c.Remover(), c.Now()
				r.Drainer = slowDrain{r.Drainer, c, 4, interval}
				p, err := drive(t.Context(), c, r, plan.Request{Host: "cp-3"})
				if took := c.Now().Sub(began); err != nil || p.Verdict != want || want == plan.Done && took < 4*interval {
					t.Errorf("got %v, %v after %s", p, err, took)
				}
			})
		}
	}
}

func TestPodsThatCameAfterTheDrainAreDrained(t *testing.T) {
	for name, drive := range drivers {
		t.Run(name, func(t *testing.T) {
			c := membershiptest.ForTest(t, membershiptest.Options{Machines: true})
			c.EditMachine("cp-3", func(h *plan.Host) { h.Dependants = []string{"worker"} })
			step(t, c.Remover(), plan.Request{Host: "cp-3"}, plan.Wait, plan.DependantsNotMoved)

			// The Node is cordoned now as it was then, so only a look at its pods tells.
			c.SetPods("cp-3", 3)
			c.EditMachine("cp-3", func(h *plan.Host) { h.Dependants = nil })
			if p, err := drive(t.Context(), c, c.Remover(), plan.Request{Host: "cp-3"}); err != nil || p.Verdict != plan.Done {
				t.Errorf("got %v, %v", p, err)
			}
			wantMembers(t, c, "cp-1", "cp-2")
		})
	}
}

func TestAFailingLeaderMoveIsSpacedOut(t *testing.T) {
	for name, drive := range drivers {
		t.Run(name, func(t *testing.T) {
			c := membershiptest.ForTest(t, membershiptest.Options{})
			c.Cut("cp-2", "cp-3") // Each reaches the leader, and neither could lead without it.
			var moves []time.Time
			r := c.Remover()
			r.Etcd = failingMove{r.Etcd, func() { moves = append(moves, c.Now()) }}
			p, err := drive(t.Context(), c, r, plan.Request{Host: "cp-1"})
			if err != nil || p.Reason != plan.LeaderNotMoved || len(moves) < 2 {
				t.Fatalf("got %v, %v after %d moves", p, err, len(moves))
			}
			for i := range moves[1:] {
				if gap := moves[i+1].Sub(moves[i]); gap < time.Minute<<i {
					t.Errorf("move %d came %s after the one before", i+2, gap)
				}
			}
			wantMembers(t, c, "cp-1", "cp-2", "cp-3")
		})
	}
}

// The election that a failed move causes may well lose the write that would record it.
func TestAFailedLeaderMoveIsRememberedUntilItIsRecorded(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{})
	var moves []time.Time
	r := c.Remover()
	store := &lossyStore{Store: r.Store}
	r.Store, r.Etcd = store, failingMove{r.Etcd, func() { moves, store.loseNext = append(moves, c.Now()), true }}
	run(t.Context(), t, r, "cp-1", plan.Blocked, plan.LeaderNotMoved)
	if len(moves) < 2 || moves[1].Sub(moves[0]) < time.Minute {
		t.Errorf("moves were tried at %v", moves)
	}
}

type lossyStore struct {
	membership.Store
	loseNext bool
}

func (s *lossyStore) Save(ctx context.Context, record plan.Record, version membership.Version) (membership.Version, error) {
	if s.loseNext {
		s.loseNext = false
		return "", context.DeadlineExceeded
	}
	return s.Store.Save(ctx, record, version)
}

type failingMove struct {
	membership.Etcd
	called func()
}

func (e failingMove) MoveLeader(context.Context, plan.MemberID, plan.MemberID) error {
	e.called()
	return context.DeadlineExceeded
}

func TestAStopThatNeverEndsHasADeadline(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{})
	r := c.Remover()
	for range 2 { // A second run has the whole deadline again.
		began := c.Now()
		r.StopHost = func(context.Context, plan.Host, plan.Step) (bool, error) {
			if c.Now().Sub(began) > time.Hour {
				return false, errors.New("still being asked")
			}
			return false, nil
		}
		p := run(t.Context(), t, r, "cp-3", plan.Blocked, plan.HostNotStopped)
		if took := c.Now().Sub(began); !p.HostMayStop || took < 10*time.Minute || c.Node("cp-3") == nil {
			t.Errorf("got %v after %s", p, took)
		}
	}
}

func TestNoJoinWithoutTheRecord(t *testing.T) {
	r := membershiptest.ForTest(t, membershiptest.Options{}).Remover()
	r.Store = brokenStore{Store: r.Store, load: context.DeadlineExceeded}
	if p, err := r.PrepareJoin(t.Context(), plan.Joiner{}); err != nil || !slices.Contains([]plan.Verdict{plan.Wait, plan.Blocked}, p.Verdict) {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestAServerThatReturnsDuringASlowWriteIsNotStoppedAsAVoter(t *testing.T) {
	options := k3sOptions
	options.Servers = 2
	c := membershiptest.ForTest(t, options)
	var stalled bool
	c.Intercept(func(call membershiptest.Call) {
		// Only the write that precedes the stop is slow.
		if call.Kind == membershiptest.SaveRecord && !stalled && !slices.Contains(c.MemberHosts(), "cp-2") {
			stalled = true
			c.Advance(6 * time.Minute) // It outlasts the placeholder.
		}
	})
	run(t.Context(), t, c.Remover(), "cp-2", plan.Done, plan.Removed)
	if wantMembers(t, c, "cp-1"); !stalled {
		t.Error("no write was slow")
	}
}
