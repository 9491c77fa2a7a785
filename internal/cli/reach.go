package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/etcd/portforward"
	"github.com/offramp/offramp/plan"
)

var errNoEtcd = errors.New("there is no way to reach etcd: run offramp on a control-plane host, " +
	"or give --etcd-cacert, --etcd-cert and --etcd-key, or --etcd-endpoints (on k3s and RKE2, --nodes-only does without)")

// localEndpoint is where every distro's etcd listens on its own host.
const localEndpoint = "https://127.0.0.1:2379"

func (c *connection) checkEtcdFlags() error {
	tunnelled := c.route.value == portForward || c.proxy != ""
	if _, err := labels.Parse(c.proxy); err != nil {
		return usagef("--etcd-proxy: %w", err)
	}
	switch {
	case c.nodesOnly && (len(c.endpoints) > 0 || c.certificates != certificates{} || c.route.value != "" || tunnelled):
		return usagef("--nodes-only does without etcd, so it takes no --etcd flags")
	case tunnelled && (len(c.endpoints) > 0 || c.route.value == direct):
		return usagef("etcd is either dialled directly or reached by port-forward, and the --etcd flags ask for both")
	}
	return nil
}

// etcdTLS loads the certificates that the flags name, or else this host's.
func (c *connection) etcdTLS(local *distro) (*tls.Config, error) {
	files := c.certificates
	needed := len(c.endpoints) == 0 || slices.ContainsFunc(c.endpoints, func(e string) bool { return !strings.HasPrefix(e, "http://") })
	if files == (certificates{}) && local != nil && needed {
		files = certificates{c.onHost(local.etcd.ca), c.onHost(local.etcd.cert), c.onHost(local.etcd.key)}
	}
	if files == (certificates{}) {
		return nil, nil
	}
	config, err := etcd.LoadTLS(files.ca, files.cert, files.key)
	if errors.Is(err, fs.ErrPermission) {
		return nil, usagef("%w; run offramp as root", err)
	}
	return config, usage(err)
}

// reachEtcd gives the session its way to etcd.
func (s *session) reachEtcd(c *connection, config *rest.Config, eager bool) error {
	if s.NodesOnly {
		return nil
	}
	s.local = c.localDistro()
	secure, err := c.etcdTLS(s.local)
	if err != nil {
		return err
	}
	connect := func(endpoints []string, tunnel etcd.Tunnel) (*etcd.Client, error) {
		client, err := etcd.New(etcd.Config{Endpoints: endpoints, Tunnel: tunnel, TLS: secure, ProbeTimeout: c.probeTimeout})
		if err == nil {
			s.closers = append(s.closers, client)
		}
		return client, usage(err)
	}
	switch {
	case len(c.endpoints) > 0:
		s.Etcd, err = connect(c.endpoints, nil)
	case secure == nil:
		s.Etcd = noEtcd{}
	case c.route.value == portForward || c.proxy != "" || c.route.value == "" && s.local == nil:
		if config == nil {
			return usage(errNoKubeconfig)
		}
		s.Etcd, err = connect(nil, lateTunnel(sync.OnceValues(func() (*portforward.Tunnel, error) {
			target := portforward.For(s.Adapter.Name())
			if c.proxy != "" {
				target.Proxy = c.proxy
			}
			return portforward.New(config, target)
		})))
	case s.local == nil:
		s.Etcd, err = connect(nil, nil)
	default:
		both := hostEtcd{eager: eager}
		if both.Client, err = connect(nil, nil); err == nil {
			both.local, err = connect([]string{localEndpoint}, nil)
		}
		s.Etcd = both
	}
	return err
}

// lateTunnel is made at its first use, by when the Nodes have shown the distro.
type lateTunnel func() (*portforward.Tunnel, error)

func (t lateTunnel) Dial(ctx context.Context, node string) (net.Conn, error) {
	tunnel, err := t()
	if err != nil {
		return nil, err
	}
	return tunnel.Dial(ctx, node)
}

// hostEtcd dials the Nodes' addresses, since this host's own member may be the dead
// one. With the API server down it asks that member, and nothing can be changed.
type hostEtcd struct {
	*etcd.Client
	local *etcd.Client
	// eager asks the local member without waiting for the API server to fail.
	eager bool
}

func (e hostEtcd) Observe(ctx context.Context, hints etcd.Hints) plan.Etcd {
	probing, cancel := context.WithCancel(ctx)
	defer cancel()
	local := sync.OnceValue(func() plan.Etcd { return e.local.Observe(probing, hints) })
	if e.eager {
		go local()
	}
	if len(hints.Hosts()) == 0 {
		return local()
	}
	return e.Client.Observe(ctx, hints)
}

// noEtcd sees no members, so its other methods are never called. That is no fault
// where the datastore is external.
type noEtcd struct{ membership.Etcd }

func (noEtcd) Observe(context.Context, etcd.Hints) plan.Etcd {
	return plan.Etcd{Problem: errNoEtcd.Error()}
}
