package etcd

import (
	"context"

	"github.com/offramp/offramp/plan"
)

// Hints are what the rest of an observation already knows. All are optional.
type Hints struct {
	// Hosts may block. It is called only if there are no endpoints to start from.
	Hosts func() []plan.Host
	// Datastore may block too. It gives the URLs at which the API servers reach an external etcd.
	// That has no pod for a tunnel to lead to, so it is always dialled directly.
	Datastore func() []string
	// Traits say how members are matched to Hosts, which a tunnel needs to know.
	Traits plan.Traits
	// ClusterID is the cluster to report on if several answer.
	ClusterID plan.ClusterID
	// Leaving are the members whose removal may be under way.
	Leaving []plan.MemberID
	// Retired are the hosts that may have been stopped. Unless one has a member, it is not waited for.
	Retired []string
	// RetiredPeers are the peer URLs that their members had. A learner there has returned,
	// and must go whatever its health, so it is not waited for either.
	RetiredPeers []string
}

func (h Hints) hosts() []plan.Host {
	if h.Hosts == nil {
		return nil
	}
	return h.Hosts()
}

func (h Hints) datastore() []string {
	if h.Datastore == nil {
		return nil
	}
	return h.Datastore()
}

// Observe lists the members and probes all of them in parallel. It returns as soon
// as each has answered or run out of time. It writes nothing, and it cannot fail:
// what it could not see is Unknown, and Problem says why there is no list.
func (c *Client) Observe(ctx context.Context, hints Hints) plan.Etcd {
	r := c.runRound(ctx, hints)
	if r.disagrees() || r.overtaken(ctx) {
		// A removal that commits between two answers makes their lists exclude each other, or
		// a listed voter seem to have failed. That does not happen twice, whereas a second
		// cluster or a fault is still there.
		r = c.runRound(ctx, hints)
	}
	if ctx.Err() != nil {
		return plan.Etcd{Problem: ctx.Err().Error()}
	}
	r.remember()
	return r.seen
}
