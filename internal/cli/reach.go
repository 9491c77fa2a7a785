package cli

import (
	"cmp"
	"context"
	"errors"
	"net"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp"
	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/etcd/portforward"
)

var errNoEtcd = errors.New("there is no way to reach etcd: give --host-access pod to read its certificate from a host, run offramp on a control-plane host, " +
	"or give --etcd-cacert, --etcd-cert and --etcd-key, or --etcd-endpoints (on " + annotatingDistros("and") + ", --nodes-only does without)")

func (c *connection) tunnelled() bool { return c.route.value == portForward || c.proxy != "" }

func (c *connection) hasCertificates() bool { return c.certificates != distro.Certificates{} }

func (c *connection) checkEtcdFlags() error {
	if _, err := labels.Parse(c.proxy); err != nil {
		return usagef("--etcd-proxy: %w", err)
	}
	dialled := len(c.endpoints) > 0 || c.route.value == direct
	switch {
	case c.nodesOnly && (dialled || c.tunnelled() || c.hasCertificates()):
		return usagef("--nodes-only does without etcd, so it takes no --etcd flags")
	case dialled && c.tunnelled():
		return usagef("etcd is either dialled directly or reached by port-forward, and the --etcd flags ask for both")
	}
	return nil
}

// checkEtcdAlone says why status cannot do without a kubeconfig, if it cannot.
func (c *connection) checkEtcdAlone(onHost bool) error {
	switch {
	case len(c.endpoints) > 0:
	case !onHost && !c.hasCertificates():
		return usagef("%w; to work from saved output, give --from", errNoKubeconfig)
	case c.tunnelled(), !onHost && c.route.value != direct:
		return usage(errNoKubeconfig)
	}
	return nil
}

// options turns the flags into those of [offramp.Open].
func (c *connection) options(config *rest.Config, onHost bool) (o offramp.Options, err error) {
	if o.Adapter = adapterNamed(c.distro.value); c.nodesOnly {
		return o, nil
	}
	o.HostRoot = cmp.Or(c.hostRoot, "/")
	o.Etcd = etcd.Config{Endpoints: c.endpoints, ProbeTimeout: c.probeTimeout}
	if c.hasCertificates() {
		if o.Etcd.TLS, err = etcd.LoadTLS(c.certificates.CA, c.certificates.Cert, c.certificates.Key); err != nil {
			return o, err
		}
	}
	switch {
	case c.proxy != "" && (onHost || c.hasCertificates()):
		o.Etcd.Tunnel, err = portforward.New(config, portforward.Target{Proxy: c.proxy})
	case c.route.value == portForward:
		o.PortForward = true
	case c.route.value == direct:
		o.Etcd.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	return o, err
}
