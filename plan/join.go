package plan

import (
	"fmt"
	"slices"
	"strings"
)

// Join answers whether a new member may join now. If so the verdict is Proceed, with
// no steps. If not, the steps are the removals that would clear the way. They are
// carried out by [Sweep], or by [Remove] where a host claims the member.
func Join(state State, joiner Joiner, policy Policy) (Plan, error) {
	v, err := newView(&state, policy, "")
	if err != nil {
		return Plan{}, err
	}
	p := v.newPlan()
	p.Verdict, p.Reason, p.Message = Proceed, MayJoin, "a new member may join now"
	if v.ExternalDatastore {
		return p, nil
	}
	if o := v.checkEvidence(); o != nil {
		return v.hold(p, o), nil
	}

	var obstacles []*obstacle
	for _, a := range v.Etcd.Alarms {
		obstacles = append(obstacles, &obstacle{Blocked, v.alarmFinding(a)})
	}
	for s := range v.all() {
		o, remove := v.blocksJoin(s, joiner)
		switch {
		case o != nil:
			obstacles = append(obstacles, o)
		case s.Health != Healthy:
			p.Findings = append(p.Findings, Finding{
				Reason: MemberUnhealthy, Object: s.object(), Remedy: "repair it or remove it",
				Message: fmt.Sprintf("%s %s; etcd before 3.5.29 and 3.6.10 refuses a join until every voter is connected", s, s.trouble()),
			})
		}
		if remove && s.ID != 0 {
			p.Steps = append(p.Steps, Step{Kind: RemoveMember, Member: s.ID, Via: (&removal{view: v, seat: s}).via()})
		}
	}
	for i := range v.Hosts {
		h := &v.Hosts[i]
		if v.unnamed(h) {
			obstacles = append(obstacles, &obstacle{Wait, unnamedFinding(h)})
		}
		if h.Etcd && h.Life == Running && h.NodeName == "" && h.Node == nil && v.seatOf(h) == nil && !strings.EqualFold(h.Name, joiner.Name) {
			obstacles = append(obstacles, wait(JoinInProgress, hostObject(h.Name), "wait for it to join, or delete it", h.Name+" has not joined yet"))
		}
	}
	if len(obstacles) == 0 {
		return p, nil
	}
	worst := max(slices.IndexFunc(obstacles, func(o *obstacle) bool { return o.verdict == Blocked }), 0)
	return v.hold(p, obstacles[worst]), nil
}

// blocksJoin says how a member stands in a newcomer's way, and whether removing it is the cure.
func (v *view) blocksJoin(s *seat, joiner Joiner) (o *obstacle, remove bool) {
	// etcd adds a member only while a majority of the larger cluster is connected.
	q := v.quorum(nil)
	crowded := !s.counts && !quorumOf(q.Voters+1, q.Healthy).Holds()
	collides := joiner.Name != "" && strings.EqualFold(joiner.Name, v.baseName(s)) || slices.ContainsFunc(joiner.Addresses, s.at)
	departing := s.host != nil && s.host.Life != Running
	switch {
	case v.leftover(s), collides && s.unclaimed() && s.Health == Unreachable && !v.alive(s):
		return &obstacle{Wait, describeLeftover(s)}, true
	case s.mayGo || departing && (s.Role == Learner || s.Health != Healthy || crowded || collides):
		return wait(OtherRemoval, s.object(), "finish that removal", fmt.Sprintf("%s must go first", s)), true
	case s.Role == Learner && v.stalled(s):
		return blocked(StaleLearner, s.object(), "repair its host or remove it", fmt.Sprintf("%s has not finished joining, and etcd allows one learner", s)), true
	case s.Role == Learner:
		return wait(JoinInProgress, s.object(), "wait for its promotion", fmt.Sprintf("%s is still joining, and etcd allows one learner", s)), false
	case collides:
		return blocked(DuplicateName, s.object(), "remove that member first, or use another name and address",
			fmt.Sprintf("%s already has the newcomer's name or address", s)), s.Health != Healthy
	case crowded && (s.Health == Unknown || s.Health == Healthy):
		return wait(HealthUnknown, s.object(), "wait until it is proven healthy", fmt.Sprintf("%s %s", s, s.trouble())), false
	case crowded:
		return blocked(MemberUnhealthy, s.object(), "repair it or remove it first", fmt.Sprintf("etcd would refuse the join, because %s %s", s, s.trouble())), true
	}
	return nil, false
}
