package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// How soon to plan again.
const (
	retryWaiting = time.Second
	retryBlocked = 10 * time.Second
	// retrySoon is for a refusal or a lost reply, which usually pass within moments.
	retrySoon = 250 * time.Millisecond
	// retryWatching must be short beside the time that a returning server spends
	// as a learner, which is at most k3s's 15 seconds between promotions.
	retryWatching = 200 * time.Millisecond
)

// newPlan starts a plan that changes nothing.
func (v *view) newPlan() Plan {
	p := Plan{Evidence: cmp.Or(v.Evidence, Live), Record: v.record, Before: v.roster.quorum()}
	p.After = p.Before
	if !v.seesEtcd {
		p.Findings = []Finding{{
			Reason:  WeakEvidence,
			Message: "etcd was not asked: members are inferred from Nodes, which hide frozen members, leftovers and alarms",
			Remedy:  "give offramp access to etcd",
		}}
	}
	return p
}

// conclude makes a finished plan of a draft and of what stands in its way, if anything
// does. Every plan ends here, so this is the one place where what came of a step changes
// a verdict, and where a wait is timed.
func (v *view) conclude(p Plan, o *obstacle) Plan {
	now, timed := v.Now, true
	for _, a := range v.Attempts {
		p.Findings = slices.Concat(p.Findings, a.Findings)
		if a.Outcome == "" || a.Outcome == Finished {
			continue
		}
		if o != nil {
			p.Verdict = o.verdict
		}
		o = cmp.Or(v.setback(&p, o, a), o)
		now, timed = latest(now, a.At), a.Outcome != Interrupted
	}
	if o == nil {
		return p
	}
	p.Verdict, p.Reason, p.Message, p.Object, p.Remedy, p.Rule = o.verdict, o.Reason, o.Message, o.Object, o.Remedy, o.rule
	if o.verdict == Wait && timed {
		if waited := v.timeWait(&p, o, now); waited >= v.policy.WaitDeadline {
			p.Verdict, p.Message = Blocked, fmt.Sprintf("%s; no progress for %s", p.Message, waited.Round(time.Second))
		}
	}
	p.RetryAfter = cmp.Or(o.retryAfter, usualRetry(p))
	if o.retryWithin > 0 && p.Verdict == Wait {
		p.RetryAfter = min(p.RetryAfter, o.retryWithin)
	}
	return p
}

// timeWait notes the wait in the plan's record, and returns how long it has lasted.
func (v *view) timeWait(p *Plan, o *obstacle, now time.Time) time.Duration {
	since := now
	if !v.recordUntouched {
		p.Record = p.Record.edit(p.index(), func(op *Operation) {
			op.wait = op.wait.start(o.Reason, now)
			since = latest(op.wait.Since, o.clockFrom)
		})
	}
	if !v.WaitingSince.IsZero() && v.WaitingSince.Before(since) {
		since = v.WaitingSince
	}
	return now.Sub(since)
}

func usualRetry(p Plan) time.Duration {
	op := p.operation()
	connectionLost := p.Verdict == Wait && (p.Reason == APIUnavailable || p.Reason == EtcdUnreachable)
	switch {
	case p.ReturnCostsQuorum && op.Gone():
		return retryWatching
	case connectionLost && op.claimed():
		return retryWatching // The removal itself has probably cut it, and a new one will work.
	case p.Verdict == Wait || p.HostMayStop:
		return retryWaiting
	}
	return retryBlocked
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
