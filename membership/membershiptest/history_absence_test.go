package membershiptest

import (
	"slices"
	"time"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// A host that was told that it may go down can do so at any later moment, until it is resumed. So
// from then on the referee judges all that offramp does as if that host were down already.

const (
	countedSuspended = "hosts let down for a while"
	countedResumed   = "hosts resumed"
)

// isAbsent ends too when the host has been removed, and has joined again.
func (h *history) isAbsent(s *host) bool {
	member, told := h.absent[s]
	return told && member == s.member
}

// withoutAbsent returns the members as they would be with every such host down.
func (h *history) withoutAbsent(members []plan.Member) []plan.Member {
	members = slices.Clone(members)
	for i, m := range members {
		if h.isAbsent(h.hostOf(m.ID)) {
			members[i].Health = plan.Unreachable
		}
	}
	return members
}

// carry runs a task as far as its caller's patience goes.
func (h *history) carry(what string, c *command, task func(*membership.Remover) membership.Task) plan.Plan {
	h.note("$ %s %s", what, c.request.Host)
	r, _ := h.remover(c)
	h.review()
	h.current = c
	defer func() { h.current = nil }()
	r.Progress = func(p plan.Plan) {
		if step, ready := p.Next(); ready {
			h.note("  %s", step)
		}
		h.review()
	}
	if h.chance(12) && !h.tidying {
		h.CrashAfter(1 + h.random.IntN(4))
		defer h.CrashAfter(0)
	}
	p, err := task(r).Run(h.ctx)
	h.review()
	if h.conclude(what, p, err); err != nil {
		return plan.Plan{}
	}
	return p
}

func (h *history) suspend() {
	s := h.hostWhere(isServer)
	if s == nil {
		return
	}
	c := &command{host: s, request: plan.Request{Host: s.name()}, suspends: true, noDNS: h.chance(25)}
	if p := h.carry("suspend", c, func(r *membership.Remover) membership.Task { return r.Suspension(c.request) }); !p.HostMayStop {
		return
	}
	h.counts[countedSuspended]++
	members := h.Members()
	had := hasQuorum(h.withoutAbsent(members))
	h.absent[s] = s.member
	serves := func(other *host) bool {
		return !h.isAbsent(other) && (servesAPI(other, members) || h.seemsToServe(other, members))
	}
	switch {
	case had && !hasQuorum(h.withoutAbsent(members)):
		h.fail("lets a host go down that quorum needs")
	case servesAPI(s, members) && !slices.ContainsFunc(h.hosts, serves):
		h.fail("lets the last API server go down")
	case servesAPI(s, members) && s.address == h.frontAt:
		h.fail("lets the cluster's endpoint go down")
	case s.member == h.Leader():
		h.fail("lets the leader go down")
	case s.pods > 0 && h.nodeOf(s) != nil && !s.off:
		h.fail("lets a host go down with pods on it")
	}
	if !s.off && h.chance(70) {
		h.note("%s goes down", s.name())
		h.byHand(func() {
			delete(h.guards, s)
			h.Kill(s.name())
			s.apiDead, s.kubeletDead = true, true
		})
	}
}

// resume picks a host that is suspended, whether or not it is back.
func (h *history) resume() {
	if s := h.hostWhere(func(s *host) bool { return h.Record().Suspended(s.name()) }); s != nil {
		if !s.off && h.chance(60) {
			h.note("%s comes back", s.name())
			h.byHand(func() { h.repair(s) })
			h.pass(oneOf(h, 0, 6*time.Second))
		}
		h.resumeHost(s)
	}
}

// resumeAll reports whether none of the chosen hosts is suspended any more.
func (h *history) resumeAll(chosen func(*host) bool) bool {
	for _, s := range h.hosts {
		if chosen(s) && h.host(s.name()) == s && h.Record().Suspended(s.name()) {
			if end := h.resumeHost(s); h.Record().Suspended(s.name()) {
				h.counts["absences that stay, for "+string(end.Reason)]++
				return false
			}
		}
	}
	return true
}

func (h *history) resumeHost(s *host) plan.Plan {
	c := &command{host: s, request: plan.Request{Host: s.name()}}
	p := h.carry("resume", c, func(r *membership.Remover) membership.Task { return r.Resumption(c.request) })
	if !h.Record().Suspended(s.name()) {
		delete(h.absent, s)
	}
	m, listed := find(h.Members(), s.member)
	switch {
	case p.Verdict != plan.Done || p.Reason != plan.Resumed:
	case listed && m.Health != plan.Healthy && (!h.options.Colocated || h.atOwnAddress(s)):
		h.fail("resumes a host whose member does not work")
	case listed && s.machine.APIServer && h.nodeOf(s) != nil && !servesAPI(s, h.Members()) && !h.seemsToServe(s, h.Members()):
		h.fail("resumes a host whose API server does not work")
	default:
		h.counts[countedResumed]++
	}
	return p
}

// reviewAbsences judges a removal as if the hosts that may go down had.
func (h *history) reviewAbsences(before, now snapshot) {
	if h.current != nil && before.faults == now.faults && hasQuorum(h.withoutAbsent(before.members)) && !hasQuorum(h.withoutAbsent(now.members)) {
		h.fail("removes a member that is needed while another is down")
	}
}
