package etcd

import (
	"cmp"
	"context"
	"slices"

	"github.com/offramp/offramp/plan"
)

// bestList picks the answer whose member list is reported. Of two clusters it takes the
// expected one, or else the larger. Within one it takes a list confirmed by quorum if
// possible, and then the freshest.
func (r *round) bestList() *answer {
	var best *answer
	for i := range r.answers {
		a := &r.answers[i]
		if len(a.members) == 0 {
			continue
		}
		if best == nil || r.compare(a, best) >= 0 {
			best = a
		}
	}
	return best
}

// compare is positive if a has the better list.
func (r *round) compare(a, b *answer) int {
	if differentClusters(a, b) {
		return cmp.Or(
			compareBools(a.cluster == r.hints.ClusterID, b.cluster == r.hints.ClusterID),
			cmp.Compare(len(a.members), len(b.members)),
			compareBools(!slices.Contains(r.hints.Leaving, a.member), !slices.Contains(r.hints.Leaving, b.member)),
			cmp.Compare(a.cluster, b.cluster),
			cmp.Compare(a.member, b.member),
		)
	}
	if a.linearizable || b.linearizable {
		return compareBools(a.linearizable, b.linearizable) // Between two, the later arrival wins.
	}
	return cmp.Compare(a.status.GetRaftAppliedIndex(), b.status.GetRaftAppliedIndex())
}

// differentClusters reports whether two answers come from different clusters.
//
// etcd derives its IDs from the founders' peer URLs, so a founder that starts afresh has
// the same ones as before. Then only the lists tell. In one cluster, a member that reads
// through quorum is in every list that quorum confirms. And however stale a list is, it
// shares a member with the present one, unless every member has been replaced since.
func differentClusters(a, b *answer) bool {
	switch {
	case a.cluster != b.cluster:
		return true
	case len(a.members) == 0 || len(b.members) == 0:
		return false
	case a.confirmed() && b.confirmed():
		return !a.lists(b.member) || !b.lists(a.member)
	}
	return !slices.ContainsFunc(a.members, func(m plan.Member) bool { return b.lists(m.ID) })
}

// disagrees reports whether the round saw a second cluster with the same ID.
func (r *round) disagrees() bool {
	return slices.ContainsFunc(r.seen.Strangers, func(s plan.Stranger) bool { return s.ClusterID == r.seen.ClusterID })
}

// overtaken reports whether a voter that failed its probe has left the list since. It costs
// a round trip, and only when some voter has failed.
func (r *round) overtaken(ctx context.Context) bool {
	failed := func(m plan.Member) bool { return m.Role == plan.Voter && m.Health != plan.Healthy }
	if !r.seen.Linearizable || !slices.ContainsFunc(r.seen.Members, failed) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, r.config.ProbeTimeout)
	defer cancel()
	conn, _, err := r.link(r.bestList().route).open()
	if err != nil {
		return false
	}
	list, err := listLinearizable(ctx, conn)
	now := answer{members: convert(list.GetMembers())}
	return err == nil && slices.ContainsFunc(r.seen.Members, func(m plan.Member) bool { return failed(m) && !now.lists(m.ID) })
}

func (a *answer) lists(id plan.MemberID) bool {
	return slices.ContainsFunc(a.members, func(m plan.Member) bool { return m.ID == id })
}

// confirmed reports whether quorum vouches for the list, and the list for the member that gave it.
func (a *answer) confirmed() bool { return a.linearizable && a.lists(a.member) }

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
