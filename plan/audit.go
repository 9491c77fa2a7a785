package plan

import (
	"fmt"
	"slices"
	"strings"
)

// Audit reports on a cluster as it stands: whether quorum is proven, which host runs
// which member, and everything that is left over or inconsistent.
func Audit(state State, policy Policy) (Report, error) {
	v, err := newView(&state, policy, "")
	if err != nil {
		return Report{}, err
	}
	p := v.newPlan()
	report := Report{
		Verdict: Proceed, Reason: QuorumHolds, Quorum: p.Before, Matches: v.matches(),
		Findings: append(append([]Finding{}, p.Findings...), v.findings()...),
	}
	var o *obstacle
	switch {
	case v.ExternalDatastore && len(v.seats) == 0:
		o, report.Message = v.checkHosts(), "the datastore is external, so the hosts run no members"
	case v.Evidence == NodesOnly:
		o = v.checkHosts()
	default:
		o = first(v.checkMembers, v.checkSameCluster)
	}
	if o == nil && len(v.seats) > 0 {
		o = v.checkStanding()
		report.Message = "quorum holds, with no failure to spare"
		if spare := p.Before.Spare(); spare > 0 {
			report.Message = fmt.Sprintf("quorum holds, with %s to spare", count(spare, "failure"))
		}
	}
	if o != nil {
		report.Verdict, report.Reason, report.Message, report.Remedy = o.verdict, o.Reason, o.Message, o.Remedy
	}
	return report, nil
}

// checkStanding reports a cluster that has quorum and yet cannot be relied on.
func (v *view) checkStanding() *obstacle {
	if len(v.Etcd.Alarms) > 0 {
		return &obstacle{Blocked, v.alarmFinding(v.Etcd.Alarms[0])}
	}
	if v.quorum(nil).Holds() {
		return nil
	}
	s := v.find(func(s *seat) bool { return s.Role == Voter && !s.counts })
	if s == nil {
		return v.missing("a voter")
	}
	return wait(QuorumUnproven, s.object(), "stop nothing until that member is safe", fmt.Sprintf("quorum rests on %s, which %s", s, s.trouble()))
}

func (v *view) findings() []Finding {
	var found []Finding
	add := func(o *obstacle) {
		if o != nil {
			found = append(found, o.Finding)
		}
	}
	add(v.checkOneCluster())
	if v.Evidence != Saved {
		add(v.checkHosts())
	}
	for _, a := range v.Etcd.Alarms {
		found = append(found, v.alarmFinding(a))
	}
	for s := range v.all() {
		found = append(found, v.memberFindings(s)...)
	}
	for i := range v.Hosts {
		found = append(found, v.hostFindings(&v.Hosts[i])...)
	}
	for _, e := range v.record.Removals {
		if !e.Aborted {
			add(wait(OtherRemoval, e.object(), "finish it or abort it", "the removal of "+e.object().Name+" is under way"))
		}
	}
	return found
}

func (v *view) memberFindings(s *seat) []Finding {
	var found []Finding
	add := func(reason Reason, message, remedy string) {
		found = append(found, Finding{Reason: reason, Object: memberObject(s.ID), Message: message, Remedy: remedy})
		if s.ID == 0 {
			found[len(found)-1].Object = s.object()
		}
	}
	if twin := v.find(func(other *seat) bool { return v.sameName(s, other) }); twin != nil && twin != s {
		add(DuplicateName, fmt.Sprintf("%s and %s are both named after %s", twin, s, v.baseName(s)), "remove the older one by ID")
	}
	switch {
	case s.Role == Learner && len(s.disputed) == 1 && !s.disputed[0].server():
		add(JoinInProgress, fmt.Sprintf("%s is a learner, and %s may be joining as it", s, s.disputed[0].Name), "wait for its promotion")
	case len(s.disputed) > 0:
		add(AmbiguousMember, v.describeDispute(s), "work out which host runs it before removing either")
	case s.Role != Learner && !v.Etcd.Linearizable && v.Evidence != NodesOnly:
		// Without quorum no member works and none can be removed. Only the silent ones are at fault.
		if s.Health == Unreachable {
			add(MemberUnhealthy, fmt.Sprintf("%s %s", s, s.trouble()), "bring it back, and keep the others running")
		}
	case v.leftover(s):
		found = append(found, describeLeftover(s))
	case s.unclaimed() && v.HostsKnown && !v.ExternalDatastore:
		add(UnclaimedMember, fmt.Sprintf("no host claims %s; it may be a server with no Node", s), "if it should not be there, remove it by ID and stop its host")
	case s.Role == Learner && v.stalled(s):
		add(StaleLearner, fmt.Sprintf("%s has not finished joining, and blocks every other join", s), "repair its host or remove it")
	case s.Role == Learner && s.Name == "" && !v.HostsKnown:
		add(StaleLearner, fmt.Sprintf("%s has never started, and as a learner blocks every other join", s), "if no host is joining, remove it by ID")
	case s.Role == Learner:
		add(JoinInProgress, fmt.Sprintf("%s is a learner", s), "wait for its promotion")
	case s.Health == Unhealthy || s.Health == Unreachable:
		add(MemberUnhealthy, fmt.Sprintf("%s %s", s, s.trouble()), "repair it or remove it")
	case s.Health == Unknown && v.Evidence != Saved:
		add(HealthUnknown, fmt.Sprintf("%s %s", s, s.trouble()), "check the route to it")
	}
	return found
}

// stalled reports whether a learner's host has had ample time to join, or has given up.
func (v *view) stalled(s *seat) bool {
	h := s.host
	return h != nil && (h.Life != Running || v.hadTimeToJoin(h) && s.Health != Healthy)
}

func (v *view) hadTimeToJoin(h *Host) bool {
	return !h.Created.IsZero() && v.Now.Sub(h.Created) >= v.policy.WaitDeadline
}

func (v *view) baseName(s *seat) string {
	if base := stem(s.Name); base != "" && v.Traits.SuffixedNames {
		return base
	}
	return s.Name
}

func (v *view) sameName(a, b *seat) bool {
	return a.Name != "" && strings.EqualFold(v.baseName(a), v.baseName(b))
}

func (v *view) hostFindings(h *Host) []Finding {
	if !h.server() && !h.deleting() {
		return nil
	}
	var found []Finding
	add := func(reason Reason, message, remedy string) {
		found = append(found, Finding{Reason: reason, Object: hostObject(h.Name), Message: message, Remedy: remedy})
	}
	s, e := v.seatOf(h), v.entryOf(h)
	switch {
	case s != nil && s.Role == Voter && v.leaving(h):
		add(HostUnprotected, fmt.Sprintf("%s is still a voter, and nothing holds its host", s), "remove it now")
	case s == nil && e == nil && h.Etcd && h.Node != nil && !v.ExternalDatastore && len(v.seats) > 0 && v.disputeOver(h) == nil:
		add(MemberMissing, h.Name+" has a Node but no etcd member", "if it is not joining, finish its removal")
	}
	if s != nil && h.Node != nil {
		ours := e != nil && !e.Aborted && h.Node.RequestedFor == s.ID
		switch {
		case h.requested() && !ours:
			add(StaleRequest, h.Name+" carries a removal request that no recorded removal made, and may lose its member at any moment",
				"abort its removal to clear the request, or remove it")
		case h.Node.Acknowledged != "" && !h.requested():
			add(StaleRequest, h.Name+" is marked as removed but is a member, so deleting its Node would leave the member behind",
				"remove it with offramp, which ignores the mark")
		}
	}
	if v.unnamed(h) {
		found = append(found, unnamedFinding(h))
	}
	if h.deleting() && len(h.Node.Finalizers) > 0 {
		remedy := "apply the sweep, which releases them"
		if !v.memberless(h) {
			remedy = "remove the host, which takes its member out first"
		}
		add(StuckFinalizer, fmt.Sprintf("the deleted Node %s is held by %s", h.nodeName(), strings.Join(h.Node.Finalizers, ", ")), remedy)
	}
	if h.deleting() && len(h.Node.OtherFinalizers) > 0 {
		found = append(found, foreignFinalizers(h))
	}
	return found
}

func foreignFinalizers(h *Host) Finding {
	return Finding{
		Reason: NodeNotGone, Object: hostObject(h.Name), Remedy: "check the controllers that own them",
		Message: fmt.Sprintf("the deleted Node %s is held by %s", h.nodeName(), strings.Join(slices.Sorted(slices.Values(h.Node.OtherFinalizers)), ", ")),
	}
}
