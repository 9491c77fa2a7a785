package plan

import (
	"net/url"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/address"
)

// peer is a parsed peer URL.
type peer struct{ host, port string }

func parsePeer(rawURL string) (peer, bool) {
	u, err := url.Parse(rawURL)
	if err != nil || u.Hostname() == "" {
		return peer{}, false
	}
	return peer{host: address.Canonical(u.Hostname()), port: u.Port()}, true
}

func (s *seat) at(a string) bool {
	a = address.Canonical(a)
	return slices.ContainsFunc(s.peers, func(p peer) bool { return p.host == a })
}

func (s *seat) on(h *Host) bool {
	return slices.ContainsFunc(h.Addresses, s.at) || h.MemberAddress != "" && s.at(h.MemberAddress)
}

// hadPeer reports whether s listens where the operation's member did, and is not named
// after some other host. The operation may be nil.
func (op *Operation) hadPeer(s *seat) bool {
	if op == nil {
		return false
	}
	if was, is := address.MemberStem(op.MemberName), address.MemberStem(s.Name); was != "" && is != "" && !strings.EqualFold(was, is) {
		return false
	}
	return slices.ContainsFunc(op.peers(), func(p peer) bool { return slices.Contains(s.peers, p) })
}

func (op *Operation) peers() (peers []peer) {
	for _, rawURL := range op.PeerURLs {
		if p, ok := parsePeer(rawURL); ok {
			peers = append(peers, p)
		}
	}
	return peers
}

func (h *Host) has(a string) bool {
	a = address.Canonical(a)
	return slices.ContainsFunc(h.Addresses, func(own string) bool { return address.Canonical(own) == a })
}

// serves reports whether the endpoint leads to the host, for now at least.
func (h *Host) serves(e Endpoint) bool {
	return slices.ContainsFunc(e.Addresses, func(a string) bool { return h.goesBy(a) })
}

func (h *Host) goesBy(a string) bool {
	return strings.EqualFold(h.nodeName(), address.Canonical(a)) || h.has(a)
}

// baseName is the name of the host that the member is named after.
func (v *view) baseName(s *seat) string {
	if base := address.MemberStem(s.Name); base != "" && v.Traits.SuffixedNames {
		return base
	}
	return s.Name
}
