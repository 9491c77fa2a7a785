package plan

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// peer is a parsed peer URL.
type peer struct{ host, port string }

func parsePeer(rawURL string) (peer, bool) {
	u, err := url.Parse(rawURL)
	if err != nil || u.Hostname() == "" {
		return peer{}, false
	}
	return peer{host: canonical(u.Hostname()), port: u.Port()}, true
}

// canonical gives each address one spelling, so that equal strings are equal addresses.
func canonical(address string) string {
	if strings.Contains(address, ":") {
		if ip, err := netip.ParseAddr(strings.Trim(address, "[]")); err == nil {
			return ip.Unmap().WithZone("").String()
		}
	}
	return strings.ToLower(strings.TrimSuffix(address, "."))
}

func (s *seat) at(address string) bool {
	address = canonical(address)
	return slices.ContainsFunc(s.peers, func(p peer) bool { return p.host == address })
}

func (s *seat) on(h *Host) bool {
	return slices.ContainsFunc(h.Addresses, s.at) || h.MemberAddress != "" && s.at(h.MemberAddress)
}

// hadPeer reports whether s listens where the removal's member did.
func (e *Removal) hadPeer(s *seat) bool {
	return slices.ContainsFunc(e.PeerURLs, func(rawURL string) bool {
		p, ok := parsePeer(rawURL)
		return ok && slices.Contains(s.peers, p)
	})
}

// serves reports whether the endpoint leads to the host.
func (h *Host) serves(e Endpoint) bool {
	return slices.ContainsFunc(e.Addresses, func(address string) bool {
		address = canonical(address)
		return strings.EqualFold(h.nodeName(), address) ||
			slices.ContainsFunc(h.Addresses, func(own string) bool { return canonical(own) == address })
	})
}

// stem strips exactly one "-" and 8 hex digits. It returns "" if there is no such suffix.
func stem(name string) string {
	const digits = 8
	i := len(name) - digits - 1
	if i < 1 || name[i] != '-' || strings.Trim(name[i+1:], "0123456789abcdefABCDEF") != "" {
		return ""
	}
	return name[:i]
}
