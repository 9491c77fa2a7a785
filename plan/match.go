package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/address"
)

// Match ties a member to the host that runs it.
type Match struct {
	Member MemberID `json:"member"`
	// Host is empty when no host clearly matches the member.
	Host string `json:"host,omitempty"`
	// By is the evidence for Host.
	By []Clue `json:"by,omitempty"`
	// Disputed names the hosts between which the evidence does not decide.
	Disputed []string `json:"disputed,omitempty"`
	// Vital says that the member is a voter that answers, in a cluster with no failure to spare.
	Vital bool `json:"vital,omitempty"`
}

// Clue is one piece of evidence for a [Match].
type Clue string

// The clues.
const (
	ByRecord      Clue = "record"
	ByName        Clue = "name"
	ByPeerAddress Clue = "peer address"
)

// Matches ties each member to the host that runs it, in the order of the member list. The
// placeholder has no host, and is left out.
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
	noneSpare := v.roster.quorum().Spare() == 0
	for s := range v.all() {
		m := Match{Member: s.ID, By: s.by, Disputed: hostNames(s.disputed), Vital: noneSpare && s.Role == Voter && s.answers()}
		if s.host != nil {
			m.Host = s.host.Name
		}
		matches = append(matches, m)
	}
	return matches
}

// leads are the hosts that some evidence ties to one member.
type leads struct {
	// identified by recorded ID or by name.
	identified []*Host
	// located at its peer address, now or when their removal was recorded.
	located []*Host
}

func (v *view) matchSeats() error {
	v.seats = make([]seat, 0, len(v.Etcd.Members))
	for i := range v.Etcd.Members {
		if m := &v.Etcd.Members[i]; m.IsPlaceholder() {
			v.placeholder = m.ID
		} else {
			v.seats = append(v.seats, seat{Member: m})
		}
	}
	for s := range v.all() {
		for _, rawURL := range s.PeerURLs {
			p, ok := parsePeer(rawURL)
			if !ok {
				return invalid("member %s has a peer URL with no host: %q", s.ID, rawURL)
			}
			s.peers = append(s.peers, p)
		}
	}
	if !v.ownsMembers {
		v.findColocated()
	}
	all := v.gatherLeads()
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

func (v *view) gatherLeads() []leads {
	all := make([]leads, len(v.seats))
	for i := range v.Hosts {
		h := &v.Hosts[i]
		if !v.ownsMembers && !h.Etcd {
			continue // The members are somebody else's, whatever they are called.
		}
		op := v.removalOf(h)
		for j := range v.seats {
			s, c := &v.seats[j], &all[j]
			if op.recorded(s) || v.named(s, h) {
				c.identified = append(c.identified, h)
			}
			if s.on(h) || op.hadPeer(s) {
				c.located = append(c.located, h)
			}
		}
	}
	return all
}

// named reports whether the member bears the host's name. A suffixed name is only a
// guess at it, so the address must agree too.
func (v *view) named(s *seat, h *Host) bool {
	if s.Name == "" {
		return false
	}
	if strings.EqualFold(s.Name, cmp.Or(h.MemberName, h.nodeName())) {
		return v.ownsMembers || s.on(h) // The names in somebody else's etcd may be like ours by chance.
	}
	return v.Traits.SuffixedNames && strings.EqualFold(address.MemberStem(s.Name), h.nodeName()) && s.on(h)
}

func (v *view) settleByIdentity(s *seat, c leads) {
	h := c.identified[0]
	elsewhere := len(c.located) > 0 && !slices.Contains(c.located, h)
	switch {
	case len(c.identified) > 1:
		s.disputed = c.identified
	case elsewhere:
		s.disputed = append(c.identified, c.located...)
	case v.removalOf(h).recorded(s):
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

// settleByAddress matches a member that nothing identifies. It sets aside the hosts that cannot
// be the member's, and takes the one that remains only if an address is enough in its case.
func (v *view) settleByAddress(s *seat, located []*Host, all []leads) {
	free := slices.DeleteFunc(slices.Clone(located), func(h *Host) bool { return !h.server() })
	if len(free) == 0 && s.Name == "" {
		// A new Node with no role may be a server that is joining, or a worker that got a failed one's address.
		s.disputed = slices.DeleteFunc(located, v.hadTimeToJoin)
		return
	}
	if len(free) > 1 {
		free = slices.DeleteFunc(free, func(h *Host) bool { return v.accountedFor(h, s, all) })
	}
	// Of an old host and a new one at an address, a member that runs is the new one's. One
	// that has died may be either's.
	off := func(h *Host) bool { return v.life(h) == Stopped || h.kubeletDown() }
	if !v.seemsToHaveDied(s) && slices.ContainsFunc(free, func(h *Host) bool { return !off(h) }) {
		free = slices.DeleteFunc(free, off)
	}
	// A stopped host does not run a newcomer that has only its address.
	free = slices.DeleteFunc(free, func(h *Host) bool {
		outlivedHost := s.Health == Healthy && h.Node == nil && h.Life == Stopped
		return outlivedHost || v.life(h) == Stopped && v.namedForAnother(s, h)
	})
	if len(free) == 1 && v.addressSuffices(s, free[0]) {
		v.assign(s, free[0])
	} else {
		s.disputed = free
	}
}

// accountedFor reports whether a host that shares its address with others is known to run
// no member, or another member than s.
func (v *view) accountedFor(h *Host, s *seat, all []leads) bool {
	if op := v.removalOf(h); op != nil && len(op.PeerURLs) > 0 && !op.hadPeer(s) {
		return true
	}
	return !h.Etcd || slices.ContainsFunc(all, func(c leads) bool { return slices.Contains(c.identified, h) })
}

// seemsToHaveDied reports whether a member that once ran answers neither us nor, as far as we know, its peers.
func (v *view) seemsToHaveDied(s *seat) bool {
	lostToPeers := s.Health == Unknown && s.Contact == OutOfContact
	return s.Name != "" && !v.alive(s) && (s.Health == Unreachable || lostToPeers)
}

// addressSuffices reports whether a member is the host's, although only an address says so.
// Two things that run at one address now are on one host. If one runs and the other has
// died, the first may have come since.
func (v *view) addressSuffices(s *seat, h *Host) bool {
	switch {
	case s.Health == Healthy && h.kubeletDown():
		return false
	case v.removalOf(h).hadPeer(s):
		return true
	case v.seemsToHaveDied(s) && h.kubeletUp() && v.life(h) != Stopped:
		return false
	case s.Health == Healthy && h.kubeletUp() && h.MemberName == "":
		return true
	}
	return !v.namedForAnother(s, h)
}

// namedForAnother reports whether a member that does not bear the host's name should.
// Where no member is named after a host, as with Kubespray's etcd1, names say nothing.
func (v *view) namedForAnother(s *seat, h *Host) bool {
	if s.Name == "" || v.removalOf(h).hadPeer(s) {
		return false
	}
	suffixed := v.Traits.SuffixedNames && address.MemberStem(s.Name) != ""
	return h.MemberName != "" || suffixed || v.some(func(other *seat) bool { return slices.Contains(other.by, ByName) })
}

// disputeDoubles unmatches every host that more than one member fits.
func (v *view) disputeDoubles() {
	for s := range v.all() {
		h := s.host
		if h != nil && v.some(func(other *seat) bool { return other != s && slices.Contains(other.hosts(), h) }) {
			s.host, s.by, s.disputed = nil, nil, []*Host{h}
		}
	}
}

func (v *view) assign(s *seat, h *Host) {
	s.host = h
	if v.removalOf(h).recorded(s) {
		s.by = append(s.by, ByRecord)
	}
	if v.named(s, h) {
		s.by = append(s.by, ByName)
	}
	if s.on(h) || len(s.by) == 0 {
		s.by = append(s.by, ByPeerAddress)
	}
}

// recorded reports whether the operation, which may be nil, has the member's ID.
func (op *Operation) recorded(s *seat) bool { return op != nil && op.Member == s.ID }

func hostNames(hosts []*Host) []string {
	var names []string
	for _, h := range hosts {
		names = append(names, h.Name)
	}
	return names
}
