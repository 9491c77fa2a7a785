package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/offramp/offramp/internal/words"
)

// ScaleDown plans shrinking the cluster to n voters or, with an external datastore,
// to n API servers. Stale learners go as well.
//
// It chooses what is stale or down first, then hosts that are being deleted or are
// marked, then outdated ones, then the fullest failure domain, sparing the leader and the
// join target where it can, and otherwise the oldest. The leader goes last, so leadership moves
// at most once. The verdict covers the whole sequence. To carry it out, pass each of
// the plan's Victims to [Remove] in turn.
func ScaleDown(state State, n int, policy Policy) (Plan, error) {
	if n < 1 {
		return Plan{}, invalid("cannot scale to %d: at least one server must remain", n)
	}
	v, err := newView(&state, policy, "")
	if err != nil {
		return Plan{}, err
	}
	p := v.newPlan()
	v.recordUntouched = true
	o := v.checkOwnEvidence()
	if v.ownsMembers && v.gapsExpected {
		o = firstObstacle(v, strangerRules, etcdRules) // Without Nodes, the victims are given by ID.
	}
	if o != nil {
		return v.conclude(p, o), nil
	}
	victims, err := v.chooseVictims(n)
	if err != nil {
		return Plan{}, err
	}
	if len(victims) == 0 {
		p.Verdict, p.Reason, p.Message = Done, NothingToDo, "the cluster is already no larger than "+words.Count(n, "server")
		return p, nil
	}

	var ids []MemberID
	for _, c := range victims {
		p.Victims, ids = append(p.Victims, c.request), append(ids, c.id)
	}
	p.Verdict, p.Reason = Proceed, Safe
	p.Message = fmt.Sprintf("scaling to %d is safe, and takes %s", n, words.Count(len(victims), "removal"))
	for i, req := range p.Victims {
		r, err := resolve(&state, req, policy)
		if err != nil {
			return Plan{}, err
		}
		r.alsoLeaving = ids
		one := r.outline()
		if i == 0 {
			p.Host, p.Member = one.Host, one.Member
		}
		o = cmp.Or(o, r.check())
		p.Steps, p.After = append(p.Steps, one.Steps...), one.After
		p.ReturnCostsQuorum = p.ReturnCostsQuorum || one.ReturnCostsQuorum
		p.Findings = append(p.Findings, r.leaseRemarks()...)
		state = r.forecast()
	}
	if o != nil && o.voidsSteps() {
		p.Steps = nil
	}
	return v.conclude(p, o), nil
}

// candidate is something that a scale-down could remove.
type candidate struct {
	request Request
	id      MemberID
	// host is the zero value for a member that has none.
	host Host
	// stale: it is a leftover or a stalled learner. failing: it fails our probe.
	stale, failing, down      bool
	learner, leader, reliable bool
	removalPending            bool
}

func (c candidate) wanted() bool { return c.stale || c.down || c.host.Life != Running || c.host.Marked }

func (v *view) candidates() []candidate {
	var all []candidate
	for i := range v.Hosts {
		if h := v.Hosts[i]; !v.ownsMembers && h.APIServer {
			down := h.API == Unhealthy || h.kubeletDown() || v.leaving(&h)
			all = append(all, candidate{request: Request{Host: h.Name}, host: h, down: down})
		}
	}
	for s := range v.all() {
		c := candidate{
			request: Request{Member: s.ID}, id: s.ID, learner: s.Role == Learner, leader: v.leads(s),
			stale:   v.leftover(s) || s.Role == Learner && v.stalled(s),
			failing: s.Health == Unreachable || s.Health == Unhealthy, down: v.down(s),
			removalPending: s.may(remove), reliable: s.reliable(),
		}
		if s.host != nil {
			c.request, c.host = Request{Host: s.host.Name}, *s.host
		}
		if v.ownsMembers && (!c.learner || c.stale) {
			all = append(all, c)
		}
	}
	return all
}

func (v *view) chooseVictims(n int) ([]candidate, error) {
	var victims, rest []candidate
	for _, c := range v.candidates() {
		if c.learner {
			victims = append(victims, c)
		} else {
			rest = append(rest, c)
		}
	}
	for state := *v.State; len(rest) > n; {
		rank(rest)
		i, next, err := firstRemovable(state, rest, v.policy)
		if err != nil {
			return nil, err
		}
		victims, state = append(victims, rest[i]), next
		rest = slices.Delete(rest, i, i+1)
	}
	order := func(c candidate) []int {
		return ranks(!c.stale && !c.failing, !c.down, c.reliable, c.leader, c.host.JoinTarget)
	}
	slices.SortStableFunc(victims, func(a, b candidate) int { return slices.Compare(order(a), order(b)) })
	return victims, nil
}

// rank sorts the candidates, the first to go first.
func rank(all []candidate) {
	inDomain := map[string]int{}
	for _, c := range all {
		inDomain[c.host.FailureDomain]++
	}
	need := func(c candidate) []int {
		return ranks(!c.stale, !c.failing, !c.down, c.host.Life == Running && !c.removalPending, !c.host.Marked, !c.host.Outdated)
	}
	cost := func(c candidate) []int { return ranks(c.leader || c.host.JoinTarget, c.leader, c.host.Name == "") }
	slices.SortStableFunc(all, func(a, b candidate) int {
		return cmp.Or(
			slices.Compare(need(a), need(b)),
			cmp.Compare(inDomain[b.host.FailureDomain], inDomain[a.host.FailureDomain]),
			slices.Compare(cost(a), cost(b)),
			a.host.Created.Compare(b.host.Created),
			cmp.Compare(a.host.Name, b.host.Name),
		)
	})
}

// firstRemovable passes over a host that quorum or the API depends on, unless it was asked for.
// It never passes from outdated hosts to the rest, or a rollout would delete each replacement
// that it made. It also returns the state once its choice has gone.
func firstRemovable(state State, ranked []candidate, policy Policy) (int, State, error) {
	var fallback State
	for i, c := range ranked {
		if ranked[0].host.Outdated && !c.host.Outdated {
			break
		}
		r, err := resolve(&state, c.request, policy)
		if err != nil {
			return 0, State{}, err
		}
		if c.wanted() || !r.needed() {
			return i, r.forecast(), nil
		}
		if i == 0 {
			fallback = r.forecast()
		}
	}
	return 0, fallback, nil
}

// needed reports whether quorum or the API depends on the target.
func (r *removal) needed() bool {
	if r.servesAPI() && cmp.Or(r.checkLastAPIServer(), r.checkEndpoints()) != nil {
		return true
	}
	return r.votes() && !r.remaining().safe()
}

// forecast returns the state as it will be once the removal has finished.
func (r *removal) forecast() State {
	next := *r.State
	next.Record, next.Attempts = r.record.without(r.index), nil
	if r.host != nil {
		next.Hosts = slices.DeleteFunc(slices.Clone(next.Hosts), func(h Host) bool { return h.Name == r.host.Name })
	}
	if r.seat == nil {
		return next
	}
	if move, ok := r.leaderMove(); ok {
		next.Etcd.Leader = move.To
	} else if heir := r.heir(); heir != nil && next.Etcd.Leader == r.seat.ID {
		next.Etcd.Leader = heir.ID
	}
	next.Etcd.Members = slices.DeleteFunc(slices.Clone(next.Etcd.Members), func(m Member) bool { return m.ID == r.seat.ID })
	next.Etcd.Alarms = slices.DeleteFunc(slices.Clone(next.Etcd.Alarms), func(a Alarm) bool { return a.Member == r.seat.ID })
	return next
}
