package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// session is a Remover for a live cluster.
type session struct {
	membership.Remover
	// api is nil if status is working from etcd alone.
	api      *membership.API
	detector *detector
	// local is the distro of the host that we run on, if it is a control-plane host.
	local   *distro
	closers []io.Closer
}

// purpose is what a session is for.
type purpose int

const (
	// glance must answer within one deadline, from whatever does.
	glance purpose = iota
	// act waits for an API server as long as the library does.
	act
)

func (a *app) open(ctx context.Context, why purpose, options drain.Options) (_ *session, err error) {
	c := &a.conn
	if err := c.checkEtcdFlags(); err != nil {
		return nil, err
	}
	s := &session{detector: &detector{detect: c.detect}}
	if s.detector.adapter, err = c.detect(nil); err != nil {
		return nil, err
	}
	s.Remover = membership.Remover{Adapter: s.detector, Policy: a.policy, NodesOnly: c.nodesOnly}
	defer func() {
		if err != nil {
			s.close()
		}
	}()

	config, configErr := c.restConfig()
	if configErr != nil && (why != glance || c.nodesOnly || !errors.Is(configErr, errNoKubeconfig)) {
		return nil, configErr
	}
	if configErr == nil {
		if err = s.connect(config, options); err != nil {
			return nil, usage(err)
		}
	}
	if err := s.reachEtcd(c, config, why == glance); err != nil {
		return nil, err
	}
	if configErr != nil && s.lacksEtcd() {
		return nil, usagef("%w; to work from saved output, give --from", configErr)
	}
	if why == glance {
		patience := cmp.Or(c.probeTimeout, etcd.DefaultProbeTimeout)
		if config != nil {
			patience = cmp.Or(config.Timeout, patience)
		}
		hurried := &hurriedAPI{API: s.api, patience: patience}
		s.Cluster, s.Store = hurried, hurried
	}
	if c.nodesOnly {
		if err := s.learnDistro(ctx); err != nil {
			return nil, err
		}
		return s, checkNodesOnly(s.Adapter.Traits())
	}
	return s, nil
}

func checkNodesOnly(traits plan.Traits) error {
	if !traits.RemovalByRequest {
		return usagef("--nodes-only works only on k3s and RKE2, whose own controller removes members")
	}
	return nil
}

// connect makes the clients that are redialled together. A tunnel is not one of them:
// once open it needs no datastore, so a redial would only lose it.
func (s *session) connect(config *rest.Config, options drain.Options) (err error) {
	if s.api, err = membership.Connect(config); err != nil {
		return err
	}
	s.Cluster, s.Store, s.closers = s.api, s.api.Store(), append(s.closers, s.api)
	s.Drainer, err = drain.New(s.api.Config(), options)
	return err
}

func (s *session) close() {
	for _, closer := range s.closers {
		_ = closer.Close()
	}
}

// learnDistro is for the calls that need the distro before they observe.
func (s *session) learnDistro(ctx context.Context) error {
	if s.Adapter.Name() != "" {
		return nil
	}
	nodes, err := membership.ControlPlaneNodes(ctx, s.Cluster)
	if err != nil {
		return err
	}
	return s.detector.learn(nodes)
}

func (s *session) lacksEtcd() bool {
	_, none := s.Etcd.(noEtcd)
	return none
}

// distroName is this host's distro if no Node has shown the cluster's.
func (s *session) distroName() string {
	if s.Adapter.Name() == "" && s.local != nil {
		return s.local.Name()
	}
	return s.Adapter.Name()
}

// accept refuses to go on without the flags that the cluster turns out to need.
func (s *session) accept(state *plan.State) error {
	state.Distro = s.distroName()
	if s.lacksEtcd() && state.HostsKnown && !state.ExternalDatastore {
		return usage(errNoEtcd)
	}
	return nil
}

func (s *session) leases(ctx context.Context) ([]coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	list, err := s.api.Client().CoordinationV1().Leases(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}
