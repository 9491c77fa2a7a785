package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/offramp/offramp"
	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// session is a Remover for a live cluster.
type session struct {
	*offramp.Remover
	// local is the distro of the host that we run on, if it is a control-plane host.
	local membership.Adapter
	// host is nil if there is to be no host access.
	host *hostAccess
	// patience is how long status waits for the API server.
	patience time.Duration
}

// purpose is what a session is for.
type purpose int

const (
	// glance must answer within one deadline, from whatever does.
	glance purpose = iota
	// act waits for an API server as long as the library does.
	act
)

func (a *app) open(ctx context.Context, why purpose, drainOptions drain.Options) (*session, error) {
	c := &a.conn
	if err := c.checkEtcdFlags(); err != nil {
		return nil, err
	}
	s := &session{patience: cmp.Or(c.probeTimeout, etcd.DefaultProbeTimeout)}
	s.local, _ = distro.OnHost(c.hostRoot, c.candidates())
	config, err := c.restConfig()
	if err == nil {
		s.patience = cmp.Or(config.Timeout, s.patience)
	} else if why == glance && !c.nodesOnly && errors.Is(err, errNoKubeconfig) {
		err = c.checkEtcdAlone(s.local != nil)
	}
	if err != nil {
		return nil, err
	}

	if s.host, err = a.newHostAccess(config); err != nil {
		return nil, usage(err)
	}
	options, err := c.options(config, s.local != nil)
	if err == nil {
		options.Drain = drainOptions
		s.Remover, err = offramp.Open(ctx, config, options)
		err = cmp.Or(errors.Unwrap(err), err) // The name of the option would mean nothing to the user.
	}
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; run offramp as root", err)
	}
	if err != nil {
		return nil, usage(err)
	}
	s.Policy, s.NodesOnly = a.policy, c.nodesOnly
	if c.nodesOnly {
		if err := s.checkNodesOnly(ctx, why); err != nil {
			s.close()
			return nil, err
		}
	}
	return s, nil
}

// checkNodesOnly asks for the distro at once: without etcd, nothing is learnt by going on.
func (s *session) checkNodesOnly(ctx context.Context, why purpose) error {
	if why == glance {
		var cancel context.CancelFunc
		late := fmt.Errorf("%s did not answer within %s%s", s.Cluster.Server(), s.patience, allowLonger)
		ctx, cancel = context.WithTimeoutCause(ctx, s.patience, late)
		defer cancel()
	}
	if err := distro.Identify(ctx, &s.Remover.Remover); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return checkNodesOnly(s.Adapter.Traits())
}

func checkNodesOnly(traits plan.Traits) error {
	if !traits.RemovalByRequest {
		return usagef("--nodes-only works only on %s, whose own controller removes members", annotatingDistros("and"))
	}
	return nil
}

func (s *session) close() {
	_ = s.Close()
	s.host.close()
}

// withEtcd does some work. If that turns out to need etcd, and the flags give no way there,
// it gets one from a host and does the work again.
func (s *session) withEtcd(ctx context.Context, work func() error) error {
	if err := work(); !errors.Is(err, membership.ErrNoEtcd) || s.host == nil {
		return err
	}
	switch err := s.ReachEtcd(ctx, s.host.forEtcd()); {
	case err == nil:
		return work()
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, errNoConsent) || errors.Is(err, membership.ErrNoEtcd):
		return membership.ErrNoEtcd
	default:
		return usagef("there is no way to reach etcd: %w; otherwise give --etcd-cacert, --etcd-cert and --etcd-key, or --host-shell", err)
	}
}

// useHost lets a removal act on its host, if the flags do.
func (s *session) useHost(request *plan.Request) error {
	switch {
	case s.host != nil:
		s.Host = s.host
	case request.StopServices:
		return usagef("--stop-services needs host access, and --host-access is none")
	default:
		request.WithoutHost = "--host-access is none"
	}
	return nil
}

// dropHost goes on without host access, if that was only to be used where it can be had.
func (s *session) dropHost(request *plan.Request, why string) (dropped bool) {
	if s.Host == nil || s.host.mode != hostAuto || request.StopServices {
		return false
	}
	s.Host, request.WithoutHost = nil, why
	return true
}

// adapter is the cluster's distro. It has no name until Nodes have shown it.
func (s *session) adapter() membership.Adapter {
	if s.Adapter != nil {
		return s.Adapter
	}
	adapter, _ := s.Detect(membership.Objects{}) // Without Nodes it cannot fail.
	return adapter
}

// distroName is this host's distro if no Node has shown the cluster's.
func (s *session) distroName() string {
	if s.adapter().Name() == "" && s.local != nil {
		return s.local.Name()
	}
	return s.adapter().Name()
}

func (s *session) lacksEtcd() bool { return s.Etcd == nil && !s.NodesOnly }

// complete adds to an observed state what only the command knows.
func (s *session) complete(state *plan.State) {
	state.Distro = s.distroName()
	if s.lacksEtcd() {
		state.Etcd.Problem = errNoEtcd.Error()
	}
}

func (s *session) leases(ctx context.Context) ([]coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return s.Cluster.(*membership.API).Leases(ctx)
}
