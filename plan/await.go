package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/words"
)

// finalizerPatience is how long the distro's own handlers, which also clean up after
// a Node, have to release their finalizers before we do.
const finalizerPatience = 2 * time.Second

// awaited returns the wait for a step that somebody else must finish.
func (r *removal) awaited(next Step, op Operation) *obstacle {
	switch next.Kind {
	case MoveDependants:
		return r.awaitDependants(next)
	case VerifyAbsent:
		return r.eagerly(op, wait(AwaitingRemoval, r.object(),
			fmt.Sprintf("the removal of %s has been requested, and it is still a member", r.name()), "wait for the distro's member controller"))
	case StopHost:
		o := wait(HostNotStopped, r.object(), r.name()+" has no etcd member and may be stopped",
			"stop everything on the host for good, then say that it is stopped")
		if r.req.OwnerStops && !op.notes.KeepsRunning {
			o.verdict, o.Object, o.Remedy = Proceed, Object{}, ""
		}
		return o
	case ReleaseFinalizers:
		// The Node's timestamp is from another clock, so ours bounds the wait too.
		waitedEnough := !op.wait.Since.IsZero() && r.Now.Sub(op.wait.Since) >= finalizerPatience
		if r.Now.Sub(r.host.Node.Deleted) < finalizerPatience && !waitedEnough {
			return r.eagerly(op, awaitFinalizers(r.host))
		}
	}
	return nil
}

// eagerly looks again quickly at first and then less often, as a controller usually acts within milliseconds.
func (r *removal) eagerly(op Operation, o *obstacle) *obstacle {
	waited := r.Now.Sub(op.wait.start(o.Reason, r.Now).Since)
	o.retryWithin = max(waited/2, 50*time.Millisecond)
	return o
}

func awaitFinalizers(h *Host) *obstacle {
	return wait(NodeNotGone, hostObject(h.Name), "the distro has not yet released its finalizers on "+h.Name, "wait a moment")
}

// awaitDependants names the dependant that is most likely to be delaying the rest.
func (r *removal) awaitDependants(step Step) *obstacle {
	names := r.host.Dependants
	blocker := names[0]
	for i := range r.Hosts {
		if h := &r.Hosts[i]; (h.Restarting || h.kubeletDown()) && slices.Contains(names, h.Name) {
			blocker = h.Name
			break
		}
	}
	return wait(DependantsNotMoved, hostObject(blocker), fmt.Sprintf("still joined through %s: %s", r.name(), words.Few(names, 5)), step.String())
}
