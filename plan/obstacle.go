package plan

import (
	"slices"
	"time"
)

// obstacle is a reason not to go on.
type obstacle struct {
	verdict Verdict
	Finding
	// rule names the rule that found it, if one did.
	rule string
	// retryAfter replaces the usual time to the next plan, and retryWithin only shortens it.
	retryAfter, retryWithin time.Duration
	// clockFrom is the earliest time from which its wait is counted.
	clockFrom time.Time
}

func wait(reason Reason, object Object, message, remedy string) *obstacle {
	return &obstacle{verdict: Wait, Finding: Finding{reason, object, message, remedy}}
}

func blocked(reason Reason, object Object, message, remedy string) *obstacle {
	return &obstacle{verdict: Blocked, Finding: Finding{reason, object, message, remedy}}
}

// voidsSteps reports whether a plan with this obstacle must not show its steps. People carry
// steps out by hand, so none is shown that is unsafe or that the evidence does not support.
func (o *obstacle) voidsSteps() bool {
	return o.verdict == Blocked || slices.Contains(unsupported, o.Reason)
}

// unsupported are the waits during which the evidence supports no step.
var unsupported = []Reason{
	EtcdUnreachable, APIUnavailable, EvidenceMissing, EvidenceConflicts, HealthUnknown, NoLeader, JoinInProgress,
	LeaderUnreachable, LastAPIServer, EndpointUnresolved, AddressReused, HostStillRuns,
}
