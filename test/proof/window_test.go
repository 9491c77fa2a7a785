package proof

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// A shrink takes k3s from two servers to one. The removed server restarts, joins as a
// learner, and is promoted at the next of the leader's 15-second rounds. If its host
// dies while it votes, the survivor has lost quorum.
type shrink struct {
	// rejoin is how long the server takes to join again.
	rejoin time.Duration
	// stop is how long its host runs on once it may be stopped. It dies without notice.
	stop time.Duration
	// phase is how far into a round of promotions the removal begins.
	phase time.Duration
}

const (
	promotionRound = 15 * time.Second
	// tick is the resolution of the measurement.
	tick = 50 * time.Millisecond
)

// A shrinker is called when it asks to be. It says whether the host may stop, and when to call again.
type shrinker func(context.Context, *membershiptest.Cluster) (mayStop bool, again time.Duration, err error)

// watch is a controller that calls Step as its plans ask.
func watch() shrinker { return controller(func(*membership.Remover) {}) }

// watchAlone is the same where no placeholder can be had.
func watchAlone() shrinker {
	return controller(func(r *membership.Remover) { r.Adapter = withoutPlaceholder{k3sfamily.Adapter{Program: k3sfamily.K3s}} })
}

type withoutPlaceholder struct{ k3sfamily.Adapter }

func (a withoutPlaceholder) Traits() plan.Traits {
	traits := a.Adapter.Traits()
	traits.RejoinsAsLearner = false
	return traits
}

// dies is a controller that is killed as soon as it has let the host go.
func dies() shrinker {
	call := watch()
	return func(ctx context.Context, c *membershiptest.Cluster) (bool, time.Duration, error) {
		mayStop, again, err := call(ctx, c)
		if mayStop {
			again = time.Hour
		}
		return mayStop, again, err
	}
}

func controller(configure func(*membership.Remover)) shrinker {
	var remover *membership.Remover
	return func(ctx context.Context, c *membershiptest.Cluster) (bool, time.Duration, error) {
		if remover == nil {
			remover = c.Remover()
			remover.StopHost = nil
			configure(remover)
		}
		p, err := remover.Step(ctx, plan.Request{Host: "cp-2", SkipDrain: true})
		return p.HostMayStop, p.RetryAfter, err
	}
}

// annotateAndWait is what Rancher and the Cluster API providers do, without their delays.
func annotateAndWait() shrinker {
	asked := false
	return func(_ context.Context, c *membershiptest.Cluster) (bool, time.Duration, error) {
		if !asked {
			asked = true
			return false, tick, c.RequestRemoval("cp-2")
		}
		if c.Node("cp-2").Annotations["etcd.k3s.cattle.io/removed-node-name"] == "" {
			return false, tick, nil
		}
		return true, time.Hour, nil
	}
}

// An exposure is the time for which the death of the host would have cost quorum.
type exposure struct {
	total, longest time.Duration
	lost           bool
}

func (s shrink) measure(call shrinker) (e exposure, err error) {
	c, err := membershiptest.New(membershiptest.Options{Distro: membershiptest.K3s(membershiptest.ClearsRequest), Servers: 2, Machines: true, RejoinAfter: s.rejoin})
	if err != nil {
		return e, err
	}
	c.Advance(s.phase)
	var next, death time.Time
	var spell time.Duration
	for began := c.Now(); death.IsZero() || c.Now().Before(death); {
		if death.IsZero() && c.Now().Sub(began) > time.Minute {
			return e, fmt.Errorf("%+v: the host may never stop", s)
		}
		if !c.Now().Before(next) {
			mayStop, again, err := call(context.Background(), c)
			if err != nil {
				return e, err
			}
			if next = c.Now().Add(again); mayStop && death.IsZero() {
				death = c.Now().Add(s.stop)
			}
		}
		// What happens within a tick is counted as if it had happened at its start.
		c.Advance(tick)
		if m, _ := find(c.Members(), c.ID("cp-2")); m.Role != plan.Voter || death.IsZero() {
			spell = 0
			continue
		}
		spell += tick
		e.total, e.longest = e.total+tick, max(e.longest, spell)
	}
	c.Destroy("cp-2")
	e.lost = !c.HasQuorum()
	return e, nil
}

// A survey adds up the exposure over stop times and phases.
type survey struct {
	runs, lost                 int
	exposed, stopping, longest time.Duration
}

func (s survey) share() float64 { return float64(s.exposed) / float64(s.stopping) }

func (s survey) String() string {
	return fmt.Sprintf("quorum lost in %d of %d; exposed for %.2f%% of the time, and at most %s on end", s.lost, s.runs, 100*s.share(), s.longest)
}

func surveyOf(t *testing.T, rejoin time.Duration, shrinker func() shrinker) (all survey) {
	const s = time.Second
	for _, stop := range sized([]time.Duration{20 * s}, []time.Duration{3 * s, 30 * s}, []time.Duration{3 * s, 10 * s, 30 * s, 60 * s}) {
		for phase := time.Duration(0); phase < promotionRound; phase += sized(50*tick, 10*tick, tick) {
			// The stop must not keep step with the watcher or with the promotions.
			stop := stop + phase*7%s
			e, err := shrink{rejoin, stop, phase}.measure(shrinker())
			if err != nil {
				t.Fatal(err)
			}
			all.runs, all.exposed, all.stopping, all.longest = all.runs+1, all.exposed+e.total, all.stopping+stop, max(all.longest, e.longest)
			if e.lost {
				all.lost++
			}
		}
	}
	return all
}

// A server that is promoted before the watcher sees it stays a voter until etcd lets
// it go, which is once it has been connected for 5 seconds, and the watcher tries again.
const longestExposure = 5*time.Second + 500*time.Millisecond

func TestWindowOfAReturningServer(t *testing.T) {
	const s = time.Second
	// systemd restarts k3s after 5 seconds, and the server in the incident took 18.
	for _, rejoin := range sized([]time.Duration{5 * s}, []time.Duration{5 * s, 18 * s}, []time.Duration{s, 5 * s, 18 * s}) {
		t.Run("rejoin after "+rejoin.String(), func(t *testing.T) {
			t.Parallel()
			watched, unwatched := surveyOf(t, rejoin, watch), surveyOf(t, rejoin, dies)
			alone, theirs := surveyOf(t, rejoin, watchAlone), surveyOf(t, rejoin, annotateAndWait)
			t.Logf("\nofframp:           %s\nofframp, killed:   %s\nthe watch alone:   %s\nannotate and wait: %s", watched, unwatched, alone, theirs)
			if theirs.lost == 0 {
				t.Error("annotate-and-wait never loses quorum, so the model does not show the window")
			}
			if watched.exposed > 0 || unwatched.exposed > 0 {
				t.Error("the server votes again in spite of the placeholder")
			}
			if alone.longest > longestExposure || alone.share() > theirs.share()/4 || alone.lost > theirs.lost/4 {
				t.Error("the watcher leaves too wide a window")
			}
		})
	}
}

// k3s evicts the placeholder after five minutes. A controller that runs adds it again, so
// that no stop is too slow. One that has died gives the host those five minutes.
func TestASlowStop(t *testing.T) {
	for _, c := range []struct {
		name     string
		shrinker func() shrinker
		stop     time.Duration
		exposed  bool
	}{
		{"watched", watch, 11 * time.Minute, false},
		{"killed", dies, 5 * time.Minute, false},
		{"killed, and too slow", dies, 6 * time.Minute, true},
	} {
		for phase := time.Duration(0); phase < promotionRound; phase += sized(promotionRound, promotionRound/2, 10*tick) {
			e, err := shrink{time.Second, c.stop, phase}.measure(c.shrinker())
			if err != nil || (e.total > 0) != c.exposed {
				t.Errorf("%s, %s into a round: exposed for %s, %v", c.name, phase, e.total, err)
			}
		}
	}
}
