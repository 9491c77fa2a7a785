package plan

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

// How soon to plan again.
const (
	retryWaiting = time.Second
	retryBlocked = 10 * time.Second
	// retryWatching must be short beside the time that a returning server spends
	// as a learner, which is at most k3s's 15 seconds between promotions.
	retryWatching = 200 * time.Millisecond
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
		slices.Contains([]Reason{EtcdUnreachable, APIUnavailable, EvidenceMissing, EvidenceConflicts, HealthUnknown, NoLeader, JoinInProgress}, o.Reason)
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

// Hold returns the plan held up, with the verdict Wait or Blocked. Whoever carries
// out a step uses it to report one that cannot finish yet. The wait is noted in the
// plan's Record, and is Blocked once it has outlived the policy's deadline.
func (p Plan) Hold(verdict Verdict, why Finding, now time.Time, policy Policy) Plan {
	p.Verdict, p.Reason, p.Message, p.Object, p.Remedy = verdict, why.Reason, why.Message, why.Object, why.Remedy
	if i := p.Record.index(p.Host, p.Member); i >= 0 && verdict == Wait {
		e := p.Record.Removals[i]
		if e.Waiting.IsZero() {
			e.Waiting = now
			p.Record = p.Record.with(i, e)
		}
		if waited := now.Sub(e.Waiting); waited >= policy.WithDefaults().WaitDeadline {
			p.Verdict = Blocked
			p.Message += fmt.Sprintf("; no progress for %s", waited.Round(time.Second))
		}
	}
	switch {
	case p.ReturnCostsQuorum && p.removal().Gone:
		p.RetryAfter = retryWatching
	case p.Verdict == Wait && (p.Reason == APIUnavailable || p.Reason == EtcdUnreachable) && !p.removal().Claimed.IsZero():
		p.RetryAfter = retryWatching // The removal itself has probably cut our connection.
	case p.Verdict == Wait || p.HostMayStop:
		p.RetryAfter = retryWaiting
	default:
		p.RetryAfter = retryBlocked
	}
	return p
}

// MemberGone reports whether the host has been seen without a member. From then on
// its caller must not block for long, as the host may return.
func (p Plan) MemberGone() bool { return p.removal().Gone }

func (p Plan) removal() Removal {
	if i := p.Record.index(p.Host, p.Member); i >= 0 {
		return p.Record.Removals[i]
	}
	return Removal{}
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
