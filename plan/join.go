package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Joiner describes a host that is about to join. Both fields are optional.
type Joiner struct {
	Name      string   `json:"name,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
}

// Join answers whether a new member may join now. If so the verdict is Proceed, with
// no steps. If not, the steps are the removals that would clear the way. They are
// carried out by [Sweep], or by [Remove] where the member has a host.
func Join(state State, joiner Joiner, policy Policy) (Plan, error) {
	unswept := state
	unswept.Attempts = nil // They are the sweep's, and bear on a join only through a leftover.
	v, err := newView(&unswept, policy, "")
	if err != nil {
		return Plan{}, err
	}
	p := v.newPlan()
	p.Verdict, p.Reason, p.Message = Proceed, MayJoin, "a new member may join now"
	if !v.ownsMembers {
		return v.conclude(p, nil), nil
	}
	if o := v.checkEvidence(); o != nil {
		return v.conclude(p, o), nil
	}

	var obstacles []*obstacle
	for _, a := range v.Etcd.Alarms {
		obstacles = append(obstacles, &obstacle{verdict: Blocked, Finding: v.alarmFinding(a)})
	}
	if v.placeholder != 0 {
		obstacles = append(obstacles, &obstacle{verdict: Wait, Finding: v.describePlaceholder()})
	}
	for s := range v.all() {
		o, cured := v.memberBlocksJoin(s, joiner)
		if o != nil {
			obstacles = append(obstacles, o)
		} else if s.Health != Healthy {
			p.Findings = append(p.Findings, Finding{MemberUnhealthy, s.object(),
				s.troubled() + "; etcd before 3.5.29 and 3.6.10 refuses a join until every voter is connected", "repair it or remove it"})
		}
		if cured && s.ID != 0 {
			p.Steps = append(p.Steps, Step{Kind: RemoveMember, Member: s.ID, Via: v.healthySurvivor(s)})
		}
	}
	if obstacles = append(obstacles, v.hostsBlockJoin(joiner)...); len(obstacles) == 0 {
		return v.conclude(p, nil), nil
	}
	worst := max(slices.IndexFunc(obstacles, func(o *obstacle) bool { return o.verdict == Blocked }), 0)
	return v.conclude(p, explainLeftover(obstacles[worst], state, policy)), nil
}

// memberBlocksJoin says how a member stands in a newcomer's way, and whether removing it is the cure.
func (v *view) memberBlocksJoin(s *seat, joiner Joiner) (o *obstacle, cured bool) {
	// etcd adds a member only while a majority of the larger cluster is connected.
	listed := v.roster[:len(v.seats)]
	crowds := !s.reliable() && !listed.withNewcomers(1).worst(pause|add).Holds()
	sameName := joiner.Name != "" && strings.EqualFold(joiner.Name, v.baseName(s))
	collides := sameName || slices.ContainsFunc(joiner.Addresses, s.at)
	// An earlier host of the newcomer's name or address has left it behind.
	predecessor := collides && s.hostless() && s.Health == Unreachable && !v.alive(s)
	beingDeleted := s.host != nil && s.host.Life != Running
	inTheWay := s.Role == Learner || s.Health != Healthy || crowds || collides
	switch {
	case v.leftover(s) || predecessor:
		return &obstacle{verdict: Wait, Finding: describeLeftover(s)}, true
	case s.may(remove) || beingDeleted && inTheWay:
		return wait(OtherRemoval, s.object(), fmt.Sprintf("%s must go first", s), "finish that removal"), true
	case s.Role == Learner && v.stalled(s):
		return blocked(StaleLearner, s.object(), fmt.Sprintf("%s has not finished joining, and etcd allows one learner", s),
			"repair its host or remove it"), true
	case s.Role == Learner:
		return wait(JoinInProgress, s.object(), fmt.Sprintf("%s is still joining, and etcd allows one learner", s), "wait for its promotion"), false
	case collides:
		return blocked(DuplicateName, s.object(), fmt.Sprintf("%s already has the newcomer's name or address", s),
			"remove that member first, or use another name and address"), s.Health != Healthy
	case crowds && (s.Health == Unknown || s.Health == Healthy):
		return wait(HealthUnknown, s.object(), s.troubled(), "wait until it is proven healthy"), false
	case crowds:
		return blocked(MemberUnhealthy, s.object(), "etcd would refuse the join, because "+s.troubled(), "repair it or remove it first"), true
	}
	return nil, false
}

// hostsBlockJoin finds the other joins that have no member yet, and the Nodes that a join would trip over.
func (v *view) hostsBlockJoin(joiner Joiner) (obstacles []*obstacle) {
	awaited := func(name string) {
		if !strings.EqualFold(name, joiner.Name) {
			obstacles = append(obstacles, wait(JoinInProgress, hostObject(name), name+" has not joined yet", "wait for it to join, or delete it"))
		}
	}
	for i := range v.Hosts {
		h := &v.Hosts[i]
		if v.unnamed(h) {
			obstacles = append(obstacles, &obstacle{verdict: Wait, Finding: unnamedFinding(h)})
		}
		if h.Etcd && h.Life == Running && h.neverRegistered() && v.seatOf(h) == nil {
			awaited(h.Name)
		}
	}
	for _, op := range v.awaitedNewcomers() {
		awaited(op.object().Name)
	}
	return obstacles
}

// explainLeftover adds to the wait for a leftover why the sweep has not cleared it.
func explainLeftover(o *obstacle, state State, policy Policy) *obstacle {
	if leftover := o.Reason == OrphanMember || o.Reason == StaleLearner; !leftover || o.verdict != Wait {
		return o
	}
	switch swept, _ := Sweep(state, policy); swept.Verdict {
	case Proceed:
		o.retryAfter = time.Millisecond // The next sweep clears it.
	case Blocked:
		return blocked(swept.Reason, o.Object, swept.Message, swept.Remedy)
	case Wait:
		o.Message, o.Remedy, o.retryAfter = swept.Message, swept.Remedy, swept.RetryAfter
	}
	return o
}
