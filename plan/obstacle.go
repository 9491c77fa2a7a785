package plan

import (
	"slices"
	"strconv"
)

// obstacle is a reason not to go on.
type obstacle struct {
	verdict Verdict
	Finding
}

func wait(reason Reason, object Object, remedy, message string) *obstacle {
	return &obstacle{Wait, Finding{Reason: reason, Object: object, Message: message, Remedy: remedy}}
}

func blocked(reason Reason, object Object, remedy, message string) *obstacle {
	return &obstacle{Blocked, Finding{Reason: reason, Object: object, Message: message, Remedy: remedy}}
}

// voidsSteps reports whether a plan held by o must not show its steps. People carry
// steps out by hand, so none is shown that is unsafe or that the evidence does not support.
func (o *obstacle) voidsSteps() bool {
	return o.verdict == Blocked ||
		slices.Contains(unsupported, o.Reason)
}

// unsupported are the waits during which the evidence supports no step.
var unsupported = []Reason{
	EtcdUnreachable, APIUnavailable, EvidenceMissing, EvidenceConflicts, HealthUnknown, NoLeader, JoinInProgress,
	LeaderUnreachable, LastAPIServer, EndpointUnresolved, AddressReused, HostStillRuns,
}

// first runs checks until one finds an obstacle.
func first(checks ...func() *obstacle) *obstacle {
	for _, check := range checks {
		if o := check(); o != nil {
			return o
		}
	}
	return nil
}

func (v *view) hold(p Plan, o *obstacle) Plan { return p.Hold(o.verdict, o.Finding, v.Now, v.policy) }

// newPlan starts a plan that changes nothing.
func (v *view) newPlan() Plan {
	p := Plan{Evidence: v.Evidence, Record: v.record, Before: v.quorum(nil)}
	p.After = p.Before
	if v.Evidence == NodesOnly {
		p.Findings = []Finding{{
			Reason:  WeakEvidence,
			Message: "etcd was not asked: members are inferred from Nodes, which hide frozen members, leftovers and alarms",
			Remedy:  "give offramp access to etcd",
		}}
	}
	return p
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}
