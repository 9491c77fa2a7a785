package offramp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/etcd/portforward"
)

var errNoConfig = errors.New("config is nil, and Options gives no way to reach etcd without an API server")

// connectEtcd chooses the certificates and the route.
func (r *Remover) connectEtcd(config *rest.Config, options Options) (err error) {
	c := options.Etcd
	ownRoute := len(c.Endpoints) > 0 || c.Tunnel != nil || c.Client != nil || c.Connect != nil
	if ownRoute && options.PortForward {
		return errors.New("Options.PortForward cannot be combined with Endpoints, a Tunnel, a Client or Connect in Options.Etcd")
	}
	files, onHost := hostCertificates(options)
	if onHost && c.TLS == nil && needsTLS(c) {
		if c.TLS, err = etcd.LoadTLS(files.CA, files.Cert, files.Key); err != nil {
			return fmt.Errorf("Options.HostRoot: %w", err)
		}
	}

	direct := (onHost || c.Dial != nil) && !options.PortForward
	switch {
	case c.Tunnel != nil && c.TLS == nil:
		return errors.New("Options.Etcd has a Tunnel but no TLS, which alone proves what is at its far end")
	case ownRoute:
	case config == nil && (!direct || c.TLS == nil):
		return errNoConfig
	case c.TLS == nil:
		return nil // Whether the cluster runs etcd at all shows in the first observation.
	case !direct:
		c.Tunnel = r.portForward(config)
	case onHost:
		local := c
		local.Endpoints = []string{distro.LocalEtcd}
		if r.LocalEtcd, err = r.etcdClient(local); err != nil {
			return err
		}
	}
	r.Etcd, err = r.etcdClient(c)
	return err
}

func (r *Remover) etcdClient(config etcd.Config) (membership.Etcd, error) {
	client, err := etcd.New(config)
	if err != nil {
		return nil, fmt.Errorf("Options.Etcd: %w", err)
	}
	r.closers = append(r.closers, client)
	return client, nil
}

// hostCertificates finds this host's certificates for etcd, if it is a control-plane host.
func hostCertificates(options Options) (files distro.Certificates, found bool) {
	if options.HostRoot == "" {
		return files, false
	}
	candidates := Adapters()
	if options.Adapter != nil {
		candidates = []membership.Adapter{options.Adapter}
	}
	adapter, files := distro.OnHost(options.HostRoot, candidates)
	return files, adapter != nil
}

func needsTLS(c etcd.Config) bool {
	secure := func(endpoint string) bool { return !strings.HasPrefix(endpoint, "http://") }
	return c.Client == nil && c.Connect == nil && (len(c.Endpoints) == 0 || slices.ContainsFunc(c.Endpoints, secure))
}

// portForward leads to the pod that the distro names. A tunnel is dialled by the name of
// a Node, so by then Nodes have been read and the distro is known.
//
// It does not use the API's own config: once open a tunnel needs no datastore, so a
// redial would only lose it.
func (r *Remover) portForward(config *rest.Config) etcd.Tunnel {
	open := sync.OnceValues(func() (*portforward.Tunnel, error) {
		adapter := r.Adapter
		if adapter == nil {
			adapter, _ = r.detect(membership.Objects{}) // Without Nodes it cannot fail.
		}
		return portforward.New(config, portforward.Target{Proxy: distro.LayoutOf(adapter).EtcdProxy})
	})
	return tunnelFunc(func(ctx context.Context, node string) (net.Conn, error) {
		tunnel, err := open()
		if err != nil {
			return nil, err
		}
		return tunnel.Dial(ctx, node)
	})
}

type tunnelFunc func(ctx context.Context, node string) (net.Conn, error)

func (f tunnelFunc) Dial(ctx context.Context, node string) (net.Conn, error) { return f(ctx, node) }
