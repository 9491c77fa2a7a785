package plan

import (
	"slices"
	"strings"
)

// Matches ties each member to the host that runs it, in the order of the member list.
//
// A recorded ID or a name identifies a member, and its peer address must not point at
// another host. Addresses get reused, so one alone is enough only for a server that has
// no other member, and never where the member bears another host's name. Evidence that
// conflicts, or fits two members, matches neither.
func Matches(state State) ([]Match, error) {
	v, err := newView(&state, Policy{}, "")
	if err != nil {
		return nil, err
	}
	return v.matches(), nil
}

func (v *view) matches() []Match {
	matches := make([]Match, 0, len(v.seats))
	for s := range v.all() {
		m := Match{Member: s.ID, By: s.by, Disputed: hostNames(s.disputed)}
		if s.host != nil {
			m.Host = s.host.Name
		}
		matches = append(matches, m)
	}
	return matches
}

// claims are the hosts that some evidence ties to one member.
type claims struct {
	// identified by recorded ID or by name.
	identified []*Host
	// located at its peer address, now or when their removal was recorded.
	located []*Host
}

func (v *view) matchSeats() error {
	v.seats = make([]seat, len(v.Etcd.Members))
	for i := range v.seats {
		s := &v.seats[i]
		s.Member = &v.Etcd.Members[i]
		for _, rawURL := range s.PeerURLs {
			p, ok := parsePeer(rawURL)
			if !ok {
				return invalid("member %s has a peer URL with no host: %q", s.ID, rawURL)
			}
			s.peers = append(s.peers, p)
		}
	}
	if v.ExternalDatastore {
		v.findColocated()
	}
	all := v.gatherClaims()
	for i, c := range all {
		if len(c.identified) > 0 {
			v.settleByIdentity(&v.seats[i], c)
		}
	}
	for i, c := range all {
		if len(c.identified) == 0 {
			v.settleByAddress(&v.seats[i], c.located, all)
		}
	}
	v.disputeDoubles()
	return nil
}

func (v *view) gatherClaims() []claims {
	all := make([]claims, len(v.seats))
	for i := range v.Hosts {
		h := &v.Hosts[i]
		if v.ExternalDatastore && !h.Etcd {
			continue // The members are somebody else's, whatever they are called.
		}
		e := v.entryOf(h)
		for j := range v.seats {
			s, c := &v.seats[j], &all[j]
			if e != nil && e.Member == s.ID || v.named(s, h) {
				c.identified = append(c.identified, h)
			}
			if s.on(h) || e != nil && e.hadPeer(s) {
				c.located = append(c.located, h)
			}
		}
	}
	return all
}

// named reports whether the member bears the host's name. A suffixed name is only a
// guess at it, so the address must agree too.
func (v *view) named(s *seat, h *Host) bool {
	switch {
	case s.Name == "":
		return false
	case strings.EqualFold(s.Name, h.MemberName), h.MemberName == "" && strings.EqualFold(s.Name, h.nodeName()):
		return !v.ExternalDatastore || s.on(h)
	}
	return v.Traits.SuffixedNames && strings.EqualFold(stem(s.Name), h.nodeName()) && s.on(h)
}

func (v *view) settleByIdentity(s *seat, c claims) {
	h := c.identified[0]
	elsewhere := len(c.located) > 0 && !slices.Contains(c.located, h)
	switch {
	case len(c.identified) > 1:
		s.disputed = c.identified
	case elsewhere:
		s.disputed = append(c.identified, c.located...)
	case v.recorded(s, h):
		v.assign(s, h)
	case h.MemberAddress != "" && !s.at(h.MemberAddress):
		s.disputed = c.identified
	case !h.server() && s.Health != Healthy:
		// A server has no role for a while as it joins. But a dead member's name may have gone to a worker.
		s.disputed = c.identified
	default:
		v.assign(s, h)
	}
}

func (v *view) settleByAddress(s *seat, located []*Host, all []claims) {
	free := slices.DeleteFunc(slices.Clone(located), func(h *Host) bool { return !h.server() })
	if len(free) == 0 && s.Name == "" {
		// A new Node with no role may be a server that is joining, or a worker that got a failed one's address.
		s.disputed = slices.DeleteFunc(located, v.hadTimeToJoin)
		return
	}
	if len(free) > 1 {
		// A shared address says little: keep only the hosts that lack a member, and had no other port.
		free = slices.DeleteFunc(free, func(h *Host) bool {
			if e := v.entryOf(h); e != nil && len(e.PeerURLs) > 0 && !e.hadPeer(s) {
				return true
			}
			return !h.Etcd || slices.ContainsFunc(all, func(c claims) bool { return slices.Contains(c.identified, h) })
		})
	}
	// Of an old host and a new one at an address, a member that runs is the new one's. One
	// that has died may be either's.
	died := s.Name != "" && !v.alive(s) && (s.Health == Unreachable || s.Contact == OutOfContact && s.Health == Unknown)
	off := func(h *Host) bool { return v.life(h) == Stopped || h.kubeletDown() }
	if !died && slices.ContainsFunc(free, func(h *Host) bool { return !off(h) }) {
		free = slices.DeleteFunc(free, off)
	}
	// A stopped host does not run a newcomer that has only its address.
	free = slices.DeleteFunc(free, func(h *Host) bool {
		return v.life(h) == Stopped && (v.namedForAnother(s, h) || s.Health == Healthy && h.Node == nil && h.Life == Stopped)
	})
	if len(free) == 1 && v.addressSuffices(s, free[0], died) {
		v.assign(s, free[0])
	} else {
		s.disputed = free
	}
}

// addressSuffices reports whether a member is the host's, although only an address says so.
// Two things that run at one address now are on one host. If one runs and the other has
// died, the first may have come since.
func (v *view) addressSuffices(s *seat, h *Host, died bool) bool {
	e := v.entryOf(h)
	switch {
	case s.Health == Healthy && h.kubeletDown():
		return false
	case e != nil && e.hadPeer(s):
		return true
	case died && h.kubeletUp() && v.life(h) != Stopped:
		return false
	}
	return !v.namedForAnother(s, h) || s.Health == Healthy && h.kubeletUp() && h.MemberName == ""
}

// namedForAnother reports whether a member that does not bear the host's name should.
// Where no member is named after a host, as with Kubespray's etcd1, names say nothing.
func (v *view) namedForAnother(s *seat, h *Host) bool {
	if e := v.entryOf(h); s.Name == "" || e != nil && e.hadPeer(s) {
		return false
	}
	return h.MemberName != "" || v.Traits.SuffixedNames && stem(s.Name) != "" ||
		v.find(func(other *seat) bool { return slices.Contains(other.by, ByName) }) != nil
}

// disputeDoubles unmatches every host that more than one member fits.
func (v *view) disputeDoubles() {
	for s := range v.all() {
		h := s.host
		if h == nil || v.find(func(other *seat) bool { return other != s && slices.Contains(other.hosts(), h) }) == nil {
			continue
		}
		s.host, s.by, s.disputed = nil, nil, []*Host{h}
	}
}

func (v *view) assign(s *seat, h *Host) {
	s.host = h
	if v.recorded(s, h) {
		s.by = append(s.by, ByRecord)
	}
	if v.named(s, h) {
		s.by = append(s.by, ByName)
	}
	if s.on(h) || len(s.by) == 0 {
		s.by = append(s.by, ByPeerAddress)
	}
}

func (v *view) recorded(s *seat, h *Host) bool {
	e := v.entryOf(h)
	return e != nil && e.Member == s.ID
}

// replacedBy reports whether the host is a newer one under the recorded name. A
// Machine stays the same host when its Node registers again.
func (e *Removal) replacedBy(h *Host) bool {
	return e.NodeUID != "" && h.uid() != "" && e.NodeUID != h.uid() && (h.Machine != h.Name || h.Name == h.NodeName)
}

func hostNames(hosts []*Host) []string {
	var names []string
	for _, h := range hosts {
		names = append(names, h.Name)
	}
	return names
}
