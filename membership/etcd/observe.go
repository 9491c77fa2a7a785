package etcd

import (
	"context"
	"slices"

	"github.com/offramp/offramp/plan"
)

// Hints are what the rest of an observation already knows. All are optional.
type Hints struct {
	// Hosts may block. It is called only if there are no endpoints to start from.
	Hosts  func() []plan.Host
	Traits plan.Traits
	// ClusterID is the cluster to report on if several answer.
	ClusterID plan.ClusterID
	// Leaving are the members whose removal may be under way.
	Leaving []plan.MemberID
	// Retired are the hosts that may have been stopped. Unless one has a member, it is not waited for.
	Retired []string
}

func (h Hints) hosts() []plan.Host {
	if h.Hosts == nil {
		return nil
	}
	return h.Hosts()
}

// Observe lists the members and probes all of them in parallel. It returns as soon
// as each has answered or run out of time. It writes nothing, and it cannot fail:
// what it could not see is Unknown, and Problem says why there is no list.
func (c *Client) Observe(ctx context.Context, hints Hints) plan.Etcd {
	probing, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &round{Client: c, hints: hints, events: make(chan answer), pending: map[route]bool{}, started: map[route]bool{}}
	r.recall()
	for known := range r.known {
		r.start(probing, known)
	}
	for seed, retired := range c.seedRoutes(hints) {
		r.optional[seed] = r.optional[seed] || retired
		r.start(probing, seed)
	}
	for len(r.pending) > 0 && !r.complete() {
		r.take(probing, <-r.events)
	}
	seen := r.result()

	cancel()
	for len(r.pending) > 0 {
		if a := <-r.events; !a.partial {
			delete(r.pending, a.route)
		}
	}
	if ctx.Err() != nil {
		return plan.Etcd{Problem: ctx.Err().Error()}
	}
	r.remember(seen)
	return seen
}

// round is one observation.
type round struct {
	*Client
	hints  Hints
	events chan answer

	// known and optional are what earlier rounds left in the links.
	known       map[route]plan.MemberID
	optional    map[route]bool
	lastCluster plan.ClusterID

	started, pending map[route]bool
	// answers are final, in order of arrival.
	answers []answer
	// routes lead to the members of every list seen so far.
	routes map[plan.MemberID][]route
}

func (r *round) recall() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.known, r.optional, r.lastCluster = map[route]plan.MemberID{}, map[route]bool{}, r.cluster
	r.routes = map[plan.MemberID][]route{}
	for way, l := range r.links {
		r.optional[way] = l.optional
		if l.member != 0 {
			r.known[way] = l.member
		}
	}
}

func (r *round) start(ctx context.Context, way route) {
	if r.started[way] {
		return
	}
	r.started[way], r.pending[way] = true, true
	id, isKnown := r.known[way]
	mayBeRemoved := slices.Contains(r.hints.Leaving, id) || !isKnown && (len(r.hints.Leaving) > 0 || r.optional[way])
	l := r.link(way)
	go func() {
		r.events <- l.probe(ctx, mayBeRemoved, func(early answer) { r.events <- early })
	}()
}

// take notes an answer, and starts probing the members that it is the first to list.
func (r *round) take(ctx context.Context, a answer) {
	if !a.partial {
		delete(r.pending, a.route)
		r.answers = append(r.answers, a)
	}
	if a.member != 0 {
		r.known[a.route] = a.member
	}
	if !slices.ContainsFunc(a.members, func(m plan.Member) bool { return len(m.ClientURLs) > 0 && r.routes[m.ID] == nil }) {
		return
	}
	for id, routes := range r.memberRoutes(a.members, r.hints) {
		r.routes[id] = routes
		// The member that answered may advertise an address that we cannot reach.
		if id != a.member {
			for _, way := range routes {
				r.start(ctx, way)
			}
		}
	}
}

// leadsTo reports whether a route is believed to reach the member.
func (r *round) leadsTo(way route, id plan.MemberID) bool {
	return r.known[way] == id || slices.Contains(r.routes[id], way)
}

// complete reports whether the probes still pending could add nothing.
func (r *round) complete() bool {
	list := r.bestList()
	if list == nil || !list.linearizable || r.hints.ClusterID != 0 && list.cluster != r.hints.ClusterID {
		return false
	}
	for way := range r.pending {
		needed := slices.ContainsFunc(list.members, func(m plan.Member) bool {
			unrouted := len(m.ClientURLs) > 0 && len(r.routes[m.ID]) == 0 && way.node != ""
			return (unrouted || r.leadsTo(way, m.ID)) && r.judge(m, list.cluster).Health != plan.Healthy
		})
		spare := r.optional[way] && (list.cluster == r.lastCluster || list.cluster == r.hints.ClusterID) ||
			!slices.Contains(r.seeds, way) && slices.ContainsFunc(list.members, func(m plan.Member) bool { return r.leadsTo(way, m.ID) })
		if needed || !spare {
			return false
		}
	}
	return true
}

// remember keeps the links that the next round will use, and closes the rest.
func (r *round) remember(seen plan.Etcd) {
	var unused []*link
	r.mu.Lock()
	r.cluster = seen.ClusterID
	for way, l := range r.links {
		if !r.started[way] {
			unused = append(unused, l)
			delete(r.links, way)
			continue
		}
		i := slices.IndexFunc(r.answers, func(a answer) bool { return a.route == way && a.member != 0 })
		stranger := i >= 0 && r.answers[i].cluster != seen.ClusterID
		l.member, l.answered, l.optional = r.known[way], i >= 0, !stranger
		if seen.Linearizable && !slices.ContainsFunc(seen.Members, func(m plan.Member) bool { return m.ID == l.member }) {
			l.member = 0
		}
	}
	r.mu.Unlock()
	for _, l := range unused {
		l.hangUp()
	}
}
