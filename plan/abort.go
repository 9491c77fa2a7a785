package plan

import "fmt"

// Abort plans calling a removal off. Unlike those of other plans, its steps may all
// be carried out without observing again, and its Record is stored after them. Its
// Findings say what cannot be undone.
func Abort(state State, req Request, policy Policy) (Plan, error) {
	r, err := resolve(&state, req, policy)
	if err != nil {
		return Plan{}, err
	}
	p := r.newPlan()
	p.Host, p.Member = r.entry.Host, r.entry.Member
	if o := r.checkHosts(); o != nil {
		return r.hold(p, o), nil
	}
	p.Verdict, p.Reason, p.Message = Done, Aborted, "the removal of "+r.name()+" is called off"
	if r.index < 0 {
		p.Message = "no removal of " + r.name() + " is recorded"
	}
	cannot := func(message, remedy string) {
		p.Findings = append(p.Findings, Finding{Reason: CannotUndo, Object: r.object(), Message: message, Remedy: remedy})
	}

	listed := r.Etcd.Linearizable || r.ExternalDatastore
	gone := listed && r.lostMember() && (r.host == nil || r.disputeOver(r.host) == nil)
	if h := r.host; h != nil && h.Node != nil {
		if r.unnamed(h) {
			p.Steps = append(p.Steps, Step{Kind: KeepName, Host: h.Name})
		}
		if h.requested() || h.Node.RequestedFor != 0 {
			p.Steps = append(p.Steps, Step{Kind: WithdrawRequest, Host: h.Name})
		}
		if h.requested() && r.Traits.RequestStopsEtcd && !gone {
			cannot("the request has probably stopped etcd and the API server on "+h.Name, "restart the server there")
		}
		// Pods sent to a Node that is cut off from its API server would never start.
		if h.Node.Cordoned && !gone {
			p.Steps = append(p.Steps, Step{Kind: Uncordon, Host: h.Name})
		}
		if h.deleting() {
			cannot("the Node of "+h.Name+" is being deleted", "let the host register again")
		}
	}
	if r.entry.Drained {
		cannot("evicted pods do not move back to "+r.name(), "")
	}
	if r.entry.TrafficShifted {
		cannot(r.name()+" was taken out of its load balancer", "put it back")
	}

	p.Record = r.record.without(r.index)
	foreign := r.entry.ClusterID != r.Etcd.ClusterID && r.Etcd.ClusterID != 0
	switch {
	case gone:
		cannot(r.name()+" is no longer an etcd member; its Node, if cordoned, stays so", "reset the host and join it again, or finish the removal")
	case r.entry.claimed() && !foreign && (!listed || r.seat != nil && r.seat.ID == r.entry.Member):
		e := r.entry
		doubt := Removal{
			ClusterID: e.ClusterID, Host: e.Host, NodeUID: e.NodeUID, Member: e.Member, MemberName: e.MemberName,
			PeerURLs: e.PeerURLs, Claimed: e.Claimed, MayReturn: e.MayReturn, Aborted: true,
		}
		if r.Now.Sub(e.Claimed) < doubtTime {
			doubt.Requested = e.Requested // It may still be on its way to the Node.
		}
		p.Record = r.record.with(r.index, doubt)
		cannot(fmt.Sprintf("a removal of %s was already sent and may still commit", r.name()),
			"look at the member list in a minute; until then other removals allow for it")
	}
	if len(p.Steps) > 0 {
		p.Verdict = Proceed
	}
	return p, nil
}
