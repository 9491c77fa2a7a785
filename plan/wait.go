package plan

import (
	"fmt"
	"slices"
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

// Hold returns the plan held up, with the verdict Wait or Blocked. Whoever carries
// out a step uses it to report one that cannot finish yet. The wait is noted in the
// plan's Record, and is Blocked once it has outlived the policy's deadline.
func (p Plan) Hold(verdict Verdict, why Finding, now time.Time, policy Policy) Plan {
	p.Verdict, p.Reason, p.Message, p.Object, p.Remedy = verdict, why.Reason, why.Message, why.Object, why.Remedy
	if i := p.Record.index(p.Host, p.Member); i >= 0 && verdict == Wait {
		p.Record = p.Record.edit(i, func(e *Removal) { e.waitFor(why.Reason, now) })
		if waited := now.Sub(p.removal().Waiting); waited >= policy.WithDefaults().WaitDeadline {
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

// waitFor gives each new reason a clock of its own. One that comes back with no progress
// in between does not start it again, or two that alternate would never reach a deadline.
func (e *Removal) waitFor(reason Reason, now time.Time) {
	if slices.Contains(e.WaitedFor, reason) {
		return
	}
	// Format version 1 kept the time alone.
	if len(e.WaitedFor) > 0 || e.Waiting.IsZero() {
		e.Waiting = now
	}
	e.WaitedFor = slices.Concat(e.WaitedFor, []Reason{reason})
}

func (e *Removal) progress() { e.Waiting, e.WaitedFor = time.Time{}, nil }

// DrainBegan is the time from which the timeouts of the plan's [Drain] step count.
func (p Plan) DrainBegan() time.Time { return p.removal().DrainBegan }

// DrainLeft returns the plan with a note of how many pods or volumes its drain still
// waits for. Fewer than last time is progress.
func (p Plan) DrainLeft(left int) Plan {
	p.Record = p.Record.edit(p.Record.index(p.Host, p.Member), func(e *Removal) {
		if left < e.DrainLeft {
			e.progress()
		}
		e.DrainLeft = left
	})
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
