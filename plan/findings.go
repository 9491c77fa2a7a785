package plan

import (
	"fmt"
	"slices"
	"strings"
)

// findings lists everything in the cluster that is left over or inconsistent.
func (v *view) findings() []Finding {
	var found []Finding
	add := func(o *obstacle) {
		if o != nil {
			found = append(found, o.Finding)
		}
	}
	add(v.checkOneCluster())
	if !v.gapsExpected {
		add(v.checkHosts())
	}
	for _, a := range v.Etcd.Alarms {
		found = append(found, v.alarmFinding(a))
	}
	for s := range v.all() {
		found = append(found, v.memberFindings(s)...)
	}
	if v.placeholder != 0 {
		found = append(found, v.describePlaceholder())
	}
	for i := range v.Hosts {
		found = append(found, v.hostFindings(&v.Hosts[i])...)
	}
	for _, op := range v.record.Operations {
		if op.Kind == Absence && op.irrevocable() {
			found = append(found, v.absenceFinding(op))
		} else if op.Kind != Absence && op.Phase != CalledOff {
			message := fmt.Sprintf("the %s of %s is under way", op.Kind, op.object().Name)
			found = append(found, Finding{underWay[op.Kind], op.object(), message, "finish it or abort it"})
		}
	}
	return found
}

var underWay = map[OperationKind]Reason{Removal: OtherRemoval, Addition: JoinInProgress}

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
	case s.Role != Learner && !v.Etcd.Linearizable && v.seesEtcd:
		// Without quorum no member works and none can be removed. Only the silent ones are at fault.
		if s.Health == Unreachable {
			add(MemberUnhealthy, s.troubled(), "bring it back, and keep the others running")
		}
	case v.leftover(s):
		found = append(found, describeLeftover(s))
	case s.hostless() && v.HostsKnown && v.ownsMembers:
		add(UnclaimedMember, fmt.Sprintf("no host matches %s; it may be a server with no Node", s),
			"if it should not be there, remove it by ID and stop its host")
	case s.Role == Learner && v.stalled(s):
		add(StaleLearner, fmt.Sprintf("%s has not finished joining, and blocks every other join", s), "repair its host or remove it")
	case s.Role == Learner && s.Name == "" && !v.HostsKnown:
		add(StaleLearner, fmt.Sprintf("%s has never started, and as a learner blocks every other join", s), "if no host is joining, remove it by ID")
	case s.Role == Learner:
		add(JoinInProgress, fmt.Sprintf("%s is a learner", s), "wait for its promotion")
	case s.Health == Unhealthy || s.Health == Unreachable:
		add(MemberUnhealthy, s.troubled(), "repair it or remove it")
	case s.Health == Unknown && !v.gapsExpected:
		add(HealthUnknown, s.troubled(), "check the route to it")
	}
	return found
}

// stalled reports whether a learner's host has had ample time to join, or has given up.
func (v *view) stalled(s *seat) bool {
	h := s.host
	if h == nil {
		return false
	}
	overdue := v.hadTimeToJoin(h) && s.Health != Healthy
	return h.Life != Running || overdue
}

func (v *view) hadTimeToJoin(h *Host) bool {
	return !h.Created.IsZero() && v.Now.Sub(h.Created) >= v.policy.WaitDeadline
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
	s, op := v.seatOf(h), v.removalOf(h)
	expectsMember := h.Etcd && h.Node != nil && op == nil && v.ownsMembers && len(v.seats) > 0
	switch {
	case s != nil && s.Role == Voter && v.leaving(h):
		add(HostUnprotected, fmt.Sprintf("%s is still a voter, and no hook holds its host", s), "remove it now")
	case s == nil && expectsMember && v.disputeOver(h) == nil:
		add(MemberMissing, h.Name+" has a Node but no etcd member", "if it is not joining, finish its removal")
	}
	if s != nil && h.Node != nil {
		ours := op != nil && op.Phase != CalledOff && h.Node.RequestedFor == s.ID
		switch {
		case h.annotated() && !ours:
			add(StaleRequest, h.Name+" carries a removal annotation that no recorded removal made, and may lose its member at any moment",
				"abort its removal to clear the annotation, or remove it")
		case h.Node.Acknowledged != "" && !h.annotated():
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
		add(StuckFinalizer, fmt.Sprintf("the deleted Node %s is kept by %s", h.nodeName(), strings.Join(h.Node.Finalizers, ", ")), remedy)
	}
	if h.deleting() && len(h.Node.OtherFinalizers) > 0 {
		found = append(found, foreignFinalizers(h))
	}
	return found
}

func foreignFinalizers(h *Host) Finding {
	return Finding{
		Reason: NodeNotGone, Object: hostObject(h.Name), Remedy: "check the controllers that own them",
		Message: fmt.Sprintf("the deleted Node %s is kept by %s", h.nodeName(), strings.Join(slices.Sorted(slices.Values(h.Node.OtherFinalizers)), ", ")),
	}
}
