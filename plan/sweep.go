package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/words"
)

// Sweep plans clearing what earlier removals left behind: members that match no host
// and are dead, and the distro's finalizers on Nodes that have no member.
//
// Grace periods run from when the plan's Record was first stored, so a caller that
// never stores it only ever reports. The Findings are those of [Audit].
func Sweep(state State, policy Policy) (Plan, error) {
	v, err := newView(&state, policy, "")
	if err != nil {
		return Plan{}, err
	}
	if v.Unobserved != "" {
		return v.unobserved(""), nil
	}
	p, o, err := v.sweep()
	if err == nil && state.Now.IsZero() && !p.Record.IsZero() {
		err = errNoTime
	}
	if err != nil {
		return Plan{}, err
	}
	if p.Verdict == Done {
		v.record = p.Record // What the sweep has just forgotten is no finding.
	}
	p.Findings = append(p.Findings, v.findings()...)
	// Nobody asked for a leftover's removal, so a wait before its claim leaves no trace.
	v.recordUntouched = o != nil
	return v.conclude(p, o), nil
}

func (v *view) sweep() (Plan, *obstacle, error) {
	p := v.newPlan()
	if o := v.checkOwnEvidence(); o != nil {
		return p, o, nil
	}
	if o := firstObstacle(v, sweepRules); o != nil {
		p.Record.suspects = nil
		return p, o, nil
	}
	p.Record = v.tidiedRecord()

	var o *obstacle
	if p.Steps, o = v.tidySteps(); len(p.Steps) > 0 {
		p.Verdict, p.Reason, p.Message = Proceed, Safe, "an earlier removal left something behind"
		return p, nil, nil
	}
	first := p
	for _, suspect := range p.Record.suspects {
		next, why, err := v.sweepMember(p, suspect)
		if err != nil || why == nil {
			return next, nil, err
		}
		if o == nil {
			first, o = next, why
		}
	}
	if o == nil {
		first.Verdict, first.Reason, first.Message = Done, NothingToDo, "nothing is left for the sweep to clear"
	}
	return first, o, nil
}

// checkOwnEvidence is checkEvidence for work that touches no member of somebody else's etcd.
func (v *view) checkOwnEvidence() *obstacle {
	if !v.ownsMembers {
		return firstObstacle(v, hostRules)
	}
	return v.checkEvidence()
}

// checkMostlyMatched stops the sweep when most members match no host. A cluster with quorum
// cannot consist mostly of leftovers, so the likelier fault is in our matching.
func (v *view) checkMostlyMatched() *obstacle {
	unmatched := 0
	for s := range v.all() {
		if s.host == nil || s.disowned {
			unmatched++
		}
	}
	if !v.ownsMembers || 2*unmatched <= len(v.seats) {
		return nil
	}
	return blocked(MostMembersUnmatched, Object{}, fmt.Sprintf("%d of %s match no host", unmatched, words.Count(len(v.seats), "member")),
		"check that these Nodes and this etcd are one cluster; remove true leftovers by ID")
}

// leftover reports whether the member matches no host, nothing shows it to be alive, and no
// operation expects it. Where its peers cannot be asked that is weak evidence, which the
// grace period makes up for.
func (v *view) leftover(s *seat) bool {
	expected := s.joining || s.restarting
	return v.HostsKnown && v.ownsMembers && (s.hostless() || s.disowned) && v.silent(s) && !expected
}

func describeLeftover(s *seat) Finding {
	f := Finding{OrphanMember, s.object(), fmt.Sprintf("no host matches %s, and it %s", s, s.trouble()),
		"confirm that its host is off for good, then remove it by ID or apply the sweep"}
	if s.disowned {
		f.Object, f.Message = memberObject(s.ID), fmt.Sprintf("%s %s, and its Node is down and has no Machine", s, s.trouble())
	}
	if s.Role == Learner {
		f.Reason, f.Message = StaleLearner, f.Message+"; as a learner it blocks every join"
		f.Remedy = "if no host is joining, remove it by ID or apply the sweep"
	}
	return f
}

// sweepMember plans the removal of one suspect, under every rule that applies to any removal.
func (v *view) sweepMember(p Plan, suspect suspect) (Plan, *obstacle, error) {
	state := *v.State
	state.Record = p.Record
	s := v.seatByID(suspect.Member)
	if s.disowned { // The sweep takes members, and does nothing to a host or its Node.
		state.Hosts = slices.DeleteFunc(slices.Clone(state.Hosts), func(h Host) bool { return h.Name == s.host.Name })
	}
	r, err := resolve(&state, Request{Member: suspect.Member, HostStopped: true}, v.policy)
	if err != nil {
		return Plan{}, nil, err
	}
	why := describeLeftover(s)
	if h := v.mayBeJoining(suspect); h != nil {
		return p, wait(JoinInProgress, hostObject(h.Name),
			fmt.Sprintf("%s has no member and no known address, so %s may be its own", h.Name, s), "wait for that host to join, or delete it"), nil
	}
	if left := v.policy.Grace - v.Now.Sub(suspect.Since); left > 0 {
		o := wait(GracePeriod, why.Object,
			fmt.Sprintf("%s; the sweep removes it once that has lasted %s, in %s", why.Message, v.policy.Grace, left.Round(time.Second)), why.Remedy)
		o.retryAfter = min(left, time.Minute, v.policy.longestGap()/2)
		return r.outline(), o, nil
	}
	next, o := r.draft()
	if o != nil {
		next.Record = p.Record
	} else {
		next.Reason, next.Message = why.Reason, why.Message
	}
	return next, o, nil
}

// mayBeJoining returns a host that could yet turn out to own the suspect. One with
// addresses would have matched it, and one created since cannot have added it.
func (v *view) mayBeJoining(suspect suspect) *Host {
	for i := range v.Hosts {
		h := &v.Hosts[i]
		unplaced := h.Etcd && len(h.Addresses) == 0 && v.seatOf(h) == nil
		if unplaced && v.life(h) != Stopped && !h.Created.After(suspect.Since) {
			return h
		}
	}
	return nil
}

// tidySteps lists what can be cleared without a change of membership.
func (v *view) tidySteps() (steps []Step, pending *obstacle) {
	for _, a := range v.Etcd.Alarms {
		ours := slices.ContainsFunc(v.record.Operations, func(op Operation) bool {
			return op.Kind == Removal && op.claimed() && op.covers(a.Member)
		})
		if ours && v.seatByID(a.Member) == nil {
			steps = append(steps, Step{Kind: DisarmAlarm, Member: a.Member, Alarm: a.Kind, Via: v.healthySurvivor(nil)})
		}
	}
	for i := range v.Hosts {
		h := &v.Hosts[i]
		if ours := v.removalOf(h) != nil; v.unnamed(h) || ours && v.aboutToBeUnnamed(h) {
			steps = append(steps, Step{Kind: KeepName, Host: h.Name})
		}
		// The finalizers are what would remove its member, so they stay for as long as it may have one.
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

// memberless reports whether it is certain that the host runs no member.
func (v *view) memberless(h *Host) bool {
	return v.seatOf(h) == nil && v.disputeOver(h) == nil && v.mightRun(h) == nil
}

// tidiedRecord starts and stops grace periods, and forgets removals that nobody will finish.
func (v *view) tidiedRecord() Record {
	var record Record
	for s := range v.all() {
		if v.leftover(s) {
			record.suspects = append(record.suspects, v.suspect(s))
		}
	}
	for _, op := range v.record.Operations {
		if op.Kind != Removal || !v.abandoned(&op) {
			record.Operations = append(record.Operations, op)
		}
	}
	return record
}

// longestGap is how long a suspect may go unwatched. The floor leaves time for a probe.
func (p Policy) longestGap() time.Duration { return max(p.Grace/4, 10*time.Second) }

// suspect continues a leftover's grace period, or starts it again if the member may have
// worked since it was last seen. Two short stalls, far apart, must not add up to a death.
func (v *view) suspect(s *seat) suspect {
	now := suspect{Member: s.ID, Since: v.Now, Seen: v.Now, Silence: s.Silence}
	i := slices.IndexFunc(v.record.suspects, func(old suspect) bool { return old.Member == s.ID })
	if i < 0 {
		return now
	}
	old := v.record.suspects[i]
	unwatched := v.Now.Sub(latest(old.Since, old.Seen))
	leaderTells := s.Silence != "" && old.Silence != ""
	switch {
	case s.unstarted():
		return old // Had it run at all, it would have a name.
	case leaderTells && s.Silence != old.Silence:
		return now // The leader has heard from it, or is another leader.
	case !leaderTells && unwatched > v.policy.longestGap():
		return now
	}
	if now.Since, now.Silence = old.Since, cmp.Or(s.Silence, old.Silence); now.Silence == old.Silence && unwatched < v.policy.longestGap()/4 {
		return old // It is not worth a write.
	}
	return now
}

// abandoned reports whether nothing is left of a removal's host, member or alarms.
func (v *view) abandoned(op *Operation) bool {
	alarmed := slices.ContainsFunc(v.Etcd.Alarms, func(a Alarm) bool { return op.covers(a.Member) })
	if v.hostNamed(op.Host) != nil || v.some(op.concerns) || alarmed {
		return false
	}
	if op.Host == "" && !op.MayReturn {
		return true
	}
	// Its caller may be about to look once more, and would not know the name without the record.
	idle := v.Now.Sub(latest(op.Claimed, op.wait.Since))
	return idle >= v.policy.Grace || v.Inventoried && idle >= slotTime
}
