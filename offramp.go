// Package offramp takes a control-plane node out of a cluster without losing etcd quorum,
// leaving a member behind, cutting off the API's clients or hanging.
//
// [Open] is the place to start. It wires up a [membership.Remover], which carries out what
// package plan decides.
package offramp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/adapters/k3s"
	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/adapters/rke2"
	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
)

// Adapters returns the distros that [Open] detects, in the order in which it tries them.
func Adapters() []membership.Adapter {
	return []membership.Adapter{
		k3s.New(),
		rke2.New(),
		kubeadm.New(), // Last, since its marks are the most general.
	}
}

// Options say how to reach a cluster. What to do there, such as the policy and the
// callbacks, is set on the [Remover].
type Options struct {
	// Adapter is the cluster's distro. By default it is detected from the Nodes.
	Adapter membership.Adapter
	// HostRoot is where this host's files are: "/", or a mount such as "/host". If it is a
	// control-plane host, its certificates are the default for Etcd.TLS, and etcd is dialled
	// directly. Give it only on a host of this cluster. By default no file is looked at.
	HostRoot string
	// Etcd says how to reach etcd. With only TLS that is by port-forward, except on a
	// control-plane host; with Dial too, it is at the Nodes' addresses. With nothing, it is
	// not reached at all, which suits an external datastore, [membership.Remover.NodesOnly]
	// and [Remover.ReachEtcd].
	Etcd etcd.Config
	// PortForward reaches etcd through the API server even on a control-plane host.
	PortForward bool
	// Drain says how Nodes are drained.
	Drain drain.Options
}

// Remover is a [membership.Remover] with connections of its own. Set its fields before
// its first use, and close it after its last.
type Remover struct {
	membership.Remover

	config   *rest.Config
	options  Options
	detected atomic.Pointer[membership.Adapter]
	closers  []io.Closer
}

// Open returns a Remover for the cluster that config leads to. Its errors name the option
// that is at fault. It waits for no server: the distro is detected from the Nodes that the
// first observation reads anyway, so a cluster whose API server is down can still be opened.
//
// config may be nil if etcd is dialled directly. Only Glance works then.
func Open(ctx context.Context, config *rest.Config, options Options) (*Remover, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r := &Remover{config: config, options: options}
	r.Adapter, r.Detect = options.Adapter, r.detect
	err := r.connectAPI(config, options.Drain)
	if err == nil {
		err = r.connectEtcd(config, options)
	}
	if err != nil {
		_ = r.Close()
		return nil, err
	}
	return r, nil
}

// Close closes every connection.
func (r *Remover) Close() error {
	var err error
	for _, closer := range r.closers {
		err = errors.Join(err, closer.Close())
	}
	return err
}

// detect remembers the first distro that Nodes show, since a cluster does not change its own.
func (r *Remover) detect(objects membership.Objects) (membership.Adapter, error) {
	if known := r.detected.Load(); known != nil {
		return *known, nil
	}
	adapter, err := distro.Detect(objects, Adapters())
	if err == nil && len(objects.Nodes) > 0 {
		r.detected.Store(&adapter)
	}
	return adapter, err
}

func (r *Remover) connectAPI(config *rest.Config, options drain.Options) error {
	if config == nil {
		return nil
	}
	api, err := membership.Connect(config)
	if err != nil {
		return fmt.Errorf("config: %w", err)
	}
	r.Cluster, r.Store, r.closers = api, api.Store(), append(r.closers, api)
	// With the API's own config, the drain is redialled along with it.
	if r.Drainer, err = drain.New(api.Config(), options); err != nil {
		return fmt.Errorf("Options.Drain: %w", err)
	}
	return nil
}
