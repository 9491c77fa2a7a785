package membership

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/offramp/offramp/plan"
)

const resolveTimeout = time.Second

// locate completes the cluster's endpoints with the caller's and our own, and works
// out which addresses each of them leads to.
func (r *Remover) locate(ctx context.Context, endpoints []plan.Endpoint) []plan.Endpoint {
	for _, location := range r.Endpoints {
		endpoints = append(endpoints, endpointAt(plan.ClusterEndpoint, location))
	}
	if server := r.Cluster.Server(); server != "" {
		endpoints = append(endpoints, endpointAt(plan.OwnConnection, server))
	}
	resolved := map[string][]string{}
	for i := range endpoints {
		e := &endpoints[i]
		name := e.Addresses[0]
		if _, done := resolved[name]; !done {
			resolved[name] = resolve(ctx, name)
		}
		e.Addresses = append(e.Addresses, resolved[name]...)
		// The kubeconfig on a k3s or RKE2 server says 127.0.0.1, which means this machine.
		if e.Kind == plan.OwnConnection && slices.ContainsFunc(e.Addresses, isLoopback) {
			e.Addresses = append(e.Addresses, thisMachine()...)
		}
	}
	return endpoints
}

// resolve returns nothing for an IP address, or for a name that does not resolve
// from here, which can then be compared only as a name.
func resolve(ctx context.Context, name string) []string {
	if _, err := netip.ParseAddr(name); err == nil || name == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupHost(ctx, name)
	return addresses
}

func isLoopback(address string) bool {
	ip, err := netip.ParseAddr(address)
	return err == nil && ip.IsLoopback()
}

func thisMachine() []string {
	var addresses []string
	if name, err := os.Hostname(); err == nil {
		addresses = append(addresses, name)
	}
	own, _ := net.InterfaceAddrs()
	for _, a := range own {
		if prefix, ok := a.(*net.IPNet); ok && prefix.IP.IsGlobalUnicast() {
			addresses = append(addresses, prefix.IP.String())
		}
	}
	return addresses
}
