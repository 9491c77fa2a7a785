package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// finalizerPatience is how long the distro's own handlers, which also clean up after
// a Node, have to release their finalizers before we do.
const finalizerPatience = 2 * time.Second

// Remove plans the removal of one host or member.
//
// It returns an [*UnknownHostError] for a name that nothing bears, and an error that
// wraps [ErrInvalid] for malformed input.
func Remove(state State, req Request, policy Policy) (Plan, error) {
	if req.Teardown {
		return Plan{
			Verdict: Done, Reason: ClusterDeleted, Message: "the whole cluster is being deleted, so no member needs removing",
			Host: req.Host, Member: req.Member, HostMayStop: true, Record: state.Record,
		}, req.Validate()
	}
	r, err := resolve(&state, req, policy)
	if err != nil {
		return Plan{}, err
	}
	return r.plan(), nil
}

func (r *removal) plan() Plan {
	p := r.outline()
	if o := r.check(); o != nil {
		return r.refuse(p, o)
	}
	if len(p.Steps) == 0 && !r.handsOver() {
		return r.finish(p)
	}
	if len(p.Steps) == 0 || changesMembership(p.Steps[0]) {
		if o := r.checkSlot(); o != nil {
			return r.refuse(p, o)
		}
	}
	entry := r.advance(p.Steps)
	p.Record = r.record.with(r.index, entry)
	if len(p.Steps) == 0 {
		p.Verdict, p.Reason, p.Message = Done, HandedOver, "the owning controller may now remove "+r.seat.String()
		return p
	}
	p.HostMayStop = !slices.ContainsFunc(p.Steps, func(s Step) bool {
		return s.Kind != StopHost && s.Kind != DeleteNode && s.Kind != ReleaseFinalizers
	})
	if o := r.awaited(p.Steps[0], entry); o != nil {
		p = r.hold(p, o)
		if o.Reason == AwaitingRemoval || o.Reason == NodeNotGone {
			// A controller usually acts within milliseconds, so start quick and slow down.
			p.RetryAfter = min(max(r.Now.Sub(p.removal().Waiting)/2, 50*time.Millisecond), p.RetryAfter)
		}
		return p
	}
	p.Verdict, p.Reason = Proceed, Safe
	switch {
	case r.returned():
		p.Reason, p.Message = MemberReturned, fmt.Sprintf("%s joined again as member %s, which must go too", r.name(), r.seat.ID)
	case r.lostMember():
		p.Message = r.name() + " has no member any more; the rest can go ahead"
	default:
		p.Message = r.name() + " can be removed safely"
	}
	return p
}

// outline fills in what holds whatever the verdict.
func (r *removal) outline() Plan {
	p := r.newPlan()
	p.Host, p.Member, p.Steps = r.entry.Host, r.entry.Member, r.steps()
	if r.seat != nil {
		p.Member, p.After = r.seat.ID, r.after(r.seat)
	}
	if r.mayReturn() && !r.hostStopped() {
		p.ReturnCostsQuorum = p.After.Holds() && !quorumOf(p.After.Voters+1+len(r.returners()), p.After.Healthy).Holds()
	}
	if r.seat != nil && len(r.seat.disputed) > 0 {
		p.Findings = append(p.Findings, Finding{
			Reason: AmbiguousMember, Object: memberObject(r.seat.ID), Message: r.describeDispute(r.seat),
			Remedy: "no host is drained or stopped for it, so see to that yourself",
		})
	}
	if r.host != nil && r.host.JoinTarget && !r.hostStopped() {
		p.Findings = append(p.Findings, Finding{
			Reason: JoinTargetLeaving, Object: r.object(),
			Message: r.name() + " founded the cluster or is its join address; restarted after its removal, it may form a second cluster",
			Remedy:  "stop it for good, and point new hosts at a survivor",
		})
	}
	return p
}

func (r *removal) check() *obstacle {
	return first(r.checkTargetEvidence, r.checkIdentity, r.checkMember, r.checkColocated, r.checkAPI)
}

// checkTargetEvidence is checkEvidence, less what cannot matter to this target.
func (r *removal) checkTargetEvidence() *obstacle {
	switch {
	case r.ExternalDatastore && r.req.Member == 0:
		return r.checkHosts()
	case r.seat == nil && r.entry.committed() && r.entry.ClusterID == r.Etcd.ClusterID:
		// A removed founder may restart as a cluster of its own. Stopping it is the cure.
		return first(r.checkEtcd, r.checkHosts)
	case r.Evidence == Saved && r.req.Member != 0:
		return r.checkMembers() // etcdctl's output alone answers for an ID.
	case r.Evidence == Saved && !r.HostsKnown:
		return first(r.checkMembers, r.checkMember, r.checkHosts) // No list of Nodes could undo a refusal.
	}
	return r.checkEvidence()
}

// refuse holds the plan, and withdraws our request if that could still be acted on.
func (r *removal) refuse(p Plan, o *obstacle) Plan {
	if o.voidsSteps() || r.seat != nil && !p.After.Holds() {
		p.Steps = nil
	}
	if r.seat != nil && r.ourRequestStands() && r.Etcd.Linearizable {
		p.Steps = slices.Insert(p.Steps, 0, Step{Kind: WithdrawRequest, Host: r.host.Name, Member: r.seat.ID})
	}
	if o.verdict == Wait && r.index < 0 {
		p.Record = r.record.with(-1, r.entry) // Only so that the wait has a deadline.
	}
	return r.hold(p, o)
}

// ourRequestStands also knows a request that was never acknowledged, and that now
// threatens the member with which the host has returned.
func (r *removal) ourRequestStands() bool {
	return r.host != nil && r.host.requested() && (!r.entry.Requested.IsZero() || r.entry.covers(r.host.Node.RequestedFor))
}

func (r *removal) finish(p Plan) Plan {
	p.Verdict, p.Reason, p.HostMayStop, p.Record = Done, Removed, true, r.record.without(r.index)
	p.Message = r.name() + " has been removed"
	if r.host == nil && !r.entry.committed() || r.superseded() {
		// The ID may be mistyped, or its host replaced, so this says nothing about any host.
		p.HostMayStop, p.Message = false, r.name()+" is not in the member list"
	}
	if r.host != nil && r.host.deleting() && len(r.host.Node.OtherFinalizers) > 0 {
		p.Findings = append(p.Findings, foreignFinalizers(r.host))
	}
	return p
}

func changesMembership(s Step) bool { return s.Kind == MoveLeader || s.Irreversible() }

// advance returns the entry as it must be stored before the next step.
func (r *removal) advance(steps []Step) Removal {
	e := r.entry
	e.ClusterID, e.MayReturn, e.Aborted = r.Etcd.ClusterID, r.mayReturn(), false
	if r.host != nil && r.host.Node != nil {
		e.NodeUID = r.host.Node.UID
	}
	if s := r.seat; s != nil {
		if r.returned() && e.Member != s.ID {
			if e.Member != 0 {
				e.Former = slices.Concat(e.Former, []MemberID{e.Member})
			}
			e.Gone, e.Claimed, e.Requested, e.Waiting = true, time.Time{}, time.Time{}, time.Time{}
		}
		e.Member, e.MemberName, e.PeerURLs = s.ID, s.Name, s.PeerURLs
	}

	var next Step
	if len(steps) > 0 {
		next = steps[0]
	}
	switch {
	case len(steps) == 0 || changesMembership(next):
		// A claim that is still fresh is not rewritten, which saves a round trip.
		if !e.claimed() || r.Now.Sub(e.Claimed) >= slotTime/2 {
			e.Claimed = r.Now
		}
		if next.Kind == RequestRemoval && e.Requested.IsZero() {
			e.Requested, e.Waiting = r.Now, r.Now
		}
	case next.Kind == DeleteNode && !e.Stopped:
		e.Gone, e.Stopped, e.Waiting = true, true, r.Now
	case r.seat == nil && (r.lostMember() || next.Kind == StopHost):
		if !e.Gone {
			e.Gone, e.Waiting = true, time.Time{}
		}
		e.Requested = time.Time{}
		e.Drained = e.Drained || r.req.SkipDrain && next.Kind == StopHost
	}
	return e
}

// awaited returns the wait for a step that somebody else must finish.
func (r *removal) awaited(next Step, entry Removal) *obstacle {
	switch next.Kind {
	case MoveDependants:
		return r.awaitDependants(next)
	case VerifyAbsent:
		return wait(AwaitingRemoval, r.object(), "wait for the distro's member controller",
			fmt.Sprintf("the removal of %s has been requested, and it is still a member", r.name()))
	case StopHost:
		return wait(HostNotStopped, r.object(), "stop everything on the host for good, then say that it is stopped",
			r.name()+" has no etcd member and may be stopped")
	case ReleaseFinalizers:
		// The Node's timestamp is from another clock, so ours bounds the wait too.
		if r.Now.Sub(r.host.Node.Deleted) < finalizerPatience && (entry.Waiting.IsZero() || r.Now.Sub(entry.Waiting) < finalizerPatience) {
			return awaitFinalizers(r.host)
		}
	}
	return nil
}

func awaitFinalizers(h *Host) *obstacle {
	return wait(NodeNotGone, hostObject(h.Name), "wait a moment", "the distro has not yet released its finalizers on "+h.Name)
}

// awaitDependants names the dependant that is most likely to be holding up the rest.
func (r *removal) awaitDependants(step Step) *obstacle {
	names := r.host.Dependants
	blocker := names[0]
	for i := range r.Hosts {
		if h := &r.Hosts[i]; (h.Restarting || h.kubeletDown()) && slices.Contains(names, h.Name) {
			blocker = h.Name
			break
		}
	}
	const shown = 5
	list := strings.Join(names[:min(len(names), shown)], ", ")
	if len(names) > shown {
		list += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	return wait(DependantsNotMoved, hostObject(blocker), step.String(), fmt.Sprintf("still joined through %s: %s", r.name(), list))
}
