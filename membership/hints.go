package membership

import (
	"slices"

	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// hints tells a probe where the members are, and which of them the record says are leaving.
func (o *observation) hints() etcd.Hints {
	hosts, datastore := o.state.Hosts, o.description.DatastoreEndpoints
	hints := etcd.Hints{Hosts: func() []plan.Host { return hosts }, Datastore: func() []string { return datastore }}
	for _, e := range o.stored.Removals {
		if e.ClusterID != 0 {
			hints.ClusterID = e.ClusterID
		}
		if !e.Claimed.IsZero() || e.Gone {
			hints.Leaving, hints.Retired = append(hints.Leaving, e.Member), append(hints.Retired, e.Host)
		}
		if e.Gone && !e.Stopped && o.scope.watches {
			hints.RetiredPeers = append(hints.RetiredPeers, e.PeerURLs...)
		}
	}
	return hints
}

// watchesForReturn reports whether a host that has lost its member may join again.
func (o *observation) watchesForReturn() bool {
	return slices.ContainsFunc(o.stored.Removals, func(e plan.Removal) bool { return e.Gone && e.MayReturn })
}
