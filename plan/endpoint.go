package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/address"
)

// checkEndpoints keeps the one host that an address of the API leads to. Other API servers
// are of no use to clients, or to us, that know only that address.
func (r *removal) checkEndpoints() *obstacle {
	for _, e := range r.Endpoints {
		allowed := e.Kind == ClusterEndpoint && r.policy.AllowEndpointHost
		// An absence is recorded before the host goes down, so it does not need our connection to last.
		if e.Kind == DatastoreEndpoint || allowed || e.Kind == OwnConnection && r.isAbsence() {
			continue
		}
		if o := r.checkEndpoint(e); o != nil {
			return r.forAPI(o)
		}
	}
	return nil
}

func (r *removal) checkEndpoint(e Endpoint) *obstacle {
	if !r.serves(e) {
		return cmp.Or(r.checkResolves(e), r.checkPlaced(e))
	}
	for i := range r.Hosts {
		if h := &r.Hosts[i]; r.tiedTo(e, h) && r.keepsAPI(h) {
			return nil
		}
	}
	remedy := "point it at a load balancer or a surviving host first"
	if e.Kind == OwnConnection {
		remedy = "connect through a load balancer or a surviving host"
	}
	return blocked(EndpointIsTarget, e.object(), fmt.Sprintf("the %s, %s, is %s itself", e.Kind, e.Addresses[0], r.name()), remedy)
}

// serves reports whether the endpoint leads to the target. Its member shows that too, so
// the rule outlasts a Node that was deleted or has lost its addresses.
func (r *removal) serves(e Endpoint) bool {
	if r.host != nil && r.tiedTo(e, r.host) {
		return true
	}
	s := r.seat
	if s == nil || s.dead {
		return false
	}
	return slices.ContainsFunc(e.Addresses, func(a string) bool {
		byAddress := s.at(a) && !address.IsLocal(a)
		byName := r.host == nil && strings.EqualFold(r.baseName(s), a)
		return byAddress || byName
	})
}

// checkResolves keeps a target that an endpoint might lead to, for all that we can tell.
func (r *removal) checkResolves(e Endpoint) *obstacle {
	if e.Lookup == "" || r.policy.AllowEndpointHost || !r.unresolved(e) {
		return nil
	}
	o := wait(EndpointUnresolved, e.object(),
		fmt.Sprintf("the %s, %s, does not resolve from here, so it may be %s itself", e.Kind, e.Addresses[0], r.name()),
		"make the name resolve from here or, if you know where it leads, allow the endpoint's host to go")
	if e.Lookup == NameUnknown {
		o.verdict = Blocked
	}
	return o
}

// checkPlaced keeps a target whose own addresses are not known, unless the endpoint is another host's.
func (r *removal) checkPlaced(e Endpoint) *obstacle {
	unplaced := r.host != nil && r.host.Node != nil && len(r.addresses()) == 0
	if !unplaced || r.someHostServes(e) {
		return nil
	}
	return missing(fmt.Sprintf("the addresses of %s, one of which may be the %s", r.name(), e.Kind))
}

// unresolved reports whether the endpoint is only a name, and no host's.
func (v *view) unresolved(e Endpoint) bool {
	return !slices.ContainsFunc(e.Addresses, address.IsIP) && !v.someHostServes(e)
}

func (v *view) someHostServes(e Endpoint) bool {
	return slices.ContainsFunc(v.Hosts, func(h Host) bool { return h.serves(e) })
}

func (e Endpoint) object() Object { return Object{Kind: "Endpoint", Name: e.Addresses[0]} }
