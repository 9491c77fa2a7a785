package drain

import (
	"strings"

	"github.com/offramp/offramp/plan"
)

// Attempt tells package plan what came of a removal's drain step.
func (r Report) Attempt(step plan.Step) plan.Attempt {
	a := plan.Attempt{Step: step, Outcome: plan.Finished, Left: r.left(), RetryAfter: r.RetryAfter}
	for _, w := range r.Warnings {
		a.Findings = append(a.Findings, w.finding())
	}
	if r.State == Done {
		return a
	}
	if a.Outcome = plan.Unfinished; r.State == Blocked {
		a.Outcome = plan.Refused
	}
	a.Why = r.Blockers[0].finding()
	a.Why.Message = r.String()
	return a
}

// Forecast is [Report.Attempt] for a preview. Nothing has happened, so it has an outcome
// only if the drain would need a person.
func (r Report) Forecast(step plan.Step) plan.Attempt {
	a := r.Attempt(step)
	if a.RetryAfter = 0; a.Outcome != plan.Refused {
		a.Outcome = ""
	}
	for _, b := range r.Blockers {
		if b.Reason != ReasonEvictionPending {
			a.Findings = append(a.Findings, b.finding())
		}
	}
	return a
}

// Verdict gives a drain that is no part of a removal, or its preview, in the terms of package plan.
func (r Report) Verdict(preview bool) plan.Report {
	switch {
	case preview && r.State != Blocked:
		return plan.Report{Verdict: plan.Proceed, Reason: plan.Safe, Message: r.Node + " can be drained; nothing was changed"}
	case r.State == Done:
		return plan.Report{Verdict: plan.Done, Reason: plan.Drained, Message: r.Node + " is drained"}
	}
	first, verdict := r.Blockers[0], plan.Wait
	if r.State == Blocked {
		verdict = plan.Blocked
	}
	return plan.Report{Verdict: verdict, Reason: plan.Reason(first.Reason), Message: first.String(), Remedy: first.Remedy}
}

// left counts the pods that the drain still waits for or, after those, the volumes.
func (r Report) left() (n int) {
	if r.Phase == Detaching {
		return len(r.Blockers)
	}
	for _, p := range r.Pods {
		if p.Action != Skip && p.Status != PodGone {
			n++
		}
	}
	return n
}

func (b Blocker) finding() plan.Finding {
	kind, name, _ := strings.Cut(b.Object, " ")
	return plan.Finding{Reason: plan.Draining, Object: plan.Object{Kind: kind, Name: name}, Message: b.String(), Remedy: b.Remedy}
}
