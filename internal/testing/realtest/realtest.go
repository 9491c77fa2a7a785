// Package realtest runs the modelled control plane over real etcd, for the demo and the tests.
package realtest

import (
	"cmp"
	"context"
	"time"

	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
)

// steady costs little when idle, and keeps its leader on a busy machine.
var steady = etcdtest.Timing{Heartbeat: 100 * time.Millisecond, Election: 2 * time.Second}

// Cluster is a model over embedded etcd members with mutual TLS.
type Cluster struct {
	*membershiptest.Cluster
	Etcd *etcdtest.Cluster
}

// Start returns once etcd accepts changes of membership.
func Start(ctx context.Context, options membershiptest.Options) (*Cluster, error) {
	members, err := etcdtest.New(ctx, etcdtest.Options{
		Names: options.Distro.MemberNames(cmp.Or(options.Servers, 3)), TLS: true, Timing: steady,
	})
	if err != nil {
		return nil, err
	}
	// A busy machine must not pass for a dead member.
	options.Etcd, options.ProbeTimeout = members, cmp.Or(options.ProbeTimeout, 4*time.Second)
	c := &Cluster{Etcd: members}
	if err = members.Settle(ctx); err == nil {
		c.Cluster, err = membershiptest.New(options)
	}
	if err != nil {
		members.Close()
		return nil, err
	}
	return c, nil
}

// Close stops everything.
func (c *Cluster) Close() {
	c.Cluster.Close()
	c.Etcd.Close()
}
