//go:build soak

package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

type faultKind string

const (
	kill      faultKind = "kill"
	freeze    faultKind = "freeze"
	partition faultKind = "partition"
	noSpace             = faultKind(plan.NoSpace)
	corrupt             = faultKind(plan.Corrupt)
)

// steps are the writes that a remover makes.
var steps = []membershiptest.CallKind{
	membershiptest.SaveRecord, membershiptest.Drain, membershiptest.MoveLeader, membershiptest.PatchNode,
	membershiptest.RemoveMember, membershiptest.DisarmAlarm, membershiptest.StopHost, membershiptest.DeleteNode,
}

type fault struct {
	kind faultKind
	host string
}

func (f fault) isAlarm() bool { return f.kind == noSpace || f.kind == corrupt }

// round takes one or two hosts out of a healthy cluster. The removers first run
// while the faults last, when they may refuse. Once those are healed they must finish.
type round struct {
	*site
	hosts   []string
	members map[string]plan.MemberID
	// targets has one entry for each remover. Two may have the same.
	targets []string

	settle, leads, hasPods, commitsLate bool
	before                              []fault
	// during strikes just before the removers' call of the number duringCall, if that is not zero.
	during     fault
	duringCall int
	// crashIn counts down, for some kinds of write, to the one after which the remover is killed.
	crashIn map[membershiptest.CallKind]int

	mu       sync.Mutex
	calls    int
	fatal    membershiptest.CallKind
	killed   map[int]bool
	struck   []fault
	returned map[plan.MemberID]bool
}

// newRound makes every choice, so that what happens later cannot disturb the seed's sequence.
func (s *site) newRound() *round {
	r := &round{site: s, hosts: s.model.MemberHosts(), members: map[string]plan.MemberID{}, killed: map[int]bool{}, returned: map[plan.MemberID]bool{}}
	for _, host := range r.hosts {
		r.members[host] = s.model.ID(host)
	}
	order := slices.Clone(r.hosts)
	s.random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	r.targets = []string{order[0]}
	switch {
	case s.chance(10):
		r.targets = append(r.targets, order[0])
	case len(order) > 2 && s.chance(25):
		r.targets = append(r.targets, order[1])
	}
	r.settle, r.leads, r.hasPods, r.commitsLate = s.chance(85), s.chance(30), s.chance(40), s.chance(5)

	// Mostly the cluster can bear its faults. Sometimes it has one too many.
	n := min(pick(s.random, 0, 1, 1, 1, 2, 2, 3), (len(order)-1)/2)
	if s.chance(6) {
		n = (len(order) + 1) / 2
	}
	victims := s.random.Perm(len(order))
	for _, i := range victims[:n] {
		r.before = append(r.before, fault{pick(s.random, kill, freeze, partition), order[i]})
	}
	if s.chance(12) {
		// An alarm needs a quorum, so it goes first.
		r.before = slices.Insert(r.before, 0, fault{pick(s.random, noSpace, corrupt), pick(s.random, order[0], order[1])})
	}
	if s.chance(15) {
		r.during, r.duringCall = fault{pick(s.random, kill, freeze, partition), order[victims[n]]}, 1+s.random.IntN(12)
	}
	r.crashIn = map[membershiptest.CallKind]int{}
	percent := pick(s.random, 0, 0, 25, 100)
	for _, kind := range steps {
		if s.chance(percent) {
			r.crashIn[kind] = 1
		}
	}
	r.crashIn[membershiptest.SaveRecord] *= 1 + s.random.IntN(4) // It comes before every step.
	return r
}

func (r *round) play(ctx context.Context) (err error) {
	leaving := slices.Compact(slices.Clone(r.targets))
	r.wanted.Add(-int64(len(leaving)))
	defer func() {
		if err != nil {
			r.wanted.Add(int64(len(leaving)))
		}
	}()
	r.note("-- remove %v from %v; faults %v, and %v at call %d; crashes after %v; commits late %t",
		r.targets, r.members, r.before, r.during, r.duringCall, r.crashIn, r.commitsLate)
	if err := r.arrange(ctx); err != nil {
		return err
	}
	roles := r.describe(leaving)
	hadQuorum := r.model.HasQuorum()

	r.model.Intercept(r.intercept)
	finished, err := r.whileBroken(ctx)
	if err != nil {
		return err
	}
	if err := r.checkWhileBroken(ctx, hadQuorum); err != nil {
		return err
	}
	if err := r.heal(ctx); err != nil {
		return err
	}
	if err := r.finish(ctx, finished); err != nil {
		return err
	}
	r.model.Intercept(nil)
	r.model.CrashAfter(0)
	r.model.DelayNextRemoval(0)
	if err := r.checkOutcome(ctx, leaving); err != nil {
		return err
	}

	for about, kind := range map[topic]string{byVersion: r.version, byTiming: r.timingName, byDistro: r.distroName, bySize: strconv.Itoa(len(r.hosts)) + ":"} {
		r.count(about, kind, len(leaving))
	}
	for _, role := range roles {
		r.count(byTarget, role, 1)
	}
	if len(r.targets) > 1 {
		r.count(races, map[int]string{1: "same host", 2: "different hosts"}[len(leaving)], 1)
	}
	r.count(hazards, "server joined again and was removed", len(r.returned))
	return nil
}

func (r *round) arrange(ctx context.Context) error {
	r.model.Expect(r.targets...)
	if r.hasPods {
		r.model.SetPods(r.targets[0], 3)
	}
	if r.leads {
		if err := eventually(ctx, "the target leads", func(ctx context.Context) error { return r.model.Lead(ctx, r.targets[0]) }); err != nil {
			return err
		}
	}
	// Only a settled etcd lets a fatal removal through, so most rounds wait for that.
	if r.settle {
		if err := r.etcd.Settle(ctx); err != nil {
			return err
		}
	}
	if r.commitsLate {
		r.model.DelayNextRemoval(3 * time.Second)
		r.count(faults, "removal set to commit late", 1)
	}
	for _, f := range r.before {
		if !f.isAlarm() {
			r.strike(f)
			continue
		}
		err := eventually(ctx, "the alarm is raised", func(ctx context.Context) error { return r.model.RaiseAlarm(ctx, f.host, plan.AlarmKind(f.kind)) })
		if err != nil {
			return err
		}
		r.count(faults, string(f.kind), 1)
	}
	return nil
}

func (r *round) strike(f fault) {
	r.note("%s %s", f.kind, f.host)
	map[faultKind]func(string){kill: r.model.Kill, freeze: r.model.Freeze, partition: r.model.Partition}[f.kind](f.host)
	r.count(faults, string(f.kind), 1)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.struck = append(r.struck, f)
}

// describe says what each target is as its removal begins.
func (r *round) describe(targets []string) (roles []string) {
	leader := r.etcd.Leader()
	for _, target := range targets {
		switch {
		case slices.ContainsFunc(r.before, func(f fault) bool { return f.host == target }):
			roles = append(roles, "faulty")
		case r.members[target] == leader:
			roles = append(roles, "leader")
		default:
			roles = append(roles, "follower")
		}
	}
	return roles
}

func (r *round) intercept(call membershiptest.Call) {
	r.mu.Lock()
	if r.killed[call.Process] {
		r.mu.Unlock()
		return // Its calls only fail.
	}
	r.calls++
	due := r.calls == r.duringCall
	r.crashIn[call.Kind]--
	crash := r.crashIn[call.Kind] == 0
	if crash {
		r.fatal, r.killed[call.Process] = call.Kind, true
	}
	r.mu.Unlock()
	if crash {
		r.model.CrashAfter(1)
	}
	if due {
		r.note("before %s:", call.Kind)
		r.strike(r.during)
		r.count(hazards, "fault in mid-removal", 1)
	}
}

// remove runs a remover, and a new one in its place whenever it is killed.
func (r *round) remove(ctx context.Context, target string) (plan.Plan, error) {
	for {
		remover, last := r.model.Remover(), ""
		remover.Progress = func(p plan.Plan) {
			text := p.String()
			if step, ok := p.Next(); ok {
				text += ": " + step.String()
			}
			if text != last {
				r.note("%s: %s", target, text)
			}
			last = text
			if p.Reason == plan.MemberReturned {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.returned[p.Member] = true
			}
		}
		p, err := remover.Run(ctx, plan.Request{Host: target})
		var unknown *plan.UnknownHostError
		switch {
		case errors.As(err, &unknown):
			// Another remover has finished it. If not, checkOutcome says so.
			return plan.Plan{Verdict: plan.Done}, nil
		case errors.Is(err, membershiptest.ErrCrashed), strings.Contains(p.Message, membershiptest.ErrCrashed.Error()):
			r.mu.Lock()
			after := r.fatal
			r.mu.Unlock()
			r.note("%s: killed after %s", target, after)
			r.count(crashes, string(after), 1)
		default:
			return p, err
		}
	}
}

// whileBroken gives the removers time for an election and etcd's five-second rule.
func (r *round) whileBroken(ctx context.Context) (finished []bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*r.timing.Election+6*time.Second)
	defer cancel()
	var group errgroup.Group
	finished = make([]bool, len(r.targets))
	for i, target := range r.targets {
		group.Go(func() error {
			p, err := r.remove(ctx, target)
			switch {
			case err != nil && !errors.Is(ctx.Err(), context.DeadlineExceeded):
				return fmt.Errorf("removing %s: %w", target, err)
			case err != nil:
				r.count(waits, string(cmp.Or(p.Reason, "no plan yet")), 1)
			case p.Verdict == plan.Done:
				finished[i] = true
			default:
				r.count(refusals, string(p.Reason), 1)
			}
			return nil
		})
	}
	return finished, group.Wait()
}

// heal ends the faults. The alarm of a member that has gone is the remover's to clear.
func (r *round) heal(ctx context.Context) error {
	r.note("healing; members %v", r.model.MemberHosts())
	r.mu.Lock()
	r.duringCall = 0
	r.mu.Unlock()
	starting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// A restart is slow beside a silent peer, so the killed go last.
	for _, killed := range []bool{false, true} {
		for _, f := range r.struck {
			if (f.kind == kill) != killed {
				continue
			}
			// A member whose removal commits meanwhile exits as it starts.
			if err := r.model.Heal(starting, f.host); err != nil && slices.Contains(r.model.MemberHosts(), f.host) {
				return fmt.Errorf("healing %s: %w", f.host, err)
			}
		}
	}
	for _, f := range r.before {
		if f.isAlarm() && slices.Contains(r.model.MemberHosts(), f.host) {
			return eventually(ctx, "the alarm is disarmed", func(ctx context.Context) error {
				return r.etcd.DisarmAlarm(ctx, plan.Alarm{Member: r.members[f.host], Kind: plan.AlarmKind(f.kind)})
			})
		}
	}
	return nil
}

// finish asks again after a refusal, as a controller does, since healing takes a moment.
func (r *round) finish(ctx context.Context, finished []bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var group errgroup.Group
	for i, target := range r.targets {
		group.Go(func() error {
			for done := finished[i]; !done; {
				p, err := r.remove(ctx, target)
				if err != nil {
					return fmt.Errorf("the removal of %s did not end once the faults had: %s: %w", target, p, err)
				}
				if done = p.Verdict == plan.Done; !done {
					time.Sleep(500 * time.Millisecond)
					r.model.Advance(time.Second)
				}
			}
			return nil
		})
	}
	return group.Wait()
}
