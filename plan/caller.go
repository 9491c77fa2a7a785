package plan

import (
	"fmt"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/words"
)

// The rules in this file keep a removal within what its caller has agreed to, and is able to see through.

// Confirmation is what a person agreed to when they were shown a plan.
type Confirmation struct {
	Host   string   `json:"host,omitempty"`
	Member MemberID `json:"member,omitempty"`
	// Voters is how many the plan said would remain.
	Voters int `json:"voters"`
}

// Confirmation returns what agreeing to this plan means, for [Request.Confirmed].
func (p Plan) Confirmation() *Confirmation {
	return &Confirmation{Host: p.Host, Member: p.Member, Voters: p.After.Voters}
}

// checkConfirmed stops a removal that has become more than was agreed to. A server that
// has returned by itself is part of the removal that was.
func (r *removal) checkConfirmed() *obstacle {
	var change string
	switch agreed := r.req.Confirmed; {
	case agreed == nil || r.returned():
		return nil
	case r.host != nil && !strings.EqualFold(r.host.Name, agreed.Host):
		change = "it would now take the host " + r.host.Name
	case r.seat != nil && r.seat.ID != agreed.Member:
		change = "it would now take " + r.seat.String()
	case r.votes() && r.promised().Voters < agreed.Voters:
		change = fmt.Sprintf("it would now leave %s, not %d", words.Count(r.promised().Voters, "voter"), agreed.Voters)
	default:
		return nil
	}
	return blocked(NeedsConfirmation, r.object(), "the removal is no longer the one that was confirmed: "+change,
		"look at the plan again, and confirm that")
}

// checkMachineOwner leaves a Machine's host to the Machine's controller, which would
// otherwise find it broken and repair or replace it while we take it apart.
func (r *removal) checkMachineOwner() *obstacle {
	h := r.host
	if !r.req.SpareMachines || h == nil || h.Machine == "" {
		return nil
	}
	return blocked(OwnedByMachine, Object{Kind: "Machine", Name: h.Machine},
		fmt.Sprintf("%s belongs to the Machine %s, whose controller removes it", h.Name, h.Machine), "delete the Machine instead")
}

// checkWatched refuses to leave a server running with nobody watching, if it would join again
// and quorum would then depend on it. One that has returned already is removed regardless.
func (r *removal) checkWatched() *obstacle {
	if !r.req.Unwatched || !r.Traits.Rejoins || r.returned() || !r.returnCostsQuorum() {
		return nil
	}
	return blocked(NeedsWatching, r.object(),
		r.name()+" would join again by itself, and stopping it after that would lose quorum",
		"keep offramp watching until the host is stopped, or say that it is already off")
}

// deferred reports whether the removal waits until its caller is ready, and what then stands in its way.
//
// The caller wants its own drain and hooks to finish while the host still has its member.
// That is worth waiting for only where we would have drained first ourselves. If the
// member and its kubelet are down, or the host may vanish or return, the member goes now.
func (r *removal) deferred(o *obstacle) (*obstacle, bool) {
	d := r.req.Deferral
	switch {
	case d == nil, d.Yields && r.returned(): // The owner has finished with the host by then.
		return nil, false
	case o != nil:
		return o, !r.mustWithdraw()
	}
	steps := r.sequence(true)
	drainLeads := len(steps) > 0 && steps[0].Kind == Drain && !steps[0].KubeletCutOff
	return &obstacle{verdict: Wait, Finding: d.Why}, drainLeads || r.handsOver()
}

// postpone concludes a deferred removal. It has not begun, so the record gets no trace of it.
func (r *removal) postpone(p Plan, o *obstacle) (Plan, *obstacle) {
	d := r.req.Deferral
	if o.voidsSteps() || d.Yields {
		p.Steps = nil
	}
	if d.Yields {
		p.Verdict, p.Reason, p.Message = Done, HandedOver, "the owning controller removes the member of "+r.name()
		return p, nil
	}
	// Other hooks have a deadline of their own, after which the removal goes on.
	if r.recordUntouched = true; o.Reason != OtherHooks {
		state := *r.State
		state.WaitingSince, r.State = d.Since, &state
	}
	return p, o
}

// unobserved concludes a plan for a cluster that the caller has not looked at.
func (v *view) unobserved(req Request) Plan {
	p, host := v.newPlan(), req.Host
	p.Host, p.Before, p.After = host, Quorum{}, Quorum{}
	switch v.Unobserved {
	case ClusterPaused:
		p.Verdict, p.Reason, p.Message, p.Remedy = Wait, Paused, "the Cluster or the Machine is paused", "unpause it"
	case NeverStarted:
		p.Verdict, p.Reason, p.HostMayStop = Done, NothingToDo, host != ""
		p.Message = "the control plane was never initialized, so no member needs removing"
	case BeingDeleted:
		p.Verdict, p.Reason, p.HostMayStop = Done, ClusterDeleted, host != ""
		p.Message = "the whole cluster is being deleted, so no member needs removing"
	case Waived:
		if d := req.Deferral; d != nil {
			return v.conclude(p, &obstacle{verdict: Wait, Finding: d.Why})
		}
		p.Verdict, p.Reason, p.HostMayStop = Done, ChecksWaived, host != ""
		p.Message = "nothing was checked, and no member was removed: " + v.Why.Message
	case Unserved:
		return v.conclude(p, &obstacle{verdict: Blocked, Finding: v.Why, retryAfter: time.Minute})
	default:
		o := wait(APIUnavailable, Object{}, v.HostsProblem, "check the API servers, and the credentials for them and for etcd")
		o.retryAfter = retryBlocked
		return v.conclude(p, o)
	}
	return p
}
