package etcd

import (
	"context"
	"slices"
	"time"

	"github.com/offramp/offramp/plan"
)

// round is one pass over the members. It probes the routes that it knows, and then those
// of every member that an answer lists, until the probes still pending could add nothing.
type round struct {
	*Client
	hints  Hints
	events chan answer

	// known says which member last answered along each route, in this round or an earlier one.
	known map[route]plan.MemberID
	// optional routes are not waited for unless they lead to a listed member.
	optional map[route]bool
	// lastCluster is the one that the previous observation reported.
	lastCluster plan.ClusterID

	started, pending map[route]bool
	// answers are final, in order of arrival.
	answers []answer
	// routes lead to the members of every list seen so far.
	routes map[plan.MemberID][]route
	seen   plan.Etcd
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

	// End the probes that are not needed, and wait for their goroutines.
	cancel()
	for len(r.pending) > 0 {
		if a := <-r.events; !a.partial {
			delete(r.pending, a.route)
		}
	}
	return r
}

// recall takes up what remember left in the links.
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

// start probes a route, once in a round.
func (r *round) start(ctx context.Context, way route) {
	if r.started[way] {
		return
	}
	r.started[way], r.pending[way] = true, true
	id, isKnown := r.known[way]
	// Where we do not know who answers, it may be any member that is leaving or has left.
	couldBeLeaver := !isKnown && (len(r.hints.Leaving) > 0 || r.optional[way])
	mayBeRemoved := slices.Contains(r.hints.Leaving, id) || couldBeLeaver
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
	if list == nil || !list.linearizable {
		return false
	}
	if expected := r.hints.ClusterID; expected != 0 && list.cluster != expected {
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
		// A started member that matches no host could be at the end of any tunnel.
		unrouted := len(m.ClientURLs) > 0 && len(r.routes[m.ID]) == 0
		mayLead := leads || unrouted && way.node != ""
		if mayLead && !r.returning(m) && r.judge(m, list).Health != plan.Healthy {
			return true
		}
		leadsToListed = leadsToListed || leads
	}
	// The member that used to answer here is not listed, although nobody is removing it. Then the
	// list may come from a server that has split off, and only this route can show the real cluster.
	if id := r.known[way]; id != 0 && !list.lists(id) && !slices.Contains(r.hints.Leaving, id) {
		return true
	}
	// A second cluster could be behind an endpoint, or behind a route that leads to no listed
	// member. Each is waited for once, and again if the cluster that answers has changed.
	mayHideCluster := slices.Contains(r.seeds, way) || !leadsToListed
	sameCluster := list.cluster == r.lastCluster || list.cluster == r.hints.ClusterID
	ruledOut := r.optional[way] && sameCluster
	return mayHideCluster && !ruledOut
}

// returning reports whether the member is a learner on a host that was removed.
func (r *round) returning(m plan.Member) bool {
	retired := func(url string) bool { return slices.Contains(r.hints.RetiredPeers, url) }
	return m.Role == plan.Learner && slices.ContainsFunc(m.PeerURLs, retired)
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
		answered := i >= 0
		stranger := answered && (list == nil || differentClusters(&r.answers[i], list))
		l.member = r.known[way]
		// Changes are sent only where answered is set, and so never to another cluster.
		l.answered = answered && !stranger
		// Every round waits for a stranger, so that it is reported for as long as it is there.
		l.optional = !stranger
		if seen.Linearizable && !list.lists(l.member) {
			l.member = 0
		}
	}
	r.mu.Unlock()
	for _, l := range unused {
		l.hangUp()
	}
}
