package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/address"
)

// Some providers report every address that a guest has, and so also the one that kube-vip or
// keepalived has put there for now. That one moves to a survivor by itself.

// tiedTo reports whether the endpoint leads to an address that would go with the host.
func (v *view) tiedTo(e Endpoint, h *Host) bool {
	return slices.ContainsFunc(e.Addresses, func(a string) bool { return h.goesBy(a) && !v.floats(a, h) })
}

// floats reports whether one of the host's addresses is only lent to it. That takes knowing
// its fixed address of the same family, so a host of which little is known keeps them all.
func (v *view) floats(a string, h *Host) bool {
	a = address.Canonical(a)
	fixed := v.fixedAddresses(h)
	sameFamily := func(own string) bool {
		return address.IsIP(own) && strings.Contains(own, ":") == strings.Contains(a, ":")
	}
	return address.IsIP(a) && !slices.Contains(fixed, a) && slices.ContainsFunc(fixed, sameFamily)
}

// fixedAddresses are those that the host's member and API server give as their own.
func (v *view) fixedAddresses(h *Host) []string {
	var api []string
	if !v.advertiseAlike() { // Otherwise they advertise the floating one.
		api = slices.DeleteFunc(slices.Clone(v.Published), func(a string) bool { return !h.has(a) })
		if h.APIAddress != "" {
			api = append(api, h.APIAddress)
		}
	}
	fixed := append(api, h.MemberAddress)
	if s := v.seatOf(h); s != nil {
		for _, p := range s.peers {
			fixed = append(fixed, p.host)
		}
	}
	// People also point clients at the address that a Node shows first, or at its public one.
	// Cluster API does not, since it has the endpoint before it has a host.
	floatExpected := h.Machine != "" || slices.ContainsFunc(h.Leases, isKubeVIP)
	if h.Node != nil && !floatExpected {
		fixed = append(fixed, h.Node.ExternalIPs...)
	}
	if h.Node != nil && len(h.Addresses) > 0 && (!floatExpected || len(api) == 0) {
		fixed = append(fixed, h.Addresses[0])
	}
	for i := range fixed {
		fixed[i] = address.Canonical(fixed[i])
	}
	return fixed
}

func isKubeVIP(lease string) bool { return strings.HasPrefix(lease, "plndr-") }

// floatingRemarks name an endpoint that must move when the target stops.
func (r *removal) floatingRemarks() []Finding {
	for _, e := range r.Endpoints {
		if h := r.host; e.Kind != DatastoreEndpoint && h != nil && !r.hostStopped() && h.serves(e) && !r.serves(e) {
			return []Finding{{HoldsVIP, e.object(),
				fmt.Sprintf("the %s, %s, is among the addresses of %s, and is taken to be a floating one", e.Kind, e.Addresses[0], h.Name),
				"check that it answers from a survivor once " + h.Name + " has stopped"}}
		}
	}
	return nil
}
