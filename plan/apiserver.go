package plan

import (
	"slices"

	"github.com/offramp/offramp/internal/address"
)

// servesAPI reports whether the API could lose anything by this removal. It cannot if the
// target's API server is shown to be lost already, or is about to be whatever we do.
func (r *removal) servesAPI() bool {
	h, s := r.host, r.seat
	switch {
	case r.urgent():
		return false
	case r.hostStopped() && !r.seemsToServe():
		return false
	case h != nil:
		return h.APIServer && h.Life != Vanishing && !r.datastoreLost(h) && !r.wentDown(h)
	case !r.HostsKnown || s == nil || s.Role != Voter || s.dead:
		return false
	}
	// Deleting a Node does not stop its API server, so only the published addresses can rule one out.
	return r.publishedAt(s) || !r.publishes()
}

// forAPI softens an obstacle for a host that is said to be off. Its published address takes
// some seconds to go, and if it does go, there is nothing left to protect.
func (r *removal) forAPI(o *obstacle) *obstacle {
	if o == nil || !r.hostStopped() {
		return o
	}
	return wait(HostStillRuns, r.object(), r.name()+" is said to be stopped, but its API server still seems to work, and "+o.Message,
		"wait a minute; if it lasts, check that the right host was stopped")
}

// checkLastAPIServer keeps the target unless another API server is shown to work and to stay.
func (r *removal) checkLastAPIServer() *obstacle {
	listed := slices.ContainsFunc(r.Hosts, func(h Host) bool { return h.APIServer })
	if !listed && !r.publishes() && r.PublishedProblem == "" {
		return nil // Nothing at all is known of this cluster's API servers.
	}
	// A server with no Node shows only by its member and its published address.
	if r.some(func(s *seat) bool { return s != r.seat && s.host == nil && s.stays() && r.publishedAt(s) }) {
		return nil
	}
	var unproven, departing *Host
	for i := range r.Hosts {
		switch h := &r.Hosts[i]; {
		case h == r.host || !h.APIServer || r.leaving(h):
		case r.keepsAPI(h):
			return nil
		case r.departing(h):
			departing = h
		case h.API != Unhealthy && h.API != Unreachable && !r.datastoreLost(h):
			unproven = h
		}
	}
	return r.forAPI(r.explainLastAPIServer(unproven, departing))
}

func (r *removal) explainLastAPIServer(unproven, departing *Host) *obstacle {
	message := r.name() + " runs the last API server that is known to work and to stay"
	switch {
	case r.PublishedProblem != "":
		return blocked(LastAPIServer, Object{Kind: "EndpointSlice", Name: "default/kubernetes"},
			"no other API server is shown to work: "+r.PublishedProblem, "allow offramp to get the EndpointSlice default/kubernetes")
	case unproven != nil:
		return wait(LastAPIServer, hostObject(unproven.Name), message, "wait until the API server on "+unproven.Name+" works, or repair it")
	case departing != nil:
		return blocked(LastAPIServer, hostObject(departing.Name), message, "add another API server, or abort the removal of "+departing.Name)
	}
	return blocked(LastAPIServer, r.object(), message, "add or repair another API server first")
}

// keepsAPI reports whether another host runs an API server that works and stays.
func (r *removal) keepsAPI(h *Host) bool {
	// If the member that we remove may be this host's, its API server would go with it.
	mayRunTarget := r.seat != nil && !r.seat.dead && slices.Contains(r.seat.disputed, h)
	stays := !r.leaving(h) && !r.departing(h) && !mayRunTarget
	return h != r.host && h.APIServer && stays && r.apiWorks(h)
}

// departing reports whether the host's own removal has reached the point where it may stop.
func (v *view) departing(h *Host) bool {
	if op := v.removalOf(h); op != nil && op.irrevocable() {
		return true
	}
	s := v.seatOf(h)
	return s != nil && s.may(remove)
}

// apiWorks reports whether the host's API server is shown to work now. Its pod and Node go
// on saying Ready for most of a minute after it fails, and are believed only where the
// cluster publishes nothing better. Failing to read what it publishes proves nothing.
func (v *view) apiWorks(h *Host) bool {
	switch {
	case h.API == Unhealthy || v.away(h) || v.PublishedProblem != "" || !v.datastoreWorks(h):
		return false
	case !v.publishes():
		return h.API == Healthy
	}
	// A Node that is down may have lost its address to another, unless its member is proven there.
	s := v.seatOf(h)
	provenThere := s != nil && s.Health == Healthy
	return v.published(h) && (provenThere || !v.addressShared(h))
}

// seemsToServe reports whether the best sign there is shows the target's API server working.
func (r *removal) seemsToServe() bool {
	switch h := r.host; {
	case h == nil:
		return r.seat != nil && r.publishes() && r.publishedAt(r.seat)
	case r.publishes():
		return r.published(h)
	default:
		return h.API == Healthy && h.Life != Stopped
	}
}

// wentDown reports whether the host's kubelet is down, and its API server or member with
// it. The kubelet alone shows nothing, since static pods run on without it.
func (v *view) wentDown(h *Host) bool {
	if !h.kubeletDown() {
		return false
	}
	if v.publishes() {
		return !v.publishedAlone(h)
	}
	s := v.seatOf(h)
	return s != nil && s.dead
}

// datastoreLost reports whether the host's API server has only its own member, and that is dead or gone.
func (v *view) datastoreLost(h *Host) bool {
	if v.outlivesMember(h) {
		return false
	}
	if s := v.seatOf(h); s != nil {
		return s.dead || s.Role == Learner
	}
	return h.Etcd && v.disputeOver(h) == nil
}

// datastoreWorks reports whether the host's API server has a member that is proven healthy.
func (v *view) datastoreWorks(h *Host) bool {
	if v.outlivesMember(h) {
		return true
	}
	if s := v.seatOf(h); s != nil {
		return s.Health == Healthy && s.Role == Voter
	}
	return !h.Etcd && v.disputeOver(h) == nil
}

// publishes reports whether the published addresses tell one API server from another. They
// do not if all advertise the same one, or if there are several and none is known to us.
func (v *view) publishes() bool {
	if len(v.Published) == 0 {
		return false
	}
	known := v.some(v.publishedAt) || slices.ContainsFunc(v.Hosts, func(h Host) bool { return h.APIServer && v.published(&h) })
	return !v.advertiseAlike() && (known || len(v.Published) == 1)
}

// advertiseAlike reports whether there are several API servers, and all advertise one address.
func (v *view) advertiseAlike() bool {
	var advertised []string
	for i := range v.Hosts {
		if h := &v.Hosts[i]; h.APIServer {
			advertised = append(advertised, h.APIAddress)
		}
	}
	return len(advertised) > 1 && advertised[0] != "" && len(slices.Compact(advertised)) == 1
}

func (v *view) published(h *Host) bool {
	if h.APIAddress != "" {
		return slices.ContainsFunc(v.Published, func(a string) bool { return address.Canonical(a) == address.Canonical(h.APIAddress) })
	}
	s := v.seatOf(h)
	return slices.ContainsFunc(v.Published, h.has) || s != nil && v.publishedAt(s)
}

func (v *view) publishedAt(s *seat) bool { return slices.ContainsFunc(v.Published, s.at) }

// publishedAlone reports whether the host is published, at an address that can mean no other.
func (v *view) publishedAlone(h *Host) bool { return v.published(h) && !v.addressShared(h) }

func (v *view) addressShared(h *Host) bool {
	return slices.ContainsFunc(v.Hosts, func(other Host) bool {
		both := func(a string) bool { return h.has(a) && other.has(a) }
		return other.Name != h.Name && other.APIServer && slices.ContainsFunc(v.Published, both)
	})
}
