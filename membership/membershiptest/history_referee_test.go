package membershiptest

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/plan"
)

// The referee compares the true world before and after all that offramp does. Of a plan
// it reads only what a caller would act on. The cluster's own judge adds quorum, the API,
// leadership and the drain.
type referee struct {
	failure string
	last    snapshot
	// reported counts the cluster's violations that have been seen.
	reported int

	// current is the command that is running, and answered says that its host's member answered as it began.
	current  *command
	answered bool
	// wanted are the members that somebody has asked to remove.
	wanted map[plan.MemberID]*command
	// rebuilt are those that a person joined, and returned those that came back by themselves.
	rebuilt, returned map[plan.MemberID]bool
	// worked is when each member was last healthy.
	worked            map[plan.MemberID]time.Time
	sweeping, tidying bool
}

// snapshot is the part of the true world that offramp can change.
type snapshot struct {
	members []plan.Member
	hosts   []hostState
	// frontWorks says that the host behind the cluster's endpoint serves the API.
	frontWorks bool
	faults     int
}

type hostState struct {
	off, node, cordoned bool
	pods                int
	member              plan.MemberID
	// seemsDead says that its member is out of sight, and every sign that can be had is of death.
	seemsDead bool
}

func (h *history) begin() {
	h.wanted, h.worked = map[plan.MemberID]*command{}, map[plan.MemberID]time.Time{}
	h.rebuilt, h.returned = map[plan.MemberID]bool{}, map[plan.MemberID]bool{}
	h.last = h.snapshot()
}

func (h *history) snapshot() snapshot {
	now := snapshot{members: h.Members(), faults: h.faults}
	for _, s := range h.hosts {
		node := h.nodeOf(s)
		now.hosts = append(now.hosts, hostState{
			off: s.off, node: node != nil && node.DeletionTimestamp == nil, cordoned: node != nil && node.Spec.Unschedulable,
			pods: s.pods, member: s.member, seemsDead: h.seemsDead(s, now.members),
		})
	}
	for _, m := range now.members {
		if m.Health == plan.Healthy {
			h.worked[m.ID] = h.Now()
		}
	}
	front := h.hostAt(h.frontAt)
	now.frontWorks = front != nil && hasQuorum(now.members) && servesAPI(front, now.members)
	return now
}

func (h *history) reaches(s *host, members []plan.Member) bool {
	m, _ := find(members, s.member)
	return m.Health == plan.Healthy && !s.firewalled && (!h.options.Tunnel || h.tunnelsTo(s, members))
}

// seemsDead reports whether no observer could tell the host's member from a dead one: we
// cannot reach it, it does not lead, its peers cannot be asked, and its Node or the
// caller says that it is down.
func (h *history) seemsDead(s *host, members []plan.Member) bool {
	leader := h.hostOf(h.Leader())
	if h.reaches(s, members) || leader == s || h.options.Distro.program == "" && leader != nil && h.reaches(leader, members) {
		return false
	}
	if !h.options.Unpublished && s.machine.Etcd && h.isPublished(s, members) {
		return false
	}
	if node := h.nodeOf(s); h.current == nil || !h.current.request.HostStopped {
		return node == nil && h.sweeping || node != nil && node.Status.Conditions[0].Status != corev1.ConditionTrue
	}
	return true
}

// byHand makes a change for which offramp is not to blame.
func (h *history) byHand(change func()) {
	h.review()
	change()
	h.faults++
	h.reported, h.last = len(h.violations), h.snapshot()
}

func (h *history) authorise(c *command) {
	h.review()
	h.current, h.answered = c, h.reaches(c.host, h.Members())
	if h.rebuilt[c.host.member] && h.looksReturned(c.host) {
		h.counts["rebuilt servers that no sign told from returned ones"]++
		h.returned[c.host.member] = true
	}
	if id := c.host.member; c.request.Host != "" || c.request.Member == id || h.returned[id] {
		h.wanted[id] = c
	}
	h.last = h.snapshot()
}

// looksReturned reports whether a server that could have joined again by itself has a
// removal that was never finished or called off, and no Node that shows an uncordon since.
func (h *history) looksReturned(s *host) bool {
	// Only the stored form shows whether the Node was seen cordoned.
	type operation struct {
		plan.Operation
		Cordoned bool
	}
	var stored struct{ Operations []operation }
	text, err := json.Marshal(h.Record())
	if err = cmp.Or(err, json.Unmarshal(text, &stored)); err != nil {
		panic(err)
	}
	return h.options.Distro.program != "" && slices.ContainsFunc(stored.Operations, func(e operation) bool {
		return e.Host == s.name() && !e.Claimed.IsZero() && (!e.Cordoned || h.nodeOf(s) == nil || h.nodeOf(s).Spec.Unschedulable)
	})
}

// review judges all that has changed since it was last called.
func (h *history) review() {
	for _, v := range h.violations[h.reported:] {
		if !h.excuses(v) {
			h.note("  %s", v)
			h.fail("breaks " + string(v.Invariant))
		}
	}
	before, now := h.last, h.snapshot()
	h.reported, h.last = len(h.violations), now
	for i, was := range before.hosts {
		s, is := h.hosts[i], now.hosts[i]
		if is.member != was.member {
			h.returned[is.member] = !h.rebuilt[is.member]
			if c := h.wanted[was.member]; c != nil {
				h.wanted[is.member] = c
			}
		}
		touched := is.off != was.off || is.node != was.node && was.node || is.cordoned && !was.cordoned || is.pods < was.pods
		switch c := h.current; {
		case !touched:
		case is.off && !was.off && h.stoppedItself[s] && (was.pods == 0 || !was.node): // The script was judged as it ran.
		case c != nil && c.host != s && is.off && !h.showsAddress(s) && !h.reaches(s, before.members):
			h.counts["hosts stopped that had the target's address, with neither a Node nor a member to show it"]++
		case c != nil && c.host != s && h.options.Colocated && was.off && (s.address == c.host.address && h.nodeOf(c.host) == nil || s.address == h.movedFrom[c.host]):
			h.counts["dead hosts taken for an earlier dead one at their address, with no name to go by"]++
		case c == nil || c.host != s:
			h.fail("touches a host that nobody named")
		case c.request.Host == "" && h.wanted[s.member] == nil && h.isListed(s):
			h.fail("touches a host for a member that it no longer runs")
		case is.off && !was.off && was.node && was.pods > 0 && !c.request.SkipDrain && !c.request.HostStopped:
			h.fail("stops a host with pods on it")
		}
	}
	for _, m := range before.members {
		if _, listed := find(now.members, m.ID); !listed {
			h.reviewRemoval(m, before, now)
			h.reviewAbsences(before, now)
		}
	}
	if h.neighbour != nil && len(h.neighbour.Members()) != h.options.Servers {
		h.fail("removes a member of another cluster")
	}
}

func (h *history) showsAddress(s *host) bool {
	node := h.nodeOf(s)
	return node != nil && node.Status.Addresses[0].Address == s.address
}

// excuses reports whether a violation is what the caller asked for, or a risk that is documented.
func (h *history) excuses(v Violation) bool {
	switch v.Invariant {
	case RemovedBeforeDrain:
		return slices.ContainsFunc(h.given, func(c *command) bool {
			believed := c.request.HostStopped && h.last.hosts[slices.Index(h.hosts, c.host)].seemsDead
			// With one more voter, and that one dead, there would be no quorum of those that we can see to work.
			seen := append(h.Members(), plan.Member{Role: plan.Voter})
			for i, m := range seen {
				if s := h.hostOf(m.ID); s != nil && s.firewalled {
					seen[i].Health = plan.Unknown
				}
			}
			urgent := h.returned[c.host.member] && !hasQuorum(seen)
			// A Node that is not Ready yet would finish no drain.
			node := h.nodeOf(c.host)
			undrainable := h.returned[c.host.member] && node != nil && !kube.NodeReady(node)
			return (c.request.SkipDrain || believed || urgent || undrainable) && strings.HasPrefix(v.Message, c.host.name()+" ")
		})
	case LostAPI:
		// The request was made while the signs still lagged, and nobody stayed to withdraw it.
		return slices.ContainsFunc(h.given, func(c *command) bool { return c.leftRequest && strings.Contains(v.Message, c.host.member.String()) })
	case DistroCrashed:
		// The remover that made the request was gone before its answer came.
		return slices.ContainsFunc(h.given, func(c *command) bool { return c.leftRequest && strings.Contains(v.Message, " "+c.host.name()+" ") })
	}
	return false
}

func (h *history) reviewRemoval(m plan.Member, before, now snapshot) {
	i := slices.IndexFunc(before.hosts, func(s hostState) bool { return s.member == m.ID })
	c, voters := h.wanted[m.ID], countVoters(now.members)
	switch {
	case m.Role == plan.Learner && m.Health != plan.Healthy:
		// A failed join, which k3s also evicts by itself.
	case i >= 0 && before.hosts[i].seemsDead:
		h.counts["members removed that no sign showed to be alive"]++
	case c == nil && slices.ContainsFunc(h.given, func(c *command) bool { return c.leftRequest && c.host.member == m.ID }):
		h.counts["members removed by a request that was left standing"]++
	case c == nil && !h.sweeping:
		h.fail("removes a member that nobody named")
	case c == nil && h.Now().Sub(h.worked[m.ID]) < h.policy.Grace:
		h.fail("sweeps a member that has worked within the grace period")
	case c == nil || m.Role == plan.Learner || h.returned[m.ID] || c != h.current:
	case c.shown != nil && (m.ID != c.shown.Member || voters < c.shown.After.Voters):
		h.fail("does more than was confirmed")
	case m.Health != plan.Healthy:
	case voters < h.policy.MinVoters:
		h.fail("leaves fewer voters than the policy asks for")
	case c.request.HostStopped && h.answered:
		h.fail("believes that a host is stopped while its member answers")
	case before.frontWorks && !now.frontWorks:
		h.fail("takes the cluster's endpoint down")
	}
}

func countVoters(members []plan.Member) int {
	return len(slices.DeleteFunc(slices.Clone(members), func(m plan.Member) bool { return m.Role != plan.Voter }))
}

// reviewRelease judges a plan that lets the host stop as if it were stopped there and then.
func (h *history) reviewRelease(c *command, p plan.Plan) {
	s := c.host
	switch {
	case !p.HostMayStop || s.off:
	case h.isListed(s) && h.options.Colocated && !h.atOwnAddress(s):
		h.counts["hosts released that nothing tied to their dead external member"]++
	case h.isListed(s):
		h.fail("releases a host whose member is listed")
	case c.request.HostStopped: // It lets them do what they say is done.
	case s.pods > 0 && !c.request.SkipDrain && h.nodeOf(s) != nil:
		h.fail("releases a host with pods on it")
	case h.harm(s) != "" && !h.anotherSeemsToServe(s):
		h.fail("releases a host that " + h.harm(s))
	}
}

func (h *history) anotherSeemsToServe(s *host) bool {
	return s.address != h.frontAt && slices.ContainsFunc(h.hosts, func(other *host) bool { return other != s && h.seemsToServe(other, h.Members()) })
}

func (h *history) serves() bool { return h.apiError(h.Members(), true) == nil }

// harm says what the cluster would lose with the host and its member, if anything.
func (h *history) harm(s *host) string {
	members := h.Members()
	own, listed := find(members, s.member)
	rest := slices.DeleteFunc(slices.Clone(members), func(m plan.Member) bool { return m.ID == s.member })
	switch {
	case listed && hasQuorum(members) && !hasQuorum(rest):
		return "quorum needs"
	case own.Role == plan.Voter && own.Health == plan.Healthy && countVoters(rest) < h.policy.MinVoters && (h.current == nil || !h.current.suspends):
		return "the policy needs"
	case !servesAPI(s, members):
		return ""
	case s.address == h.frontAt:
		return "is the cluster's endpoint"
	case !slices.ContainsFunc(h.hosts, func(other *host) bool { return other != s && servesAPI(other, members) }):
		return "runs the last API server"
	}
	return ""
}

// cannotKnow reports whether a refusal of what is safe is the best that the evidence allows.
func (h *history) cannotKnow(s *host, reason plan.Reason) bool {
	known := func(other *host) bool { return other != s && h.nodeOf(other) != nil && servesAPI(other, h.Members()) }
	switch reason {
	case plan.LastAPIServer: // The other API servers have no Node, and are not published.
		return h.options.Unpublished && !slices.ContainsFunc(h.hosts, known)
	case plan.BelowMinVoters, plan.OtherRemoval, plan.SurvivorRestarting, plan.EndpointIsTarget: // Neither a Node nor its peers can say that it is dead.
		return s.off && h.nodeOf(s) == nil && h.options.Distro.program != "" && (reason != plan.EndpointIsTarget || h.options.Unpublished)
	case plan.DifferentCluster: // No member that works has a Node.
		return !slices.ContainsFunc(h.hosts, func(other *host) bool { return hasMember(h, other) && hasNode(h, other) })
	}
	return false
}
