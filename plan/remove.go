package plan

import (
	"fmt"
	"slices"
)

// Remove plans the removal of one host or member.
//
// It returns an [*UnknownHostError] for a name that nothing bears, and an error that
// wraps [ErrInvalid] for malformed input.
func Remove(state State, req Request, policy Policy) (Plan, error) {
	if req.Teardown {
		state = State{Now: state.Now, Record: state.Record, Unobserved: BeingDeleted}
	}
	r, err := resolve(&state, req, policy)
	if err != nil {
		return Plan{}, err
	}
	if r.Unobserved != "" {
		p := r.unobserved(req)
		p.Member, p.HostMayStop = req.Member, p.HostMayStop || req.Teardown
		return p, nil
	}
	p := r.conclude(r.draft())
	if op := p.operation(); op.irrevocable() && state.Now.IsZero() {
		return Plan{}, errNoTime
	}
	return p, nil
}

// draft returns the plan, and what stands in its way.
func (r *removal) draft() (Plan, *obstacle) {
	p, o := r.outline(), r.check()
	if o == nil && r.targetsPlaceholder() {
		p.Verdict, p.Reason, p.Message = Proceed, Safe, "no recorded removal needs the placeholder"
		p.Steps = []Step{r.unguard(nil)}
		return p, nil
	}
	if why, deferred := r.deferred(o); deferred {
		return r.postpone(p, why)
	}
	if o == nil && len(p.Steps) == 0 && !r.handsOver() {
		return r.finish(p), nil
	}
	if o == nil && changesMembership(p.Steps) {
		o = firstObstacle(r, turnRules)
	}
	if o != nil {
		return r.refuse(p, o), o
	}

	op := r.advance(p.Steps)
	p.Record = r.record.with(r.index, op)
	if len(p.Steps) == 0 {
		p.Verdict, p.Reason, p.Message = Done, HandedOver, "the owning controller may now remove "+r.seat.String()
		return p, nil
	}
	if o := r.checkAcknowledgement(op); o != nil && p.Steps[0].Kind != KeepName {
		return p, o
	}
	if firstOnHost, o := slices.IndexFunc(p.Steps, Step.touchesHost), r.checkAddress(); o != nil && firstOnHost >= 0 {
		// The member can still go, since it is named by its ID.
		if p.Steps = p.Steps[:firstOnHost]; len(p.Steps) == 0 {
			return p, o
		}
		p.Findings = append(p.Findings, o.Finding)
	}
	p.HostMayStop = !slices.ContainsFunc(p.Steps, Step.needsHostRunning)
	if o := r.awaited(p.Steps[0], op); o != nil {
		return p, o
	}
	return r.proceed(p), nil
}

// changesMembership reports whether the next step needs a claim. With none left, the change is the
// owner's. One that stops an API server needs it too, or two removals could each count on the other's.
func changesMembership(steps []Step) bool {
	if len(steps) > 1 && steps[0].Kind == AddPlaceholder {
		steps = steps[1:] // One write then serves for it and for the removal that follows.
	}
	return len(steps) == 0 || steps[0].Kind == MoveLeader || steps[0].Leaves() || steps[0].Irreversible()
}

// outline fills in what is so whatever the verdict.
func (r *removal) outline() Plan {
	p := r.newPlan()
	p.Host, p.Member, p.Steps = r.op.Host, r.op.Member, r.steps()
	if r.seat != nil {
		p.Member, p.After = r.seat.ID, r.promised()
	}
	p.Addresses = r.ownAddresses()
	p.ReturnCostsQuorum = !r.hostStopped() && r.returnCostsQuorum()
	p.Findings = append(p.Findings, r.remarks()...)
	return p
}

func (r *removal) proceed(p Plan) Plan {
	p.Verdict, p.Reason = Proceed, Safe
	switch {
	case r.returned() && r.seat.ID == 0:
		p.Reason, p.Message = MemberReturned, r.name()+" joined again, and its new member must go too"
	case r.returned():
		p.Reason, p.Message = MemberReturned, fmt.Sprintf("%s joined again as member %s, which must go too", r.name(), r.seat.ID)
	case r.lostMember():
		p.Message = r.name() + " has no member any more; the rest can go ahead"
	default:
		p.Message = r.name() + " can be removed safely"
	}
	return p
}

// refuse takes from a plan the steps that are not safe, and adds those that always are.
func (r *removal) refuse(p Plan, o *obstacle) Plan {
	if o.voidsSteps() || r.seat != nil && !p.After.Holds() {
		p.Steps = nil
	}
	if o.lasts() {
		p.Steps = slices.Concat(r.restoreSteps(), p.Steps)
	}
	if r.mustWithdraw() {
		p.Steps = slices.Insert(p.Steps, 0, Step{Kind: WithdrawRequest, Host: r.host.Name, Member: r.seat.ID})
	}
	if o.verdict == Wait || r.index >= 0 {
		p.Record = r.record.with(r.index, r.op) // A new operation is only there to give the wait a deadline.
	}
	return p
}

// mustWithdraw reports whether a removal annotation of ours is on the Node, where the
// distro could act on it although the removal is refused. That includes one made for an
// earlier member and never acknowledged, which would take the member that has returned.
func (r *removal) mustWithdraw() bool {
	if r.seat == nil || r.host == nil || !r.host.annotated() || !r.Etcd.Linearizable {
		return false
	}
	return r.op.annotated() || r.op.covers(r.host.Node.RequestedFor)
}

func (r *removal) finish(p Plan) Plan {
	p.Verdict, p.Reason, p.Record = Done, Removed, r.record.without(r.index)
	if !r.superseded() { // A host that was suspended, and then removed, will not be resumed.
		p.Record = p.Record.without(p.Record.index(Absence, r.op.Host, 0))
	}
	p.Message, p.HostMayStop = r.name()+" has been removed", !r.mayMeanAnotherHost()
	if neverSeen := r.host == nil && !r.op.irrevocable(); neverSeen || r.superseded() {
		// The ID may be mistyped, or its host replaced, so this says nothing about any host.
		p.Message, p.HostMayStop = r.name()+" is not in the member list", false
	}
	if h := r.host; h != nil && h.deleting() && len(h.Node.OtherFinalizers) > 0 {
		p.Findings = append(p.Findings, foreignFinalizers(h))
	}
	return p
}

// mayMeanAnotherHost reports whether "the host may stop", said of a member that had no host,
// could be taken to mean one that was never checked, or never shown to be the member's.
func (r *removal) mayMeanAnotherHost() bool {
	if r.host != nil {
		return false
	}
	saidOff := r.req.HostStopped || r.op.Phase == HostOff
	return !r.ownsMembers && !saidOff || slices.ContainsFunc(r.Hosts, r.op.resembles)
}
