package proof

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// A run plays two controllers on one modelled cluster. Only one goroutine moves at a
// time, and each stops before every call, so a list of upsets fixes all that happens.
//
// Left alone, a controller goes on until it has to wait, and the clock moves only
// when both are waiting.
type run struct {
	setting
	*membershiptest.Cluster
	ctx context.Context
	// choose is asked before each call, and may return an upset.
	choose func(point) (upset, bool)

	actors []*actor
	// processes are the removers made so far, in the order of Call.Process.
	processes []*actor
	yielded   chan struct{}
	timers    []timer
	// began is the start, and stirred is the last upset or change to the cluster.
	began, stirred time.Time
	points         int
	log            []event
	referee
}

// A point is a moment at which a run can be upset.
type point struct {
	index int
	call  membershiptest.CallKind
	// rival says that the other controller could take over.
	rival bool
	// idle says that the controller has already looked at this same state of the cluster.
	idle bool
}

type timer struct {
	at   time.Time
	fire func()
}

type event struct {
	at        time.Duration
	who, what string
}

// An actor is one controller, through all its restarts.
type actor struct {
	name   string
	tasks  []task
	resume chan struct{}
	// call is what it will do next, and is empty while it sleeps.
	call     membershiptest.CallKind
	wake     time.Time
	finished bool
	// announced says that it has already had its turn for the call that it is making.
	announced bool
	// planned is its latest step, and sending is that step once it has reached the cluster.
	planned, sending plan.Step
	reason           plan.Reason
	// downtime is how long it takes to restart after a crash.
	downtime time.Duration
	// looks counts its observations since the cluster last changed.
	looks int
	// sawEtcd is its last observation: when, and how much of the log was written by then.
	sawEtcd   time.Time
	sawEvents int
	sawLeader bool
}

const (
	// horizon is how long after the last upset or change a run must have ended.
	horizon = 5 * time.Minute
)

func (r *run) note(who, what string) { r.log = append(r.log, event{r.Now().Sub(r.began), who, what}) }

func (r *run) story() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n", r.setting)
	told := map[event]int{}
	for i, e := range r.log {
		// A line that keeps coming back is left out until something happens.
		line := event{who: e.who, what: strings.Split(e.what, "; no progress")[0]}
		if e.who == "upset" || e.who == "etcd" {
			clear(told)
		}
		if told[line]++; (told[line] <= 2 || i >= len(r.log)-20) && e.what != string(membershiptest.ReadCluster) {
			fmt.Fprintf(&text, "%8s %-5s %s\n", e.at.Round(time.Millisecond), e.who, e.what)
		}
	}
	return text.String()
}

func (r *run) stir() {
	r.stirred = r.Now()
	for _, a := range r.actors {
		a.looks = 0
	}
}

func (r *run) after(d time.Duration, fire func()) {
	r.timers = append(r.timers, timer{r.Now().Add(d), fire})
	slices.SortStableFunc(r.timers, func(a, b timer) int { return a.at.Compare(b.at) })
}

// play runs the controllers to their end.
func (r *run) play() {
	ctx, cancel := context.WithCancel(context.Background())
	r.ctx, r.yielded, r.began = ctx, make(chan struct{}), r.Now()
	r.stir()
	r.Intercept(func(call membershiptest.Call) {
		a := r.processes[call.Process]
		if !a.announced {
			r.yield(a, call.Kind)
		}
		a.announced = false
	})
	for _, a := range r.actors {
		a.resume = make(chan struct{})
		go func() {
			<-a.resume
			r.work(a)
			a.finished = true
			r.yielded <- struct{}{}
		}()
	}
	for a := r.next(r.actors[0]); a != nil; a = r.next(a) {
		if r.Now().Sub(r.stirred) > horizon || r.points > 5000 {
			r.fail("never ends: " + r.lastReason)
			break
		}
		a = r.turn(a)
	}
	cancel()
	for _, a := range r.actors {
		if !a.finished {
			r.proceed(a)
		}
	}
}

// yield hands control back to play, until the actor's next turn.
func (r *run) yield(a *actor, call membershiptest.CallKind) {
	if r.ctx.Err() == nil {
		a.call = call
		r.yielded <- struct{}{}
		<-a.resume
	}
}

func (r *run) proceed(a *actor) {
	a.resume <- struct{}{}
	<-r.yielded
}

// sleep waits on the cluster's clock. Polls thin out once nothing has happened for a while,
// but for those of a grace period, which must be watched through.
func (r *run) sleep(a *actor, d time.Duration) {
	if idle := r.Now().Sub(r.stirred); idle > 2*time.Second && a.reason != plan.GracePeriod {
		d = max(d, min(idle, pastReturn))
	}
	r.reconsider(a)
	a.wake = r.Now().Add(d)
	r.yield(a, "")
}

func (r *run) other(a *actor) *actor { return r.actors[(slices.Index(r.actors, a)+1)%len(r.actors)] }

func (r *run) ready(a *actor) bool { return !a.finished && !a.wake.After(r.Now()) }

// next returns the actor to run, moving the clock on until there is one.
func (r *run) next(current *actor) *actor {
	for {
		var wakes []time.Time
		for _, a := range []*actor{current, r.other(current)} {
			if r.ready(a) {
				return a
			}
			if !a.finished {
				wakes = append(wakes, a.wake)
			}
		}
		if len(wakes) == 0 {
			return nil
		}
		r.advanceTo(slices.MinFunc(wakes, time.Time.Compare))
	}
}

func (r *run) advanceTo(end time.Time) {
	for r.Now().Before(end) {
		stop := end
		if len(r.timers) > 0 && r.timers[0].at.Before(end) {
			stop = r.timers[0].at
		}
		r.Advance(min(stop.Sub(r.Now()), 500*time.Millisecond))
		r.review(nil, "")
		for len(r.timers) > 0 && !r.timers[0].at.After(r.Now()) {
			fire := r.timers[0].fire
			r.timers = r.timers[1:]
			fire()
			r.stir()
		}
	}
}

// turn lets the actor make its next call, unless an upset stops it. It returns who is to go on.
func (r *run) turn(a *actor) *actor {
	if a.call != "" {
		at := point{index: r.points, call: a.call, rival: r.other(a) != a && r.ready(r.other(a)), idle: a.looks > 1}
		r.points++
		if u, ok := r.choose(at); ok {
			r.note("upset", u.describe(a))
			r.stir()
			return r.apply(u, a)
		}
	}
	r.take(a)
	return a
}

func (r *run) take(a *actor) {
	call := a.call
	if call != "" {
		r.note(a.name, string(call))
	}
	switch call {
	case membershiptest.ObserveEtcd:
		a.sawEtcd, a.sawEvents, a.sawLeader = r.Now(), len(r.log), r.Leader() != 0
		a.looks++
	case membershiptest.SaveRecord:
		a.looks = min(a.looks, 1)
	}
	r.proceed(a)
	r.review(a, call)
}

// remover starts a process for the actor.
func (r *run) remover(a *actor) *membership.Remover {
	remover := r.Remover()
	r.processes = append(r.processes, a)
	remover.Policy = quickPolicy
	remover.Cluster, remover.Etcd = scheduledCluster{remover.Cluster, r, a}, scheduledEtcd{remover.Etcd, r, a}
	remover.Progress = func(p plan.Plan) {
		a.reason = p.Reason
		if step, ok := p.Next(); ok {
			a.planned = step
			r.note(a.name, "plans to "+step.String())
		}
	}
	return remover
}

// The model ignores contexts, whose deadlines are in real time. These wrappers put
// them on the cluster's clock: the turn is taken first, and the call is dropped if
// its process was paused past its deadline.

type scheduledCluster struct {
	membership.Cluster
	run   *run
	actor *actor
}

func (c scheduledCluster) Await(_ context.Context, _ *corev1.Node, limit time.Duration) {
	c.run.sleep(c.actor, limit)
}

func (c scheduledCluster) PatchNode(ctx context.Context, name string, kind types.PatchType, patch []byte) error {
	return c.run.within(ctx, c.actor, membershiptest.PatchNode, func() error { return c.Cluster.PatchNode(ctx, name, kind, patch) })
}

type scheduledEtcd struct {
	membership.Etcd
	run   *run
	actor *actor
}

func (e scheduledEtcd) MoveLeader(ctx context.Context, from, to plan.MemberID) error {
	return e.run.within(ctx, e.actor, membershiptest.MoveLeader, func() error { return e.Etcd.MoveLeader(ctx, from, to) })
}

func (e scheduledEtcd) Remove(ctx context.Context, via, id plan.MemberID) error {
	return e.run.within(ctx, e.actor, membershiptest.RemoveMember, func() error { return e.Etcd.Remove(ctx, via, id) })
}

// callDeadline is the longest that a remover gives a change, counted from its look at etcd.
const callDeadline = 5 * time.Second

const pastDeadline = "is past its deadline"

func (r *run) within(ctx context.Context, a *actor, kind membershiptest.CallKind, call func() error) error {
	deadline, bounded := ctx.Deadline()
	bounded = bounded && time.Until(deadline) <= callDeadline
	r.yield(a, kind)
	if bounded && r.Now().Sub(a.sawEtcd) > callDeadline {
		r.note(a.name, pastDeadline)
		return context.DeadlineExceeded
	}
	a.announced, a.sending = true, a.planned
	return call()
}
