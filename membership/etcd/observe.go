package etcd

import (
	"context"
	"slices"
	"time"

	"github.com/offramp/offramp/plan"
)

// Hints are what the rest of an observation already knows. All are optional.
type Hints struct {
	// Hosts may block. It is called only if there are no endpoints to start from.
	Hosts func() []plan.Host
	// Datastore is likewise, and gives the URLs at which the API servers reach an external etcd.
	// That has no pod for a tunnel to lead to, so it is always dialled directly.
	Datastore func() []string
	Traits    plan.Traits
	// ClusterID is the cluster to report on if several answer.
	ClusterID plan.ClusterID
	// Leaving are the members whose removal may be under way.
	Leaving []plan.MemberID
	// Retired are the hosts that may have been stopped. Unless one has a member, it is not waited for.
	Retired []string
	// RetiredPeers are the peer URLs that their members had. A learner there has returned,
	// and must go whatever its health, so it is not waited for either.
	RetiredPeers []string
}

func (h Hints) hosts() []plan.Host {
	if h.Hosts == nil {
		return nil
	}
	return h.Hosts()
}

func (h Hints) datastore() []string {
	if h.Datastore == nil {
		return nil
	}
	return h.Datastore()
}

// Observe lists the members and probes all of them in parallel. It returns as soon
// as each has answered or run out of time. It writes nothing, and it cannot fail:
// what it could not see is Unknown, and Problem says why there is no list.
func (c *Client) Observe(ctx context.Context, hints Hints) plan.Etcd {
	r := c.runRound(ctx, hints)
	if r.disagrees() {
		// A member that was removed between two answers makes them differ too, but only once.
		r = c.runRound(ctx, hints)
	}
	if ctx.Err() != nil {
		return plan.Etcd{Problem: ctx.Err().Error()}
	}
	r.remember()
	return r.seen
}

func (c *Client) runRound(ctx context.Context, hints Hints) *round {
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
	// The peers of a member that is slow to answer are asked meanwhile, so that this costs no time.
	var peers *inquiry
	slow := time.NewTimer(c.config.ProbeTimeout / 2)
	defer slow.Stop()
	for len(r.pending) > 0 && !r.complete() {
		select {
		case a := <-r.events:
			r.take(probing, a)
		case <-slow.C:
			peers = r.inquire(probing, r.result())
		}
	}
	r.seen = r.result()
	if !peers.covers(r.seen, r.inDoubt(r.seen)) {
		peers.abandon()
		peers = r.inquire(probing, r.seen)
	}
	peers.addTo(&r.seen, r.inDoubt(r.seen))

	cancel()
	for len(r.pending) > 0 {
		if a := <-r.events; !a.partial {
			delete(r.pending, a.route)
		}
	}
	return r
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
	seen   plan.Etcd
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
		if r.awaits(way, list) {
			return false
		}
	}
	return true
}

// awaits reports whether a route that has not answered yet could change what the list says.
func (r *round) awaits(way route, list *answer) bool {
	leadsToListed := false
	for _, m := range list.members {
		leads := r.leadsTo(way, m.ID)
		unrouted := len(m.ClientURLs) > 0 && len(r.routes[m.ID]) == 0 && way.node != ""
		if (leads || unrouted) && !r.returning(m) && r.judge(m, list).Health != plan.Healthy {
			return true
		}
		leadsToListed = leadsToListed || leads
	}
	// The list has lost a member that nobody is removing. It may be a stray server's, and that member the cluster's.
	if id := r.known[way]; id != 0 && !list.lists(id) && !slices.Contains(r.hints.Leaving, id) {
		return true
	}
	tried := r.optional[way] && (list.cluster == r.lastCluster || list.cluster == r.hints.ClusterID)
	return !tried && (slices.Contains(r.seeds, way) || !leadsToListed)
}

// returning reports whether the member is a learner on a host that was removed.
func (r *round) returning(m plan.Member) bool {
	return m.Role == plan.Learner && slices.ContainsFunc(m.PeerURLs, func(url string) bool { return slices.Contains(r.hints.RetiredPeers, url) })
}

// remember keeps the links that the next round will use, and closes the rest.
func (r *round) remember() {
	seen, list := r.seen, r.bestList()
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
		stranger := i >= 0 && (list == nil || strange(&r.answers[i], list))
		l.member, l.answered, l.optional = r.known[way], i >= 0 && !stranger, !stranger
		if seen.Linearizable && !list.lists(l.member) {
			l.member = 0
		}
	}
	r.mu.Unlock()
	for _, l := range unused {
		l.hangUp()
	}
}
