// Package address compares network addresses and member names by meaning, not by
// spelling. It uses only the standard library, so that the planner may import it.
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
	return Canonical(parse(location).Hostname())
}

// Port returns the port of a URL or a HOST:PORT, or "".
func Port(location string) string { return parse(location).Port() }

// parse gives an empty URL for a location that is not valid.
func parse(location string) *url.URL {
	if !strings.Contains(location, "://") {
		location = "//" + location
	}
	if u, err := url.Parse(location); err == nil {
		return u
	}
	return &url.URL{}
}

// IsIP reports whether a bare address is an IP address, and not a name.
func IsIP(address string) bool {
	_, err := netip.ParseAddr(address)
	return err == nil
}

// IsLocal reports whether a bare address means "this host" wherever it is used.
func IsLocal(address string) bool {
	address = Canonical(address)
	return address == "localhost" || address == "127.0.0.1" || address == "::1"
}
