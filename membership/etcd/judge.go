package etcd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/offramp/offramp/plan"
)

// bestList picks the answer whose member list is reported. Of two clusters it takes the
// expected one, or else the larger. Within one it takes a list confirmed by quorum if
// possible, and then the freshest.
func (r *round) bestList() *answer {
	var best *answer
	for i := range r.answers {
		if a := &r.answers[i]; len(a.members) > 0 && (best == nil || r.compare(a, best) >= 0) {
			best = a
		}
	}
	return best
}

func (r *round) compare(a, b *answer) int {
	if strange(a, b) {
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

// strange reports whether two answers come from different clusters.
//
// etcd derives its IDs from the founders' peer URLs, so a founder that starts afresh has
// the same ones as before. Then only the lists tell. In one cluster, a member that reads
// through quorum is in every list that quorum confirms. And however stale a list is, it
// shares a member with the present one, unless every member has been replaced since.
func strange(a, b *answer) bool {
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

func (a *answer) lists(id plan.MemberID) bool {
	return slices.ContainsFunc(a.members, func(m plan.Member) bool { return m.ID == id })
}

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

// judge gives a listed member its health. Who answered is read from the answer
// itself, never assumed from the address.
func (r *round) judge(m plan.Member, list *answer) plan.Member {
	var failures []answer
	for _, a := range r.answers {
		switch {
		case a.member == m.ID && !strange(&a, list):
			if a.linearizable || m.Role == plan.Learner {
				m.Health, m.Detail = plan.Healthy, ""
				return m
			}
			m.Health, m.Detail = plan.Unhealthy, cmp.Or(a.problem, "it still takes itself for a learner")
		case r.leadsTo(a.route, m.ID):
			failures = append(failures, a)
		}
	}
	ours := slices.IndexFunc(failures, func(a answer) bool { return !a.silent })
	switch {
	case m.Health == plan.Unhealthy:
	case len(m.ClientURLs) == 0 && m.Name == "":
		m.Health = plan.Unreachable
	case len(failures) == 0 && r.returning(m):
		m.Detail = "it was not waited for"
	case len(failures) == 0:
		m.Detail = "there is no route to it"
	case ours < 0:
		m.Health, m.Detail = plan.Unreachable, failures[0].problem
	case failures[ours].member != 0:
		m.Detail = fmt.Sprintf("member %s answers at %s", failures[ours].member, failures[ours].route)
	default:
		m.Detail = failures[ours].problem
	}
	return m
}

func (r *round) result() plan.Etcd {
	list := r.bestList()
	if list == nil {
		return plan.Etcd{Problem: r.explainSilence()}
	}
	seen := plan.Etcd{ClusterID: list.cluster, Linearizable: list.linearizable}
	for _, m := range list.members {
		seen.Members = append(seen.Members, r.judge(m, list))
	}

	var term uint64
	for _, a := range r.answers {
		if a.member != 0 && a.route.node == "" && !strange(&a, list) {
			seen.Answered = append(seen.Answered, a.route.String())
		}
		switch {
		case a.member == 0:
		case strange(&a, list):
			seen.Strangers = append(seen.Strangers, plan.Stranger{Endpoint: a.route.String(), ClusterID: a.cluster})
		case a.linearizable || !list.linearizable:
			// Every member's status lists every alarm. Asking for the alarm list would write to raft.
			seen.AlarmsKnown = seen.AlarmsKnown || a.linearizable
			seen.Alarms = append(seen.Alarms, plan.ParseAlarms(strings.Join(a.status.GetErrors(), "\n"))...)
			// A member that is cut off goes on naming a leader, so only proven ones are believed.
			if a.linearizable && (a.status.RaftTerm > term || a.status.RaftTerm == term && seen.Leader == 0) {
				term, seen.Leader = a.status.RaftTerm, plan.MemberID(a.status.Leader)
			}
		}
	}
	slices.SortFunc(seen.Alarms, func(a, b plan.Alarm) int { return cmp.Or(cmp.Compare(a.Member, b.Member), cmp.Compare(a.Kind, b.Kind)) })
	seen.Alarms = slices.Compact(seen.Alarms)
	slices.Sort(seen.Answered)
	slices.SortFunc(seen.Strangers, func(a, b plan.Stranger) int { return cmp.Compare(a.Endpoint, b.Endpoint) })
	return seen
}

func (r *round) explainSilence() string {
	if len(r.answers) == 0 {
		return "there is no endpoint, and no host to try"
	}
	var problems []string
	for _, a := range r.answers {
		problems = append(problems, fmt.Sprintf("%s: %s", a.route, cmp.Or(a.problem, "it is a learner")))
	}
	slices.Sort(problems)
	return strings.Join(problems, "; ")
}
