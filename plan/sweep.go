package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Sweep plans clearing what earlier removals left behind: members that no host claims
// and that are dead, and the distro's finalizers on Nodes that have no member.
//
// Grace periods run from when the plan's Record was first stored, so a caller that
// never stores it only ever reports. The Findings are those of [Audit].
func Sweep(state State, policy Policy) (Plan, error) {
	v, err := newView(&state, policy, "")
	if err != nil {
		return Plan{}, err
	}
	p, err := v.sweep()
	if p.Verdict == Done {
		v.record = p.Record // What the sweep has just forgotten is no finding.
	}
	p.Findings = append(p.Findings, v.findings()...)
	return p, err
}

func (v *view) sweep() (Plan, error) {
	p := v.newPlan()
	check := v.checkEvidence
	if v.ExternalDatastore {
		check = v.checkHosts
	}
	if o := check(); o != nil {
		return v.hold(p, o), nil
	}
	if o := v.checkMostlyMatched(); o != nil {
		p.Record.Suspects = nil
		return v.hold(p, o), nil
	}
	p.Record = v.tidiedRecord()

	var pending *obstacle
	if p.Steps, pending = v.tidySteps(); len(p.Steps) > 0 {
		p.Verdict, p.Reason, p.Message = Proceed, Safe, "an earlier removal left something behind"
		return p, nil
	}
	var held *Plan
	for _, suspect := range p.Record.Suspects {
		next, err := v.sweepMember(p, suspect)
		if err != nil || next.Verdict == Proceed {
			return next, err
		}
		if held == nil {
			held = &next
		}
	}
	switch {
	case pending != nil:
		return v.hold(p, pending), nil
	case held != nil:
		return *held, nil
	}
	p.Verdict, p.Reason, p.Message = Done, NothingToDo, "nothing is left for the sweep to clear"
	return p, nil
}

// checkMostlyMatched stops the sweep when the likelier fault is in our matching.
func (v *view) checkMostlyMatched() *obstacle {
	unmatched := 0
	for s := range v.all() {
		if s.host == nil {
			unmatched++
		}
	}
	if v.ExternalDatastore || 2*unmatched <= len(v.seats) {
		return nil
	}
	return blocked(MostMembersUnmatched, Object{}, "check that these Nodes and this etcd are one cluster; remove true leftovers by ID",
		fmt.Sprintf("%d of %s match no host", unmatched, count(len(v.seats), "member")))
}

// leftover reports whether no host claims the member and nothing shows it to be alive.
// Where its peers cannot be asked that is weak evidence, which the grace period makes up for.
func (v *view) leftover(s *seat) bool {
	return v.HostsKnown && !v.ExternalDatastore && s.unclaimed() && v.silent(s)
}

func describeLeftover(s *seat) Finding {
	f := Finding{
		Reason: OrphanMember, Object: s.object(), Message: fmt.Sprintf("no host claims %s, and it %s", s, s.trouble()),
		Remedy: "confirm that its host is off for good, then remove it by ID or apply the sweep",
	}
	if s.Role == Learner {
		f.Reason, f.Message = StaleLearner, f.Message+"; as a learner it blocks every join"
		f.Remedy = "if no host is joining, remove it by ID or apply the sweep"
	}
	return f
}

// memberless reports whether it is certain that the host runs no member.
func (v *view) memberless(h *Host) bool {
	return v.seatOf(h) == nil && v.disputeOver(h) == nil && v.mightRun(h) == nil
}

// tidiedRecord starts and stops grace periods, and forgets removals that nobody will finish.
func (v *view) tidiedRecord() Record {
	var record Record
	for s := range v.all() {
		if v.leftover(s) {
			record.Suspects = append(record.Suspects, v.suspect(s))
		}
	}
	for _, e := range v.record.Removals {
		if !v.abandoned(&e) {
			record.Removals = append(record.Removals, e)
		}
	}
	return record
}

// longestGap is how long a suspect may go unwatched. The floor leaves time for a probe.
func (p Policy) longestGap() time.Duration { return max(p.Grace/4, 10*time.Second) }

// suspect continues a leftover's grace period, or starts it again if the member may have
// worked since it was last seen.
func (v *view) suspect(s *seat) Suspect {
	now := Suspect{Member: s.ID, Since: v.Now, Seen: v.Now, Silence: s.Silence}
	i := slices.IndexFunc(v.record.Suspects, func(old Suspect) bool { return old.Member == s.ID })
	if i < 0 {
		return now
	}
	old := v.record.Suspects[i]
	gap := v.Now.Sub(latest(old.Since, old.Seen))
	switch {
	case s.unstarted():
		return old // Had it run at all, it would have a name.
	case s.Silence != "" && s.Silence == old.Silence:
		// The leader has not heard from it since, however long ago that was.
	case s.Silence != "" && old.Silence != "", gap > v.policy.longestGap():
		return now
	}
	if gap < v.policy.longestGap()/4 && (s.Silence == "" || s.Silence == old.Silence) {
		return old // It is not worth a write.
	}
	now.Since, now.Silence = old.Since, cmp.Or(s.Silence, old.Silence)
	return now
}

// abandoned reports whether nothing is left of a removal's host, member or alarms.
func (v *view) abandoned(e *Removal) bool {
	if v.hostNamed(e.Host) != nil || v.find(e.concerns) != nil || slices.ContainsFunc(v.Etcd.Alarms, func(a Alarm) bool { return e.covers(a.Member) }) {
		return false
	}
	// Its caller may be about to look once more, and would not know the name without the entry.
	idle := v.Now.Sub(latest(e.Claimed, e.Waiting))
	return e.Host == "" && !e.MayReturn || idle >= v.policy.Grace || v.Inventoried && idle >= slotTime
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// tidySteps lists what can be cleared without a change of membership.
func (v *view) tidySteps() (steps []Step, pending *obstacle) {
	for _, a := range v.Etcd.Alarms {
		ours := slices.ContainsFunc(v.record.Removals, func(e Removal) bool { return e.claimed() && e.covers(a.Member) })
		if ours && v.seatByID(a.Member) == nil {
			steps = append(steps, Step{Kind: DisarmAlarm, Member: a.Member, Alarm: a.Kind, Via: (&removal{view: v}).via()})
		}
	}
	for i := range v.Hosts {
		h := &v.Hosts[i]
		if v.unnamed(h) || v.entryOf(h) != nil && v.aboutToBeUnnamed(h) {
			steps = append(steps, Step{Kind: KeepName, Host: h.Name})
		}
		switch {
		case !h.deleting() || len(h.Node.Finalizers) == 0 || !v.memberless(h):
		case v.Now.Sub(h.Node.Deleted) < finalizerPatience:
			pending = awaitFinalizers(h)
		default:
			steps = append(steps, Step{Kind: ReleaseFinalizers, Host: h.Name})
		}
	}
	return steps, pending
}

// sweepMember plans the removal of one suspect, under every rule that holds for any removal.
func (v *view) sweepMember(p Plan, suspect Suspect) (Plan, error) {
	state := *v.State
	state.Record = p.Record
	r, err := resolve(&state, Request{Member: suspect.Member, HostStopped: true}, v.policy)
	if err != nil {
		return Plan{}, err
	}
	s, why := r.seat, describeLeftover(r.seat)
	if h := v.mayBeJoining(suspect); h != nil {
		return v.hold(p, wait(JoinInProgress, hostObject(h.Name), "wait for that host to join, or delete it",
			fmt.Sprintf("%s has no member and no known address, so %s may be its own", h.Name, s))), nil
	}
	if left := v.policy.Grace - v.Now.Sub(suspect.Since); left > 0 {
		held := v.hold(r.outline(), wait(GracePeriod, s.object(), why.Remedy,
			fmt.Sprintf("%s; the sweep removes it once that has lasted %s, in %s", why.Message, v.policy.Grace, left.Round(time.Second))))
		held.RetryAfter = min(left, time.Minute, v.policy.longestGap()/2)
		return held, nil
	}
	next := r.plan()
	if next.Verdict == Proceed {
		next.Reason, next.Message = why.Reason, why.Message
	} else {
		next.Record = p.Record // Nobody asked for this removal, so its wait leaves no trace.
	}
	return next, nil
}

// mayBeJoining returns a host that could yet turn out to own the suspect. One with
// addresses would have matched it, and one created since cannot have added it.
func (v *view) mayBeJoining(suspect Suspect) *Host {
	for i := range v.Hosts {
		h := &v.Hosts[i]
		if h.Etcd && len(h.Addresses) == 0 && v.life(h) != Stopped && !h.Created.After(suspect.Since) && v.seatOf(h) == nil {
			return h
		}
	}
	return nil
}
