package etcd

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/plan"
)

const clientPort = "2379"

// route is one way to a member: an address, or a Node at the end of the tunnel.
type route struct {
	address string
	secure  bool
	node    string
}

func (r route) String() string {
	switch {
	case r.node != "":
		return "the tunnel to " + r.node
	case r.secure:
		return "https://" + r.address
	}
	return "http://" + r.address
}

// authority is the HOST:PORT for which the member's certificate is verified.
func (r route) authority() string {
	if r.node != "" {
		return net.JoinHostPort("localhost", clientPort)
	}
	return r.address
}

// parseEndpoint follows etcdctl: with no scheme, TLS is used if it is configured.
func parseEndpoint(endpoint string, haveTLS bool) (route, error) {
	text := strings.TrimSpace(endpoint)
	if !strings.Contains(text, "://") {
		scheme := "http://"
		if haveTLS {
			scheme = "https://"
		}
		text = scheme + text
	}
	u, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@"): // Not u.User, which a "/" or "#" in the password leaves empty.
		return route{}, errors.New("an endpoint holds credentials; use a client certificate")
	case err != nil, u.Hostname() == "", u.Scheme != "http" && u.Scheme != "https":
		return route{}, fmt.Errorf("the endpoint %q is not of the form https://HOST:PORT or http://HOST:PORT", endpoint)
	}
	port := u.Port()
	if port == "" {
		port = clientPort
	}
	return route{address: net.JoinHostPort(strings.ToLower(u.Hostname()), port), secure: u.Scheme == "https"}, nil
}

// seedRoutes are where an observation starts, and whether each leads to a retired host.
// They are the endpoints, or else the external datastore's URLs, or else the etcd hosts.
func (c *Client) seedRoutes(hints Hints) map[route]bool {
	routes := map[route]bool{}
	for _, seed := range c.seeds {
		routes[seed] = false
	}
	if len(routes) > 0 {
		return routes
	}
	for _, endpoint := range hints.datastore() {
		if r, err := parseEndpoint(endpoint, c.config.TLS != nil); err == nil {
			routes[r] = false
		}
	}
	if len(routes) > 0 {
		return routes
	}
	for _, h := range hints.hosts() {
		at := h.MemberAddress
		if i := slices.IndexFunc(h.Addresses, address.IsIP); i >= 0 && at == "" {
			at = h.Addresses[i]
		}
		switch retired := slices.Contains(hints.Retired, h.Name); {
		case !h.Etcd || h.Life == plan.Stopped:
		case c.config.Tunnel != nil && h.Node != nil:
			routes[tunnelTo(h)] = retired
		case c.config.Tunnel == nil && at != "":
			routes[route{address: net.JoinHostPort(at, clientPort), secure: true}] = retired
		}
	}
	return routes
}

func tunnelTo(h plan.Host) route { return route{node: h.NodeName, secure: true} }

// memberRoutes are the ways to each started member of a list.
func (c *Client) memberRoutes(members []plan.Member, hints Hints) map[plan.MemberID][]route {
	routes := make(map[plan.MemberID][]route, len(members))
	if c.config.Tunnel == nil || len(hints.datastore()) > 0 {
		for _, m := range members {
			for _, clientURL := range m.ClientURLs {
				// A URL that we cannot dial, such as a Unix socket, leaves the member Unknown.
				if r, err := parseEndpoint(clientURL, true); err == nil {
					routes[m.ID] = append(routes[m.ID], r)
				}
			}
		}
		return routes
	}
	hosts := hints.hosts()
	// The planner reports an invalid state; here it only means no routes.
	matches, _ := plan.Matches(plan.State{Traits: hints.Traits, Hosts: hosts, Etcd: plan.Etcd{Members: members}})
	for _, m := range matches {
		if i := slices.IndexFunc(hosts, func(h plan.Host) bool { return h.Name == m.Host && h.Node != nil }); i >= 0 {
			routes[m.Member] = []route{tunnelTo(hosts[i])}
		}
	}
	return routes
}
