package plan

import (
	"fmt"

	"github.com/offramp/offramp/internal/words"
)

// Report is the result of an [Audit].
type Report struct {
	// Verdict is Proceed when quorum is proven, whatever the findings.
	Verdict  Verdict   `json:"verdict"`
	Reason   Reason    `json:"reason"`
	Message  string    `json:"message"`
	Remedy   string    `json:"remedy"`
	Quorum   Quorum    `json:"quorum"`
	Matches  []Match   `json:"matches"`
	Findings []Finding `json:"findings"`
}

// Plan returns the report as a plan that has no steps.
func (r Report) Plan() Plan {
	return Plan{Verdict: r.Verdict, Reason: r.Reason, Message: r.Message, Remedy: r.Remedy, Before: r.Quorum, After: r.Quorum, Findings: r.Findings}
}

// Audit reports on a cluster as it stands: whether quorum is proven, which host runs
// which member, and everything that is left over or inconsistent.
func Audit(state State, policy Policy) (Report, error) {
	v, err := newView(&state, policy, "")
	if err != nil {
		return Report{}, err
	}
	p := v.newPlan()
	report := Report{
		Verdict: Proceed, Reason: QuorumHolds, Quorum: p.Before, Matches: v.matches(),
		Findings: append(append([]Finding{}, p.Findings...), v.findings()...),
	}
	var o *obstacle
	switch {
	case !v.ownsMembers && len(v.seats) == 0:
		o, report.Message = v.checkHosts(), "the datastore is external, so the hosts run no members"
	case !v.seesEtcd:
		o = v.checkHosts()
	default:
		o = firstObstacle(v, strangerRules, etcdRules, addressRules, leftOutRules) // etcd alone can show quorum.
	}
	if o == nil && len(v.seats) > 0 {
		o = v.checkStanding()
		report.Message = "quorum holds, with no failure to spare"
		if spare := p.Before.Spare(); spare > 0 {
			report.Message = fmt.Sprintf("quorum holds, with %s to spare", words.Count(spare, "failure"))
		}
	}
	if o != nil {
		report.Verdict, report.Reason, report.Message, report.Remedy = o.verdict, o.Reason, o.Message, o.Remedy
	}
	return report, nil
}

// checkStanding reports a cluster that has quorum and yet cannot be relied on.
func (v *view) checkStanding() *obstacle {
	if len(v.Etcd.Alarms) > 0 {
		return &obstacle{verdict: Blocked, Finding: v.alarmFinding(v.Etcd.Alarms[0])}
	}
	if v.roster.quorum().Holds() {
		return nil
	}
	s := v.find(func(s *seat) bool { return s.votes && !s.reliable() })
	if s == nil {
		return missing("a voter")
	}
	return wait(QuorumUnproven, s.object(), fmt.Sprintf("quorum rests on %s, which %s", s, s.trouble()), "stop nothing until that member is safe")
}
