package plan

import (
	"fmt"
	"slices"
)

// Abort plans calling a removal off. Unlike those of other plans, its steps may all be
// carried out without observing again: it is Done once each has an [Attempt]. Its Record
// is stored after them. Its Findings say what cannot be undone.
func Abort(state State, req Request, policy Policy) (Plan, error) {
	r, err := resolve(&state, req, policy)
	if err != nil {
		return Plan{}, err
	}
	p := r.newPlan()
	p.Host, p.Member = r.op.Host, r.op.Member
	if o := firstObstacle(r.view, hostRules); o != nil {
		return r.conclude(p, o), nil
	}
	p.Verdict, p.Reason, p.Message = Done, Aborted, "the removal of "+r.name()+" is called off"
	if r.index < 0 {
		p.Message = "no removal of " + r.name() + " is recorded"
	}
	p.Steps = slices.DeleteFunc(r.undoSteps(), func(step Step) bool {
		return slices.ContainsFunc(r.Attempts, func(a Attempt) bool { return a.Step == step })
	})
	if len(p.Steps) > 0 {
		p.Verdict = Proceed
	}
	p.Findings, p.Record = append(p.Findings, r.cannotUndo()...), r.record.without(r.index)
	if r.mayStillCommit() {
		p.Record = r.record.with(r.index, r.calledOff())
	}
	// An absence ends only when its host is proven back, unless it is of a cluster that is no more.
	if op := r.absence(); op != nil && op.ClusterID != 0 && r.ofOtherCluster(op) {
		p.Record = p.Record.without(p.Record.index(Absence, op.Host, 0))
	} else if op != nil {
		p.Findings = append(p.Findings, r.absenceFinding(*op))
	}
	return r.conclude(p, nil), nil
}

// absence returns the target's, if it is suspended.
func (r *removal) absence() *Operation {
	if !r.record.Suspended(r.op.Host) {
		return nil
	}
	return &r.record.Operations[r.record.index(Absence, r.op.Host, 0)]
}

func (v *view) ofOtherCluster(op *Operation) bool {
	return v.Etcd.ClusterID != 0 && v.Etcd.ClusterID != op.ClusterID
}

// listTrusted reports whether a member that is not listed is known to be gone.
func (r *removal) listTrusted() bool { return r.Etcd.Linearizable || !r.ownsMembers }

func (r *removal) seenGone() bool {
	disputed := r.host != nil && r.disputeOver(r.host) != nil
	return r.listTrusted() && r.lostMember() && !disputed
}

func (r *removal) undoSteps() (steps []Step) {
	if r.placeholder != 0 && r.op.notes.Placeholder && r.placeholderUser(r.index) == nil && r.Etcd.Linearizable {
		steps = append(steps, r.unguard(nil))
	}
	h := r.host
	if h == nil || h.Node == nil {
		return steps
	}
	if r.unnamed(h) {
		steps = append(steps, Step{Kind: KeepName, Host: h.Name})
	}
	if h.annotated() || h.Node.RequestedFor != 0 {
		steps = append(steps, Step{Kind: WithdrawRequest, Host: h.Name})
	}
	steps = append(steps, r.restoreSteps()...)
	// Pods sent to a Node that is cut off from its API server would never start.
	if h.Node.Cordoned && !r.seenGone() && r.absence() == nil {
		steps = append(steps, Step{Kind: Uncordon, Host: h.Name})
	}
	return steps
}

// mayStillCommit reports whether a removal that was sent could yet take effect. A call
// cannot be taken back, so the record must go on warning other processes of it.
func (r *removal) mayStillCommit() bool {
	stillListed := r.seat != nil && r.seat.ID == r.op.Member
	return r.op.claimed() && !r.ofOtherCluster(&r.op) && (stillListed || !r.listTrusted())
}

// calledOff is what remains of the operation while it may still commit.
func (r *removal) calledOff() Operation {
	op := r.op
	op.Phase, op.wait, op.notes = CalledOff, clock{}, notes{Placeholder: op.notes.Placeholder} // So that a sweep clears one that is added late.
	if r.Now.Sub(op.Claimed) < doubtTime {
		op.notes.Annotated = r.op.notes.Annotated // It may still be on its way to the Node.
	}
	return op
}

func (r *removal) cannotUndo() (found []Finding) {
	cannot := func(so bool, message, remedy string) {
		if so {
			found = append(found, Finding{CannotUndo, r.object(), message, remedy})
		}
	}
	if h := r.host; h != nil {
		cannot(h.annotated() && r.Traits.RequestStopsEtcd && !r.seenGone(),
			"the removal annotation has probably stopped etcd and the API server on "+h.Name, "restart the server there")
		cannot(h.deleting(), "the Node of "+h.Name+" is being deleted", "let the host register again")
	}
	cannot(r.op.notes.Placeholder && !r.Etcd.Linearizable, "a placeholder learner may still be keeping hosts from joining",
		"apply the sweep once etcd can be reached, or wait five minutes for the distro to evict it")
	cannot(r.op.notes.Drained, "evicted pods do not move back to "+r.name(), "")
	cannot(r.op.notes.TrafficShifted, r.name()+" was taken out of its load balancer", "put it back")
	cannot(r.seenGone(), r.name()+" is no longer an etcd member; its Node, if cordoned, stays so",
		"reset the host and join it again, or finish the removal")
	cannot(r.mayStillCommit(), fmt.Sprintf("a removal of %s may have been sent, and may still commit", r.name()),
		"look at the member list in a minute; until then other removals allow for it")
	return found
}
