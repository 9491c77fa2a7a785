package plan

import (
	"slices"

	"github.com/offramp/offramp/internal/address"
)

// checkAPI keeps the Kubernetes API reachable. It has nothing to say about a target whose
// API server is shown to be lost already, or is about to be whatever we do.
func (r *removal) checkAPI() *obstacle {
	if !r.mayServeAPI() || r.urgent() {
		return nil
	}
	o := first(r.checkLastAPIServer, r.checkEndpoints)
	switch {
	case o == nil || !r.hostStopped():
		return o
	case r.seemsToServe():
		return wait(HostStillRuns, r.object(), "wait a minute; if it lasts, check that the right host was stopped",
			r.name()+" is said to be stopped, but its API server still seems to work, and "+o.Message)
	}
	return nil
}

func (r *removal) mayServeAPI() bool {
	h, s := r.host, r.seat
	if h == nil {
		// Deleting a Node does not stop its API server.
		if !r.HostsKnown || s == nil || s.Role != Voter || s.dead {
			return false
		}
		return r.publishedAt(s) || !r.publishes()
	}
	return h.APIServer && h.Life != Vanishing && !r.datastoreLost(h) && !r.wentDown(h)
}

// wentDown reports whether the host's kubelet is down, and its API server or member with it.
func (v *view) wentDown(h *Host) bool {
	if s := v.seatOf(h); !v.publishes() {
		return h.kubeletDown() && s != nil && s.dead
	}
	return h.kubeletDown() && (!v.published(h) || v.addressShared(h))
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
	var advertised []string
	known := v.find(v.publishedAt) != nil
	for i := range v.Hosts {
		if h := &v.Hosts[i]; h.APIServer {
			advertised, known = append(advertised, h.APIAddress), known || v.published(h)
		}
	}
	shared := len(advertised) > 1 && advertised[0] != "" && len(slices.Compact(advertised)) == 1
	return !shared && (known || len(v.Published) == 1)
}

func (v *view) published(h *Host) bool {
	if h.APIAddress != "" {
		return slices.ContainsFunc(v.Published, func(a string) bool { return address.Canonical(a) == address.Canonical(h.APIAddress) })
	}
	s := v.seatOf(h)
	return slices.ContainsFunc(v.Published, h.has) || s != nil && v.publishedAt(s)
}

func (v *view) publishedAt(s *seat) bool { return slices.ContainsFunc(v.Published, s.at) }

// seemsToServe reports whether the best sign there is shows the target's API server working.
func (r *removal) seemsToServe() bool {
	switch h := r.host; {
	case h == nil:
		return r.publishes() && r.publishedAt(r.seat)
	case r.publishes():
		return r.published(h)
	default:
		return h.API == Healthy && h.Life != Stopped
	}
}

// apiWorks reports whether the host's API server is shown to work now. Its pod and Node go
// on saying Ready for most of a minute after it fails, and are believed only where the
// cluster publishes nothing better. Failing to read what it publishes proves nothing.
func (v *view) apiWorks(h *Host) bool {
	switch {
	case h.API == Unhealthy || h.Restarting || v.PublishedProblem != "" || !v.datastoreWorks(h):
		return false
	case !v.publishes():
		return h.API == Healthy
	}
	// A Node that is down may have lost its address to another, unless its member is proven there.
	return v.published(h) && (v.seatOf(h) != nil && v.seatOf(h).Health == Healthy || !v.addressShared(h))
}

func (v *view) addressShared(h *Host) bool {
	return slices.ContainsFunc(v.Hosts, func(other Host) bool {
		return other.Name != h.Name && other.APIServer && slices.ContainsFunc(v.Published, func(a string) bool { return h.has(a) && other.has(a) })
	})
}

// departing reports whether the host's own removal has reached the point where it may stop.
func (v *view) departing(h *Host) bool {
	e, s := v.entryOf(h), v.seatOf(h)
	return e != nil && e.committed() || s != nil && s.mayGo
}

// keepsAPI reports whether another host runs an API server that works and stays.
func (r *removal) keepsAPI(h *Host) bool {
	return h != r.host && h.APIServer && !r.leaving(h) && !r.departing(h) && r.apiWorks(h) &&
		(r.seat == nil || !slices.Contains(r.seat.disputed, h) || r.seat.dead)
}

func (r *removal) checkLastAPIServer() *obstacle {
	listed := slices.ContainsFunc(r.Hosts, func(h Host) bool { return h.APIServer })
	if !listed && !r.publishes() && r.PublishedProblem == "" {
		return nil // Nothing at all is known of this cluster's API servers.
	}
	// A server with no Node shows only by its member and its published address.
	if r.find(func(s *seat) bool { return s != r.seat && s.host == nil && s.counts && !s.mayGo && r.publishedAt(s) }) != nil {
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
	message := r.name() + " runs the last API server that is known to work and to stay"
	switch {
	case r.PublishedProblem != "":
		return blocked(LastAPIServer, Object{Kind: "EndpointSlice", Name: "default/kubernetes"},
			"allow offramp to get the EndpointSlice default/kubernetes", "no other API server is shown to work: "+r.PublishedProblem)
	case unproven != nil:
		return wait(LastAPIServer, hostObject(unproven.Name), "wait until the API server on "+unproven.Name+" works, or repair it", message)
	case departing != nil:
		return blocked(LastAPIServer, hostObject(departing.Name), "add another API server, or abort the removal of "+departing.Name, message)
	}
	return blocked(LastAPIServer, r.object(), "add or repair another API server first", message)
}
