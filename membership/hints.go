package membership

import (
	"cmp"
	"slices"

	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// hints tells a probe where the members are, and which of them the record says are leaving.
func (o *observation) hints() etcd.Hints {
	hosts, datastore := o.state.Hosts, o.description.DatastoreEndpoints
	hints := etcd.Hints{Hosts: func() []plan.Host { return hosts }, Datastore: func() []string { return datastore }}
	for _, op := range o.stored.Operations {
		hints.ClusterID = cmp.Or(op.ClusterID, hints.ClusterID)
		if op.Kind != plan.Removal || op.Phase == plan.Preparing {
			continue
		}
		hints.Leaving, hints.Retired = append(hints.Leaving, op.Member), append(hints.Retired, op.Host)
		if op.Phase == plan.MemberGone && o.scope.watches {
			hints.RetiredPeers = append(hints.RetiredPeers, op.PeerURLs...)
		}
	}
	return hints
}

// watchesForReturn reports whether a host that has lost its member may join again.
func (o *observation) watchesForReturn() bool {
	return slices.ContainsFunc(o.stored.Operations, func(op plan.Operation) bool { return op.Gone() && op.MayReturn })
}
