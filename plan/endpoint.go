package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/address"
)

// checkEndpoints holds the one host that an address of the API leads to.
func (r *removal) checkEndpoints() *obstacle {
	for _, e := range r.Endpoints {
		if e.Kind == DatastoreEndpoint || e.Kind == ClusterEndpoint && r.policy.AllowEndpointHost {
			continue
		}
		if !r.serves(e) {
			if o := cmp.Or(r.checkResolves(e), r.checkPlaced(e)); o != nil {
				return o
			}
			continue
		}
		if slices.ContainsFunc(r.Hosts, func(h Host) bool { return h.serves(e) && r.keepsAPI(r.hostNamed(h.Name)) }) {
			continue
		}
		remedy := "point it at a load balancer or a surviving host first"
		if e.Kind == OwnConnection {
			remedy = "connect through a load balancer or a surviving host"
		}
		return blocked(EndpointIsTarget, e.object(), remedy, fmt.Sprintf("the %s, %s, is %s itself", e.Kind, e.Addresses[0], r.name()))
	}
	return nil
}

// serves reports whether the endpoint leads to the target. Its member shows that too, so
// the rule outlasts a Node that was deleted or has lost its addresses.
func (r *removal) serves(e Endpoint) bool {
	if r.host != nil && r.host.serves(e) {
		return true
	}
	s := r.seat
	return s != nil && !s.dead && slices.ContainsFunc(e.Addresses, func(a string) bool {
		return s.at(a) && !address.IsLocal(a) || r.host == nil && strings.EqualFold(r.baseName(s), a)
	})
}

// checkResolves holds a target that an endpoint might lead to, for all that we can tell.
func (r *removal) checkResolves(e Endpoint) *obstacle {
	if e.Lookup == "" || r.policy.AllowEndpointHost || !r.unresolved(e) {
		return nil
	}
	o := wait(EndpointUnresolved, e.object(), "make the name resolve from here or, if you know where it leads, allow the endpoint's host to go",
		fmt.Sprintf("the %s, %s, does not resolve from here, so it may be %s itself", e.Kind, e.Addresses[0], r.name()))
	if e.Lookup == NameUnknown {
		o.verdict = Blocked
	}
	return o
}

// checkPlaced holds a target whose own addresses are not known, unless the endpoint is another host's.
func (r *removal) checkPlaced(e Endpoint) *obstacle {
	if r.host == nil || r.host.Node == nil || len(r.addresses()) > 0 || slices.ContainsFunc(r.Hosts, func(h Host) bool { return h.serves(e) }) {
		return nil
	}
	return r.missing(fmt.Sprintf("the addresses of %s, one of which may be the %s", r.name(), e.Kind))
}

// unresolved reports whether the endpoint is only a name, and no host's.
func (v *view) unresolved(e Endpoint) bool {
	return !slices.ContainsFunc(e.Addresses, address.IsIP) && !slices.ContainsFunc(v.Hosts, func(h Host) bool { return h.serves(e) })
}

func (e Endpoint) object() Object { return Object{Kind: "Endpoint", Name: e.Addresses[0]} }

// unchecked says what bears on the removal of a host that runs, and could not be seen.
func (r *removal) unchecked() []string {
	if r.host == nil || r.hostStopped() || !r.HostsKnown {
		return nil
	}
	what := slices.Clone(r.Unchecked)
	for _, e := range r.Endpoints {
		if r.unresolved(e) && r.checkResolves(e) == nil {
			what = append(what, fmt.Sprintf("it is not known where the %s, %s, leads", e.Kind, e.Addresses[0]))
		}
	}
	if r.ExternalDatastore && len(r.seats) == 0 && !r.host.Etcd {
		what = append(what, "the external datastore was not seen; nothing shows a part of it to run on "+r.name())
	}
	return what
}
