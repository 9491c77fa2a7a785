package etcd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/alarms"
	"github.com/offramp/offramp/plan"
)

// judge gives a listed member its health.
//
// Who answered is read from the answer itself, because addresses get reused. A voter is
// Healthy only by its own linearizable read, which a member that is cut off cannot serve.
// A learner serves no such read and has no vote, so its answer is enough. Unreachable is
// evidence of death, so it takes silence on every route: any other failure, such as a bad
// certificate or a broken tunnel, may be ours, and leaves the member Unknown.
func (r *round) judge(m plan.Member, list *answer) plan.Member {
	var failures []answer
	for _, a := range r.answers {
		switch {
		case a.member == m.ID && !differentClusters(&a, list):
			if a.linearizable || m.Role == plan.Learner {
				m.Health, m.Detail = plan.Healthy, ""
				return m
			}
			m.Health, m.Detail = plan.Unhealthy, cmp.Or(a.problem, "it still takes itself for a learner")
		case r.leadsTo(a.route, m.ID):
			failures = append(failures, a)
		}
	}
	inconclusive := slices.IndexFunc(failures, func(a answer) bool { return !a.silent })
	switch {
	case m.Health == plan.Unhealthy:
	case len(m.ClientURLs) == 0 && m.Name == "": // It has never started.
		m.Health = plan.Unreachable
	case len(failures) == 0 && r.returning(m):
		m.Detail = "it was not waited for"
	case len(failures) == 0:
		m.Detail = "there is no route to it"
	case inconclusive < 0:
		m.Health, m.Detail = plan.Unreachable, failures[0].problem
	case failures[inconclusive].member != 0:
		m.Detail = fmt.Sprintf("member %s answers at %s", failures[inconclusive].member, failures[inconclusive].route)
	default:
		m.Detail = failures[inconclusive].problem
	}
	return m
}

// result is what the answers so far show.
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
		if a.member == 0 {
			continue
		}
		if differentClusters(&a, list) {
			seen.Strangers = append(seen.Strangers, plan.Stranger{Endpoint: a.route.String(), ClusterID: a.cluster})
			continue
		}
		if a.route.node == "" {
			seen.Answered = append(seen.Answered, a.route.String())
		}
		// Every member's status lists every alarm, whereas asking for the alarm list would write to
		// raft. A member that is cut off may list old ones, so it is heard only if no member has quorum.
		if a.linearizable || !list.linearizable {
			seen.Alarms = append(seen.Alarms, alarms.Parse(strings.Join(a.status.GetErrors(), "\n"))...)
		}
		if !a.linearizable {
			continue // A member that is cut off also goes on naming its last leader.
		}
		seen.AlarmsKnown = true
		// A term has at most one leader, so the latest term's is the present one.
		fillsGap := a.status.RaftTerm == term && seen.Leader == 0
		if a.status.RaftTerm > term || fillsGap {
			term, seen.Leader = a.status.RaftTerm, plan.MemberID(a.status.Leader)
		}
	}
	seen.Alarms = alarms.Distinct(seen.Alarms)
	slices.Sort(seen.Answered)
	slices.SortFunc(seen.Strangers, func(a, b plan.Stranger) int { return cmp.Compare(a.Endpoint, b.Endpoint) })
	return seen
}

// explainSilence says why no answer has a member list.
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
