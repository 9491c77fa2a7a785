package membership

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/plan"
)

// A name has resolveTimeout to resolve, which outlasts one dead name server. A look that
// must not be held up, such as the watch for a returning server, gives it resolveBriefly.
const (
	resolveTimeout = 6 * time.Second
	resolveBriefly = time.Second
)

// lookup is what became of one name.
type lookup struct {
	addresses []string
	failure   plan.Lookup
}

// locate completes the cluster's endpoints with the caller's and our own, and works
// out which addresses each of them leads to.
func (r *Remover) locate(ctx context.Context, o *observation) {
	endpoints := o.state.Endpoints
	for _, location := range r.Endpoints {
		endpoints = append(endpoints, endpointAt(plan.ClusterEndpoint, location))
	}
	if r.Cluster != nil && r.Cluster.Server() != "" {
		endpoints = append(endpoints, endpointAt(plan.OwnConnection, r.Cluster.Server()))
	}
	r.resolveAll(ctx, o, endpoints)
	for i := range endpoints {
		e := &endpoints[i]
		found := o.lookups[e.Addresses[0]]
		e.Addresses, e.Lookup = append(e.Addresses, found.addresses...), found.failure
		// A server's own kubeconfig may say 127.0.0.1, which means this machine.
		if e.Kind == plan.OwnConnection && slices.ContainsFunc(e.Addresses, isLoopback) {
			e.Addresses = append(e.Addresses, thisMachine()...)
		}
	}
	o.state.Endpoints = endpoints
}

// resolveAll looks up, side by side, the names that this observation has not yet.
func (r *Remover) resolveAll(ctx context.Context, o *observation, endpoints []plan.Endpoint) {
	var names []string
	for _, e := range endpoints {
		name := e.Addresses[0]
		_, known := o.lookups[name]
		isName := name != "" && !address.IsIP(name)
		if isName && !known && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	timeout := resolveTimeout
	if o.scope.unordered || o.watchesForReturn() {
		timeout = resolveBriefly
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var group errgroup.Group
	found := make([]lookup, len(names))
	for i, name := range names {
		group.Go(func() error {
			found[i] = r.resolve(ctx, name)
			return nil
		})
	}
	_ = group.Wait()
	for i, name := range names {
		o.lookups[name] = found[i]
	}
}

func (r *Remover) resolve(ctx context.Context, name string) lookup {
	lookupHost := r.LookupHost
	if lookupHost == nil {
		lookupHost = net.DefaultResolver.LookupHost
	}
	addresses, err := lookupHost(ctx, name)
	var failure *net.DNSError
	notFound := errors.As(err, &failure) && failure.IsNotFound
	switch {
	case err == nil && len(addresses) > 0:
		return lookup{addresses: addresses}
	case err == nil || notFound:
		return lookup{failure: plan.NameUnknown}
	}
	return lookup{failure: plan.LookupFailed}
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
