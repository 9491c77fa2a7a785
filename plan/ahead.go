package plan

// The functions here serve a controller that decides by itself when to delete a host.

// MayRemove answers whether the removal could begin now. If so the verdict is Proceed, even
// where the host has no member, or others must first move elsewhere. Its steps are a forecast.
func MayRemove(state State, req Request, policy Policy) (Plan, error) {
	r, err := resolve(&state, req, policy)
	if err != nil {
		return Plan{}, err
	}
	if r.Unobserved != "" {
		p := r.unobserved(req)
		if p.HostMayStop {
			p.Verdict = Proceed
		}
		return p, nil
	}
	r.recordUntouched = true
	p, o := r.outline(), r.check()
	p.Victims = []Request{req}
	if o == nil {
		p = r.proceed(p)
	} else if o.voidsSteps() {
		p.Steps = nil
	}
	return r.conclude(p, o), nil
}

// StepDown plans moving etcd's leadership off the target, and nothing else. It is Done once
// another member leads. Nothing keeps leadership from coming back, so a removal checks again.
func StepDown(state State, req Request, policy Policy) (Plan, error) {
	r, err := resolve(&state, req, policy)
	if err != nil {
		return Plan{}, err
	}
	if r.Unobserved != "" {
		return r.unobserved(Request{}), nil
	}
	p := r.newPlan()
	p.Host, p.Member = r.op.Host, r.op.Member
	o := r.checkTargetEvidence()
	if o == nil {
		o = firstObstacle(r, stepDownRules)
	}
	if o == nil && !r.targetLeads() {
		p.Verdict, p.Reason, p.Message = Done, NotLeader, r.name()+" does not lead etcd"
		if !r.op.begun() {
			p.Record = r.record.without(r.index) // It only timed a wait, or spaced out failed moves.
		}
		return r.conclude(p, nil), nil
	}
	if o == nil {
		p.Verdict, p.Reason, p.Message = Proceed, Safe, "leadership can be moved off "+r.name()
		p.Steps = []Step{{Kind: MoveLeader, Member: r.seat.ID, To: r.heir().ID}}
	}
	if o == nil || o.verdict == Wait || r.index >= 0 {
		p.Record = r.record.with(r.index, r.op)
	}
	return r.conclude(p, o), nil
}

func (r *removal) targetLeads() bool { return r.seat != nil && r.leads(r.seat) }

// checkSeesEtcd refuses Nodes-only evidence, which does not show who leads.
func (r *removal) checkSeesEtcd() *obstacle {
	return blocked(NeedsEtcdAccess, r.object(), "leadership cannot be seen or moved without access to etcd", "give offramp access to etcd")
}

// checkHeir keeps leadership where it is unless some other voter is healthy and stays.
func (r *removal) checkHeir() *obstacle {
	if o := r.checkLastVoter(); o != nil || r.heir() != nil {
		return o
	}
	return wait(LeaderNotMoved, r.object(), "no other voter is proven healthy and stays, so none can take over from "+r.name(),
		"repair another member, or finish its removal")
}
