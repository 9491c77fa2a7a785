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
		if err := req.Validate(); err != nil {
			return Plan{}, err
		}
		return Plan{
			Verdict: Done, Reason: ClusterDeleted, Message: "the whole cluster is being deleted, so no member needs removing",
			Host: req.Host, Member: req.Member, HostMayStop: true, Record: state.Record,
		}, nil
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
	if o := r.checkTurn(p.Steps); o != nil {
		return r.refuse(p, o)
	}
	entry := r.advance(p.Steps)
	p.Record = r.record.with(r.index, entry)
	if len(p.Steps) == 0 {
		p.Verdict, p.Reason, p.Message = Done, HandedOver, "the owning controller may now remove "+r.seat.String()
		return p
	}
	if o := r.checkAcknowledgement(entry); o != nil && p.Steps[0].Kind != KeepName {
		p = r.hold(p, o)
		p.RetryAfter = min(entry.DoubtedUntil.Sub(r.Now), retryBlocked) // Only a change to the Node can end it sooner.
		return p
	}
	untouched := slices.IndexFunc(p.Steps, Step.touchesHost)
	if o := r.checkAddress(); o != nil && untouched >= 0 {
		// The member can still go, since it is named by its ID.
		if p.Steps = p.Steps[:untouched]; untouched == 0 {
			return r.hold(p, o)
		}
		p.Findings = append(p.Findings, o.Finding)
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
		if r.Evidence == NodesOnly {
			p.Message = r.name() + " joined again, and its new member must go too"
		}
	case r.lostMember():
		p.Message = r.name() + " has no member any more; the rest can go ahead"
	default:
		p.Message = r.name() + " can be removed safely"
	}
	return p
}

// checkTurn holds a change of membership that is safe, and must not be made just now.
// With no steps left, the change is the owner's.
func (r *removal) checkTurn(steps []Step) *obstacle {
	switch {
	case len(steps) == 0 || steps[0].Irreversible():
		return r.checkSlot()
	case steps[0].Kind == MoveLeader:
		return first(r.checkSlot, r.checkMovePause)
	}
	return nil
}

// outline fills in what holds whatever the verdict.
func (r *removal) outline() Plan {
	p := r.newPlan()
	p.Host, p.Member, p.Steps = r.entry.Host, r.entry.Member, r.steps()
	if r.seat != nil {
		p.Member, p.After = r.seat.ID, r.promised()
	}
	p.Addresses = r.ownAddresses()
	p.ReturnCostsQuorum = !r.hostStopped() && r.returnCostsQuorum()
	p.Findings = append(p.Findings, r.notes()...)
	return p
}

// notes are what a person should know of this removal, whatever the verdict.
func (r *removal) notes() []Finding {
	found := r.aheadFindings()
	if r.seat != nil && len(r.seat.disputed) > 0 {
		found = append(found, Finding{
			Reason: AmbiguousMember, Object: memberObject(r.seat.ID), Message: r.describeDispute(r.seat),
			Remedy: "no host is drained or stopped for it, so see to that yourself",
		})
	}
	if s := r.seat; s != nil && s.Role == Voter && s.Health != Unknown && !r.alive(s) && !r.targetDown() && r.Etcd.Linearizable {
		found = append(found, Finding{
			Reason: HealthUnknown, Object: r.object(), Remedy: "if its host is off for good, say so",
			Message: fmt.Sprintf("%s %s, but nothing else shows it to be dead, so the rules for a live member apply", s, s.trouble()),
		})
	}
	if h := r.host; h != nil && h.JoinTarget && !r.hostStopped() {
		f := Finding{Reason: JoinTargetLeaving, Object: r.object(), Message: "other hosts joined through " + r.name(), Remedy: "point new hosts at a survivor"}
		if h.Founder {
			f.Message = r.name() + " founded the cluster; restarted after its removal, it may form a second one"
			f.Remedy = "stop it for good, and " + f.Remedy
		}
		found = append(found, f)
	}
	for _, what := range r.unchecked() {
		found = append(found, Finding{Reason: NotChecked, Message: what})
	}
	return found
}

func (r *removal) check() *obstacle {
	return first(r.checkTargetEvidence, r.checkIdentity, r.checkStopped, r.checkMember, r.checkDatastore, r.checkAPI, r.checkConfirmed)
}

// checkTargetEvidence is checkEvidence, less what cannot matter to this target.
func (r *removal) checkTargetEvidence() *obstacle {
	switch {
	case r.ExternalDatastore && r.req.Member == 0 && (r.host == nil || !r.host.Etcd) && r.entry.Member == 0:
		return first(r.checkHosts, r.checkAddressesAgree) // Another cluster's list would hide a member on the target.
	case r.seat == nil && r.entry.committed() && r.entry.ClusterID == r.Etcd.ClusterID:
		// A removed founder may restart as a cluster of its own. Stopping it is the cure.
		return first(r.checkEtcd, r.checkHosts, r.checkNoneLeftOut)
	case r.Evidence == Saved && r.req.Member != 0:
		return first(r.checkMembers, r.checkSameCluster) // etcdctl's output alone answers for an ID.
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
	if o.verdict == Wait || r.index >= 0 {
		p.Record = r.record.with(r.index, r.entry) // A new entry is only there to give the wait a deadline.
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
	if r.host == nil && (r.ExternalDatastore && !r.req.HostStopped && !r.entry.Stopped || slices.ContainsFunc(r.Hosts, r.entry.resembles)) {
		p.HostMayStop = false // It would be taken to mean a host that was never checked, or shown to be the member's.
	}
	if r.host != nil && r.host.deleting() && len(r.host.Node.OtherFinalizers) > 0 {
		p.Findings = append(p.Findings, foreignFinalizers(r.host))
	}
	return p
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
