// Package address compares network addresses by meaning, not by spelling. It uses
// only the standard library, so that the planner may import it.
package address

import (
	"net/netip"
	"net/url"
	"strings"
)

// Canonical gives a bare IP address or DNS name its one spelling.
func Canonical(address string) string {
	if strings.Contains(address, ":") {
		if ip, err := netip.ParseAddr(strings.Trim(address, "[]")); err == nil {
			return ip.Unmap().WithZone("").String()
		}
	}
	return strings.ToLower(strings.TrimSuffix(address, "."))
}

// Host returns the canonical host of a URL, a HOST:PORT or a bare address.
func Host(location string) string {
	if _, err := netip.ParseAddr(location); err == nil {
		return Canonical(location)
	}
	if !strings.Contains(location, "://") {
		location = "//" + location
	}
	u, err := url.Parse(location)
	if err != nil {
		return ""
	}
	return Canonical(u.Hostname())
}
