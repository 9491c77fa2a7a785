package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// overdueAfter is how long an absence may last before it is a finding. It never ends by itself.
const overdueAfter = time.Hour

// Resume plans ending a host's absence. It waits until the host is proven back, has it
// uncordoned if offramp cordoned it, and is then Done. A host that was never suspended needs the same proof.
//
// Nothing shows that a host is about to go down. After a reboot has been asked for, set [Request.Rebooted].
func Resume(state State, req Request, policy Policy) (Plan, error) {
	r, err := resolveAbsence(&state, req, policy)
	if err != nil {
		return Plan{}, err
	}
	p := r.absencePlan()
	// A host is judged as others will judge it, once its absence is over.
	without := state
	without.Record = r.record.without(r.index)
	back, err := newView(&without, policy, "")
	if err != nil {
		return Plan{}, err
	}
	if r.index >= 0 {
		p.Record = r.record.with(r.index, r.op)
	}
	if r.op.notes.Held && !req.Rebooted && !r.Rebooted(req.Host) && len(r.restoreSteps()) > 0 {
		p.Verdict, p.Reason, p.Message, p.Steps = Proceed, Safe, r.name()+" has not rebooted", r.restoreSteps()
		return r.conclude(p, nil), nil
	}
	p.After = back.roster.quorum()
	target := back.target(Absence, req)
	if target.seat == nil { // Only the record may still tie the member to its host.
		target.seat = back.seatByID(r.op.Member)
	}
	if o := r.checkBack(target); o != nil {
		return r.conclude(p, o), nil
	}
	if p.Reason, p.Message = Resumed, r.name()+" is back"; r.vanished() {
		p.Reason, p.Message = NothingToDo, r.name()+" is no longer a server, so its absence is over"
	}
	if h := r.host; h != nil && h.Node != nil && h.Node.Cordoned && !r.vanished() && r.op.irrevocable() && !r.op.notes.Released {
		p.Verdict, p.Steps = Proceed, []Step{{Kind: Uncordon, Host: h.Name}}
	} else {
		p.Verdict, p.Record = Done, r.record.without(r.index)
	}
	return r.conclude(p, nil), nil
}

// checkBack is given the target as it would be with no absence.
func (r *removal) checkBack(back *removal) *obstacle {
	if r.Unobserved != "" {
		return wait(APIUnavailable, Object{}, "the cluster was not looked at: "+string(r.Unobserved), "try again")
	}
	if o := r.checkTargetEvidence(); o != nil {
		if o.Reason == QuorumLost || o.Reason == QuorumUnproven {
			o.verdict = Wait // The host that we wait for may be all that is missing.
		}
		return o
	}
	if r.vanished() {
		return nil
	}
	o := cmp.Or(r.checkRebooted(), back.checkIdentity(), back.checkWorks())
	if o != nil {
		o.retryWithin = retrySoon
	}
	return o
}

// vanished reports whether the host has been removed, or rebuilt as a worker, while it was away.
func (r *removal) vanished() bool {
	return r.seat == nil && (r.host == nil || r.op.irrevocable() && !r.host.server())
}

// checkRebooted keeps the slot for a host that is yet to go down. One with no absence has no slot.
func (r *removal) checkRebooted() *obstacle {
	switch {
	case !r.req.Rebooted || !r.op.irrevocable() || r.Rebooted(r.req.Host):
		return nil
	case r.op.notes.BootID == "":
		return blocked(NotBack, r.object(), r.name()+" gave no boot ID before it was suspended, so nothing can show a reboot", "make sure that it has rebooted, and resume it without that check")
	}
	return wait(NotBack, r.object(), r.name()+" has not shown a new boot ID yet", "wait for it to reboot; if no reboot is coming, resume it without that check")
}

// checkWorks asks for proof of all that the host is meant to run. A member serves a
// linearizable read only once it has applied every entry that was committed, so that also shows it caught up.
func (r *removal) checkWorks() *obstacle {
	notBack := func(why string) *obstacle {
		return wait(NotBack, r.object(), why, "wait for it to come back; if it does not, repair it or remove it")
	}
	switch h, s := r.host, r.seat; {
	case s == nil && h != nil && h.Etcd:
		return blocked(MemberMissing, r.object(), r.name()+" has no etcd member any more", "join it again, or finish its removal")
	case s != nil && !s.works:
		return notBack(s.troubled())
	case s != nil && s.Role != Voter:
		return notBack(fmt.Sprintf("%s does not vote", s))
	case h != nil && h.Node != nil && !h.kubeletUp():
		return notBack("the Node of " + r.name() + " is not Ready")
	case h != nil && h.APIServer && !r.apiWorks(h):
		return notBack("the API server on " + r.name() + " is not shown to work")
	}
	return nil
}

// absenceFinding says that a host is suspended, and whether that has gone on for too long.
func (v *view) absenceFinding(op Operation) Finding {
	f := Finding{Suspended, op.object(), op.Host + " is suspended, and counts as down", "resume it once it is back"}
	if lasted := v.Now.Sub(op.Claimed); lasted >= overdueAfter {
		f.Reason, f.Message = AbsenceOverdue, fmt.Sprintf("%s has been suspended for %s, and holds back other work", op.Host, lasted.Round(time.Minute))
		f.Remedy = "resume it or, if it will not come back, remove it"
	}
	return f
}

// NextToReboot picks among the named hosts: one that is suspended already, else one that is
// unwell, and the leader last, so that leadership moves only once. It returns "" for none.
func NextToReboot(state State, names []string) (string, error) {
	var next string
	var least []int
	for _, name := range names {
		r, err := resolveAbsence(&state, Request{Host: name}, Policy{})
		if err != nil {
			return "", err
		}
		if key := ranks(!r.op.irrevocable(), r.checkWorks() == nil, r.targetLeads()); next == "" || slices.Compare(key, least) < 0 {
			next, least = name, key
		}
	}
	return next, nil
}
