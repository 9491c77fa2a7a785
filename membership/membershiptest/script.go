package membershiptest

import (
	"context"
	"fmt"
	"time"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// This file is the vocabulary in which the scenarios are written.

// cue arranges or verifies one thing.
type cue = func(context.Context, *Cluster) error

func all(cues ...cue) cue {
	return func(ctx context.Context, c *Cluster) error {
		for _, next := range cues {
			if err := next(ctx, c); err != nil {
				return err
			}
		}
		return nil
	}
}

// to applies a method that cannot fail to each named host.
func to(method func(*Cluster, string), names ...string) cue {
	return func(_ context.Context, c *Cluster) error {
		for _, name := range names {
			method(c, name)
		}
		return nil
	}
}

// try applies a method that can.
func try(method func(*Cluster, context.Context, string) error, name string) cue {
	return func(ctx context.Context, c *Cluster) error { return method(c, ctx, name) }
}

func after(d time.Duration) cue {
	return func(_ context.Context, c *Cluster) error {
		c.Advance(d)
		return nil
	}
}

func machine(name string, edit func(*plan.Host)) cue {
	return to(func(c *Cluster, name string) { c.EditMachine(name, edit) }, name)
}

func life(name string, life plan.Life) cue {
	return machine(name, func(h *plan.Host) { h.Life = life })
}

func pods(names ...string) cue {
	return to(func(c *Cluster, name string) { c.SetPods(name, 5) }, names...)
}

// vanish destroys a host and forgets its Node and Machine, leaving only its member.
func vanish(name string) cue {
	return all(to((*Cluster).Destroy, name), to((*Cluster).DropNode, name), machine(name, func(h *plan.Host) { h.Machine = "" }))
}

func deleteNode(name string) cue {
	return func(_ context.Context, c *Cluster) error { return c.DeleteNode(name) }
}

func controllerDown(_ context.Context, c *Cluster) error {
	c.StopController(true)
	return nil
}

func drainBlocked(name string, reason drain.Reason, object string) cue {
	return to(func(c *Cluster, name string) {
		c.BlockDrain(name, &drain.Blocker{Reason: reason, Object: object, Message: "it holds the drain up", NeedsPerson: true})
	}, name)
}

func expect(claim string, holds func(*Cluster) bool) cue {
	return func(_ context.Context, c *Cluster) error {
		if !holds(c) {
			return fmt.Errorf("expected that %s", claim)
		}
		return nil
	}
}

func nodeGone(name string) cue {
	return expect("the Node "+name+" is gone", func(c *Cluster) bool { return c.Node(name) == nil })
}

func stillRuns(name string) cue {
	return expect(name+" is still running", func(c *Cluster) bool { return !c.Stopped(name) })
}

// impatient shortens the wait that turns into Blocked.
func impatient(_ *Cluster, r *membership.Remover) { r.Policy.WaitDeadline = 10 * time.Second }

// removes is an act that must end with the host, its member and its Node gone.
func removes(name string, arrange ...cue) Act {
	return Act{arrange: all(arrange...), Request: plan.Request{Host: name}, verdict: plan.Done, reason: plan.Removed, verify: nodeGone(name)}
}

// refuses is an act that must end Blocked, with the host left running.
func refuses(name string, reason plan.Reason, blocker string, arrange ...cue) Act {
	return Act{
		arrange: all(arrange...), Request: plan.Request{Host: name}, Configure: impatient,
		verdict: plan.Blocked, reason: reason, blocker: blocker, verify: stillRuns(name),
	}
}

func sweeps(verdict plan.Verdict, reason, finding plan.Reason, arrange ...cue) Act {
	return Act{arrange: all(arrange...), Kind: Sweep, verdict: verdict, reason: reason, finding: finding}
}

func asksToJoin(name string, verdict plan.Verdict, reason plan.Reason, arrange ...cue) Act {
	return Act{arrange: all(arrange...), Kind: PrepareJoin, Joiner: plan.Joiner{Name: name}, verdict: verdict, reason: reason}
}

func (a Act) with(edit func(*Act)) Act {
	edit(&a)
	return a
}

func (a Act) byID() Act { return a.with(func(a *Act) { a.memberOnly = true }) }

func (a Act) then(verify cue) Act { return a.with(func(a *Act) { a.verify = verify }) }

func (a Act) using(configure func(*Cluster, *membership.Remover)) Act {
	return a.with(func(a *Act) { a.Configure = configure })
}

func hosts(numbers ...int) []string {
	names := make([]string, len(numbers))
	for i, n := range numbers {
		names[i] = serverName(n - 1)
	}
	return names
}
