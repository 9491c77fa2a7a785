package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Attempt is what came of a step. Whoever carries steps out never edits a plan: it adds an
// attempt to the [State], and plans again.
type Attempt struct {
	// Step is zero for an attempt to read or write the record.
	Step    Step      `json:"step,omitzero"`
	Outcome Outcome   `json:"outcome,omitempty"`
	At      time.Time `json:"at,omitzero"`
	// Began is when a [StopHost] was started, which then has the whole deadline.
	Began time.Time `json:"began,omitzero"`
	// Why has the error as its Message, or says what a drain waits for.
	Why Finding `json:"why,omitzero"`
	// Left is how many pods or volumes a drain waits for. Fewer than last time is progress.
	Left int `json:"left,omitempty"`
	// RetryAfter is when a drain asks to be called again.
	RetryAfter time.Duration `json:"retryAfter,omitempty"`
	// Findings are added to the plan's. They are all that an attempt with no Outcome brings.
	Findings []Finding `json:"findings,omitempty"`
}

// Outcome says how an [Attempt] ended.
type Outcome string

// The outcomes.
const (
	// Finished: the step was carried out.
	Finished Outcome = "finished"
	// Unfinished: it is under way, as a drain is while pods leave.
	Unfinished Outcome = "unfinished"
	// Refused: it was turned down, or cannot go on, and had no effect.
	Refused Outcome = "refused"
	// Unanswered: the call failed, and may yet take effect.
	Unanswered Outcome = "unanswered"
	// Ineffective: it was carried out, and things are as they were.
	Ineffective Outcome = "ineffective"
	// Contended: other processes kept writing first.
	Contended Outcome = "contended"
	// Unreadable: the record is damaged, or of a later format.
	Unreadable Outcome = "unreadable"
	// Interrupted: the caller's time ran out.
	Interrupted Outcome = "interrupted"
)

// note writes down those attempts at a removal's steps that no observation would show.
func (op *Operation) note(attempts []Attempt) {
	const heirsRemembered = 8
	n := &op.notes
	for _, a := range attempts {
		switch {
		case a.Outcome == Finished && a.Step.Kind == Drain && !n.Drained:
			n.Drained, n.DrainLeft = true, 0
			op.progress()
		case a.Outcome == Finished && a.Step.Kind == ShiftTraffic && !n.TrafficShifted:
			n.TrafficShifted = true
			op.progress()
		case a.Outcome == Finished && a.Step.Leaves():
			n.Hold = hold{a.Step.Kind, a.At, a.Step.StopsItself}
		case a.Step.Kind == Uncordon && (a.Outcome == Finished || a.Outcome == Refused):
			n.Released = true
		case a.Step.Kind == KeepStopped: // Either is tried once. If that fails, the host decides for itself.
			n.Kept = true
		case a.Step.Kind == RestoreHost:
			n.Held, n.Kept, n.Hold, n.APIDown = false, false, hold{}, false
		case a.Outcome == Ineffective && a.Step.Kind == MoveLeader && a.At.After(n.MoveFailed):
			kept := n.FailedHeirs[max(len(n.FailedHeirs)+1-heirsRemembered, 0):]
			n.FailedHeirs, n.MoveFailed = slices.Concat(kept, []MemberID{a.Step.To}), a.At
		}
	}
}

// setback returns the obstacle that an attempt which did not finish puts in place of o, if any.
func (v *view) setback(p *Plan, o *obstacle, a Attempt) *obstacle {
	step, why := a.Step, a.Why.Message
	next, ready := p.Next()
	switch {
	case a.Outcome == Interrupted && ready:
		return wait(OutcomeUnknown, Object{}, "time ran out during the step to "+next.String(), "try again, which resumes")
	case a.Outcome == Interrupted:
		return cmp.Or(o, wait(OutcomeUnknown, Object{}, "time ran out before the record was written", "try again, which resumes"))
	case a.Outcome == Contended:
		p.HostMayStop = false // The record does not say that it may.
		return passing(p, OtherRemoval, "other processes keep changing the record or the Node")
	case step == Step{}:
		p.HostMayStop = false
		return v.unrecorded(p, o, a)
	case step.OnHost() || step.Kind == CheckHost:
		return v.hostSetback(p, o, a)
	case step.Kind == MoveLeader && a.Outcome == Ineffective:
		// The rule on failed moves now stands in the way.
		p.Findings = append(p.Findings, Finding{Reason: LeaderNotMoved, Object: memberObject(step.To), Message: fmt.Sprintf("could not %s: %s", step, why)})
		return nil
	case step.Kind == AddPlaceholder && p.MemberGone():
		op := p.operation()
		p.Findings = append(p.Findings, unguarded(op.object(), why))
		return nil
	case step.Kind == Drain && a.Outcome != Unanswered && a.Outcome != Ineffective:
		return drainSetback(p, a)
	case a.Outcome == Unfinished && o != nil:
		awaited := *o
		awaited.clockFrom = a.Began
		return &awaited
	case a.Outcome == Unfinished:
		return wait(TrafficNotShifted, hostObject(step.Host), step.Host+" still receives API traffic", step.String())
	case step.Kind == Uncordon && a.Outcome == Refused:
		p.Findings = append(p.Findings, Finding{CannotUndo, hostObject(step.Host), step.Host + " stays cordoned: " + why, "uncordon it"})
		return nil
	}
	return v.failedCall(p, a)
}

// failedCall never takes an error for final. Even a refusal is only one member's view, and
// any other failure may have taken effect, so the cure is always to look again.
func (v *view) failedCall(p *Plan, a Attempt) *obstacle {
	step, why := a.Step, a.Why.Message
	switch {
	case a.Outcome == Ineffective:
		return passing(p, OutcomeUnknown, fmt.Sprintf("the step %q has not taken effect yet", step))
	case a.Outcome == Refused:
		return passing(p, EtcdRefused, fmt.Sprintf("etcd refused to %s: %s", step, why))
	case step.CallsEtcd():
		return passing(p, OutcomeUnknown, fmt.Sprintf("the call to %s failed, and may yet take effect: %s", step, why))
	case len(v.Etcd.Alarms) > 0:
		alarm := v.Etcd.Alarms[0]
		return blocked(AlarmActive, memberObject(alarm.Member), fmt.Sprintf("could not %s: the %s stops all writes", step, alarm), "clear the alarm")
	}
	return passing(p, APIUnavailable, fmt.Sprintf("could not %s: %s", step, why))
}

// passing is a wait for something that should pass within moments.
func passing(p *Plan, reason Reason, message string) *obstacle {
	o := wait(reason, Object{}, message, "wait; the step is checked and tried again")
	if o.retryWithin = retrySoon; p.Member != 0 {
		o.Object = memberObject(p.Member)
	}
	return o
}

func drainSetback(p *Plan, a Attempt) *obstacle {
	if next, ready := p.Next(); !ready || next.Kind != Drain {
		return nil // It is a preview of a later step, and the cluster may change before that.
	}
	p.Record = p.Record.edit(p.index(), func(op *Operation) {
		if a.Left < op.notes.DrainLeft {
			op.progress()
		}
		op.notes.DrainLeft = a.Left
	})
	o := wait(Draining, a.Why.Object, a.Why.Message, a.Why.Remedy)
	if o.retryWithin = a.RetryAfter; a.Outcome == Refused {
		o.verdict = Blocked
	}
	return o
}

// unrecorded stops a plan whose record cannot be read or written. Other processes would
// not allow for a change that the record does not show, so nothing may happen.
func (v *view) unrecorded(p *Plan, o *obstacle, a Attempt) *obstacle {
	passes, why := a.Outcome == Unanswered, a.Why
	quorumInDoubt := passes && !v.Etcd.Linearizable
	switch {
	case o != nil && (o.verdict == Blocked || quorumInDoubt):
		return o // It names something more basic.
	case passes && len(v.Etcd.Alarms) > 0:
		return blocked(RecordUnwritable, why.Object, fmt.Sprintf("the %s stops all writes; %s", v.Etcd.Alarms[0], why.Message),
			"clear the alarm, or keep the record in another cluster")
	case a.Outcome == Unreadable:
		return blocked(RecordUnwritable, why.Object, why.Message, "use the release of offramp that wrote it or a later one, and the same store")
	case !passes:
		return blocked(RecordUnwritable, why.Object, why.Message, "allow offramp to get, create and update the "+cmp.Or(why.Object.Kind, "Lease")+" that has its record")
	case p.MemberGone():
		why.Message = "the member is gone, and a balancer may still be using its API server; " + why.Message
	}
	return wait(APIUnavailable, why.Object, why.Message, "check the API server that keeps the record")
}
