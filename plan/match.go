package plan

import (
	"slices"
	"strings"
)

// Matches ties each member to the host that runs it, in the order of the member list.
//
// A recorded ID or a name identifies a member, and its peer address must not point
// at another host. An address alone is enough only for a host that has no other
// member. Evidence that conflicts, or fits two members, matches neither.
func Matches(state State) ([]Match, error) {
	v, err := newView(&state, Policy{}, nil)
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
		return nil // The members are somebody else's, whatever they are called.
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
		return true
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
	case h.MemberAddress != "" && !s.at(h.MemberAddress) && !v.recorded(s, h):
		s.disputed = c.identified
	default:
		v.assign(s, h)
	}
}

func (v *view) settleByAddress(s *seat, located []*Host, all []claims) {
	free := located
	if len(located) > 1 {
		// A shared address says little: keep only the hosts that lack a member, and had no other port.
		free = slices.DeleteFunc(slices.Clone(located), func(h *Host) bool {
			if e := v.entryOf(h); e != nil && len(e.PeerURLs) > 0 && !e.hadPeer(s) {
				return true
			}
			return !h.Etcd || slices.ContainsFunc(all, func(c claims) bool { return slices.Contains(c.identified, h) })
		})
	}
	// Addresses are reused. A stopped host yields to a live one, and runs nothing that answers.
	isStopped := func(h *Host) bool { return v.life(h) == Stopped }
	if live := slices.DeleteFunc(slices.Clone(free), isStopped); len(live) > 0 || s.Health == Healthy {
		free = live
	}
	if len(free) != 1 {
		s.disputed = free
		return
	}
	h := free[0]
	e := v.entryOf(h)
	otherName := s.Name != "" && h.MemberName != "" && (e == nil || !e.hadPeer(s))
	if otherName || s.Health == Healthy && h.kubeletDown() {
		s.disputed = free
		return
	}
	v.assign(s, h)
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
