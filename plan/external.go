package plan

import (
	"fmt"
	"slices"

	"github.com/offramp/offramp/internal/address"
)

// An "external" etcd often runs on the control-plane hosts themselves, as Kubespray
// installs it. Stopping such a host stops a voter, so its member goes with it like any other.

func (v *view) datastoreEndpoints() (endpoints []Endpoint) {
	for _, e := range v.Endpoints {
		if e.Kind == DatastoreEndpoint {
			endpoints = append(endpoints, e)
		}
	}
	return endpoints
}

// findColocated makes etcd hosts of the servers that run a member of the external etcd, or
// that the API servers expect to, and of no others.
func (v *view) findColocated() {
	endpoints := v.datastoreEndpoints()
	for s := range v.all() {
		// Its client address, and whatever name that goes by, locate it as well as its peer address does.
		for _, e := range endpoints {
			for _, a := range e.Addresses {
				if s.behind(e) && !s.at(a) && !address.IsLocal(a) {
					s.peers = append(s.peers, peer{host: address.Canonical(a)})
				}
			}
		}
	}
	state := *v.State
	state.Hosts = slices.Clone(state.Hosts)
	v.State = &state
	// The endpoints are not always updated when a member is added. With no member list to
	// go by, one member beside an API server means that there may be one beside any.
	atEndpoint := func(h Host) bool { return h.server() && slices.ContainsFunc(endpoints, h.serves) }
	anywhere := len(v.seats) == 0 && slices.ContainsFunc(v.Hosts, atEndpoint)
	onLoopback := slices.ContainsFunc(endpoints, func(e Endpoint) bool { return address.IsLocal(e.Addresses[0]) })
	for i := range v.Hosts {
		h := &v.Hosts[i]
		if !h.server() {
			continue
		}
		op := v.removalOf(h)
		ran := op != nil && op.Member != 0
		runs := v.some(func(s *seat) bool { return s.on(h) })
		unplaced := len(endpoints) > 0 && h.Node != nil && len(h.Addresses) == 0 // Any endpoint may be its own.
		h.Etcd = ran || runs || atEndpoint(*h) || onLoopback || anywhere || unplaced
	}
}

// behind reports whether the endpoint is one of the member's client URLs.
func (s *seat) behind(e Endpoint) bool { return e.among(s.ClientURLs) }

func (e Endpoint) among(urls []string) bool {
	return slices.ContainsFunc(urls, func(rawURL string) bool {
		p, ok := parsePeer(rawURL)
		return ok && p.port == e.Port && slices.ContainsFunc(e.Addresses, func(a string) bool { return address.Canonical(a) == p.host })
	})
}

// configured reports whether the API servers are told to use this very member.
func (v *view) configured(s *seat) bool { return slices.ContainsFunc(v.datastoreEndpoints(), s.behind) }

// onDatastorePort tells the API servers' etcd from a second one on the same hosts, such as that for events.
func (v *view) onDatastorePort(s *seat) bool {
	return slices.ContainsFunc(v.datastoreEndpoints(), func(e Endpoint) bool {
		return slices.ContainsFunc(s.ClientURLs, func(rawURL string) bool {
			p, _ := parsePeer(rawURL)
			return p.port == e.Port
		})
	})
}

// outlivesMember reports whether the host's API server can work without the host's own member.
func (v *view) outlivesMember(h *Host) bool { return !v.ownsMembers || h.AnyMember }

// checkDatastore leaves the API servers a way to their external etcd.
func (r *removal) checkDatastore() *obstacle {
	endpoints := r.datastoreEndpoints()
	switch {
	case len(endpoints) == 0:
		return nil
	case r.seat == nil:
		// A name that does not resolve may hide a member on the target.
		for _, e := range endpoints {
			if o := r.checkResolves(e); o != nil && r.host != nil && r.op.Member == 0 {
				return o
			}
		}
		return nil
	case r.seat.dead || !r.configured(r.seat):
		return nil
	}
	for _, e := range endpoints {
		// One that is no member's may be a balancer, but it may also be left from a member that has gone.
		if r.some(func(s *seat) bool { return s != r.seat && s.behind(e) && s.stays() }) {
			return nil
		}
	}
	return blocked(EndpointIsTarget, r.object(),
		fmt.Sprintf("of the members that the API servers are told to use, only %s works and stays", r.seat),
		"list the other members as the API servers' etcd endpoints first, and in kubeadm-config")
}
