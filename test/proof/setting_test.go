package proof

import (
	"errors"
	"fmt"
	"time"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// quickPolicy only shortens the waits that a run has to sit through.
var quickPolicy = plan.Policy{WaitDeadline: 50 * time.Second, Grace: 2 * time.Second}

// A setting is a cluster, and what two controllers want of it. The first removes cp-1, which leads.
type setting struct {
	distro  string
	servers int
	second  rival
	// frozen has the last server frozen from the start, which etcd's own check misses.
	frozen bool
	// machines gives the controllers an inventory and a record elsewhere, and has them
	// call Step and skip the drain, as under Cluster API. Otherwise they call Run.
	machines bool
	// tunnel has them reach each member through its kubelet.
	tunnel bool
}

// A rival is what the second controller does.
type rival string

const (
	sameTarget  rival = "removes cp-1 too"
	otherTarget rival = "removes cp-2"
	// The last server has been destroyed, and its Node and Machine are gone.
	sweeps rival = "sweeps"
	// The first controller is not restarted if it crashes.
	aborts rival = "aborts cp-1 and removes cp-2"
)

func (s setting) String() string {
	return fmt.Sprintf("%s, %d servers, frozen %t, machines %t, tunnel %t; A removes cp-1, B %s", s.distro, s.servers, s.frozen, s.machines, s.tunnel, s.second)
}

// A task is one thing that a controller sees through.
type task struct {
	kind membershiptest.ActKind
	host string
	// once says that it is given up after a crash.
	once bool
}

var distros = membershiptest.Distros()

// play plays the setting once, and judges it.
func (s setting) play(choose func(point) (upset, bool)) *run {
	c, err := membershiptest.New(membershiptest.Options{Distro: distros[s.distro], Servers: s.servers, Machines: s.machines, Tunnel: s.tunnel})
	if err != nil || distros[s.distro].Adapter == nil {
		panic(fmt.Sprintf("%s: %v", s, err))
	}
	first := &actor{name: "A", tasks: []task{{kind: membershiptest.Remove, host: "cp-1", once: s.second == aborts}}}
	second := &actor{name: "B"}
	last := places[s.servers-1].host
	var orphans []string
	switch s.second {
	case sameTarget:
		second.tasks = []task{{kind: membershiptest.Remove, host: "cp-1"}}
	case otherTarget:
		second.tasks = []task{{kind: membershiptest.Remove, host: "cp-2"}}
	case aborts:
		second.tasks = []task{{kind: membershiptest.Abort, host: "cp-1"}, {kind: membershiptest.Remove, host: "cp-2"}}
	case sweeps:
		second.tasks = []task{{kind: membershiptest.Sweep}}
		c.Destroy(last)
		c.DropNode(last)
		orphans = append(orphans, last)
		c.EditMachine(last, func(h *plan.Host) { h.Machine = "" })
	}
	if s.frozen {
		c.Freeze(last)
	}
	r := &run{setting: s, Cluster: c, choose: choose, actors: []*actor{first, second}}
	r.targets = orphans
	for _, a := range r.actors {
		for _, t := range a.tasks {
			if t.kind == membershiptest.Remove {
				c.Expect(t.host)
				r.targets = append(r.targets, t.host)
				if !s.machines {
					c.SetPods(t.host, 1)
				}
			}
		}
	}
	r.members = c.Members()
	r.play()
	r.conclude()
	return r
}

// work sees each of an actor's tasks through to Done, or to a Blocked that has lasted.
func (r *run) work(a *actor) {
	remover := r.remover(a)
	for _, t := range a.tasks {
		var lasting plan.Reason
		for r.ctx.Err() == nil {
			p, err := r.attempt(remover, t)
			var unknown *plan.UnknownHostError
			switch {
			case r.ctx.Err() != nil:
				return
			case errors.Is(err, membershiptest.ErrCrashed) || a.downtime > 0:
				if t.once {
					r.ends = append(r.ends, "given up after a crash")
					return
				}
				r.after(a.downtime, func() {})
				a.wake, a.downtime = r.Now().Add(a.downtime), 0
				r.yield(a, "")
				remover = r.remover(a)
				continue
			case errors.As(err, &unknown):
				p = plan.Plan{Verdict: plan.Done, Reason: plan.Removed, Message: err.Error()}
			case err != nil && t.kind == membershiptest.Abort:
				// An abort has no loop of its own, and reports a write that fails.
				p = plan.Plan{Verdict: plan.Blocked, Reason: plan.RecordUnwritable, Message: err.Error(), RetryAfter: time.Second}
			case err != nil:
				r.fail("fails: " + err.Error())
				return
			}
			r.note(a.name, p.String())
			r.lastReason = fmt.Sprintf("%s [%s]", p.Verdict, p.Reason)
			if p.Verdict == plan.Done || r.isStuck(t, p) && p.Reason == lasting {
				r.judgeEnd(t, p)
				break
			}
			if lasting = ""; r.isStuck(t, p) {
				lasting = p.Reason
			}
			if p.RetryAfter <= 0 {
				r.fail("gives no time to retry after " + r.lastReason)
				return
			}
			r.sleep(a, p.RetryAfter)
		}
	}
}

func (r *run) attempt(remover *membership.Remover, t task) (plan.Plan, error) {
	ctx, req := r.ctx, plan.Request{Host: t.host, SkipDrain: r.machines}
	switch {
	case t.kind == membershiptest.Sweep:
		return remover.Sweep(ctx)
	case t.kind == membershiptest.Abort:
		return remover.Abort(ctx, req)
	case r.machines:
		return remover.Step(ctx, req)
	}
	return remover.Run(ctx, req)
}

// isStuck reports whether a refusal stands although the cluster has been quiet for
// longer than any of its timers.
func (r *run) isStuck(t task, p plan.Plan) bool {
	// Only a removal has a deadline that turns a wait into Blocked.
	stuck := p.Verdict == plan.Blocked || p.Verdict == plan.Wait && t.kind != membershiptest.Remove
	return stuck && len(r.timers) == 0 && r.Now().Sub(r.stirred) > pastDoubt
}
