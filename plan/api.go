package plan

import (
	"fmt"
	"slices"
)

// checkAPI keeps the Kubernetes API reachable. It has nothing to say about a host
// whose API server is already lost.
func (r *removal) checkAPI() *obstacle {
	h := r.host
	if h == nil || !h.APIServer || r.hostStopped() || r.leaving(h) || r.entry.Gone || r.returned() {
		return nil
	}
	if store := r.datastoreOf(h); store == Unhealthy || store == Unreachable {
		return nil
	}
	return first(r.checkLastAPIServer, r.checkEndpoints)
}

// datastoreOf gives the health of what the host's API server stores into. With
// stacked etcd that is the host's own member and no other.
func (v *view) datastoreOf(h *Host) Health {
	if s := v.seatOf(h); s != nil {
		return s.Health
	}
	switch {
	case v.disputeOver(h) != nil:
		return Unknown
	case h.Etcd && !v.ExternalDatastore:
		return Unreachable
	}
	return Healthy
}

func (r *removal) checkLastAPIServer() *obstacle {
	var unproven, departing *Host
	for i := range r.Hosts {
		h := &r.Hosts[i]
		if h == r.host || !h.APIServer || r.leaving(h) {
			continue
		}
		store, e, s := r.datastoreOf(h), r.entryOf(h), r.seatOf(h)
		switch {
		case e != nil && e.committed() || s != nil && s.mayGo:
			departing = h
		case h.API == Healthy && store == Healthy && !h.Restarting:
			return nil
		case (h.API == Healthy || h.API == Unknown) && (store == Healthy || store == Unknown):
			unproven = h
		}
	}
	message := r.name() + " runs the last API server that is known to work and to stay"
	switch {
	case unproven != nil:
		return wait(LastAPIServer, hostObject(unproven.Name), "wait until "+unproven.Name+" is Ready, or repair it", message)
	case departing != nil:
		return blocked(LastAPIServer, hostObject(departing.Name), "add another API server, or abort the removal of "+departing.Name, message)
	}
	return blocked(LastAPIServer, r.object(), "add or repair another API server first", message)
}

func (r *removal) checkEndpoints() *obstacle {
	for _, e := range r.Endpoints {
		if !r.host.serves(e) || e.Kind == ClusterEndpoint && r.policy.AllowEndpointHost {
			continue
		}
		shared := slices.ContainsFunc(r.Hosts, func(h Host) bool { return h.Name != r.host.Name && h.APIServer && h.serves(e) })
		if shared {
			continue
		}
		remedy := "point it at a load balancer or a surviving host first"
		if e.Kind == OwnConnection {
			remedy = "connect through a load balancer or a surviving host"
		}
		return blocked(EndpointIsTarget, Object{Kind: "Endpoint", Name: e.Addresses[0]}, remedy,
			fmt.Sprintf("the %s, %s, is %s itself", e.Kind, e.Addresses[0], r.name()))
	}
	return nil
}

// checkColocated protects an external etcd that has a member on the target. That
// member is not ours to remove, but stopping the host stops it too.
func (r *removal) checkColocated() *obstacle {
	if !r.ExternalDatastore || r.host == nil || r.hostStopped() || r.entry.Gone {
		return nil
	}
	s := r.find(func(s *seat) bool { return s.Role == Voter && s.on(r.host) })
	if s == nil || r.canSpare(s) || slices.ContainsFunc(r.Hosts, func(h Host) bool { return h.Name != r.host.Name && s.on(&h) }) {
		return nil
	}
	return blocked(WouldLoseQuorum, s.object(), "repair the external etcd, or remove that member by ID first",
		fmt.Sprintf("%s of the external etcd runs on %s, and cannot be spared", s, r.name()))
}
