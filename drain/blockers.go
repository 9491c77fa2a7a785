package drain

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// podBlockers accounts for every remaining pod.
func (v *view) podBlockers(s survey, now time.Time) (blockers []Blocker) {
	var pending []*pod
	// A preview need not wait to know that an unreachable kubelet will not answer.
	needsKubelet := v.mode == lookOnly
	for _, p := range s.remaining {
		switch {
		case p.action == Refuse:
			for _, b := range p.objections {
				blockers = append(blockers, b.needingPerson(true))
			}
		case p.terminating():
			blockers = append(blockers, v.terminationBlocker(p, now))
			if p.overdue(now, 0) && !p.onlyFinalizersLeft() {
				needsKubelet = true
			}
		case p.action == WaitCompleted:
			blockers = append(blockers, p.blocker(ReasonPodNotCompleted, "has not completed, and is waited for because of "+p.why))
		case p.order != s.due[0].order && v.mode != lookOnly:
			pending = append(pending, p)
		default:
			if b, blocked := v.evictionBlocker(p); blocked {
				blockers = append(blockers, b)
			} else {
				pending = append(pending, p)
			}
		}
	}
	if len(pending) > 0 {
		message := pending[0].withOwner(pending[0].object()) + " is yet to be evicted"
		if len(pending) > 1 {
			message += fmt.Sprintf(", and %d more", len(pending)-1)
		}
		blockers = append(blockers, newBlocker(ReasonEvictionPending, v.nodeObject(), message))
	}
	if len(blockers) > 0 && v.unreachable() && !v.cutOff() {
		blockers = slices.Insert(blockers, 0, v.kubeletBlocker().needingPerson(needsKubelet && v.SkipWaitForDeleteTimeout <= 0))
	}
	return blockers
}

func (v *view) kubeletBlocker() Blocker {
	return newBlocker(ReasonKubeletUnreachable, v.nodeObject(), "its kubelet is unreachable, so nothing confirms that pods have stopped")
}

func (v *view) terminationBlocker(p *pod, now time.Time) Blocker {
	stuck := p.overdue(now, v.StuckAfter) && v.SkipWaitForDeleteTimeout <= 0
	finalizers := strings.Join(p.Finalizers, ", ")
	if p.onlyFinalizersLeft() {
		return p.blocker(ReasonPodFinalizers, "held by finalizer "+finalizers).needingPerson(stuck)
	}
	message := "terminating"
	if p.overdue(now, 0) {
		message = "still terminating after its grace period; the kubelet has not confirmed that it stopped"
	}
	if finalizers != "" {
		message += "; it has finalizer " + finalizers
	}
	return p.blocker(ReasonPodTerminating, message).needingPerson(stuck)
}

// evictionBlocker says what keeps a pod whose turn it is from being evicted.
// The budgets explain their own refusals better than the server does.
func (v *view) evictionBlocker(p *pod) (Blocker, bool) {
	budgets := v.budgetsOf(p)
	_, admitted := admit(p, budgets)
	firstTryInFlight := p.inFlight && p.refusal == nil
	// An eviction in flight counts against its own budget, which may then look used up.
	hasRoom := admitted || p.reserved != nil
	budgetsExplain := !admitted && p.refusal != nil && p.refusal.byBudget()
	switch {
	case firstTryInFlight && hasRoom:
		return Blocker{}, false
	case p.refusal != nil && !budgetsExplain:
		return p.refusal.blocker(p), true
	case !admitted:
		return v.budgetBlocker(p, budgets), true
	}
	return Blocker{}, false
}

// leftBehind warns of pods that stay although nobody asked for that.
//
// It also returns, as blockers, the pods that came back and that their budget needs.
// Stopping the host disrupts them with no eviction for the budget to refuse, so the drain
// waits in its place. They do not reopen a drain whose eviction has ended.
func (v *view) leftBehind() (warnings, needed []Blocker) {
	relied := map[*budget]int32{}
	for p := range v.present {
		switch {
		case p.released && v.cutOff():
			warnings = append(warnings, p.blocker(ReasonKubeletUnreachable, "not waited for, and may still be running"))
		case p.released && p.onlyFinalizersLeft():
			message := "no longer waited for; held by finalizer " + strings.Join(p.Finalizers, ", ")
			warnings = append(warnings, p.blocker(ReasonPodFinalizers, message))
		case p.released:
			warnings = append(warnings, p.blocker(ReasonPodTerminating, "no longer waited for, and may still be running"))
		case p.returned && p.action == Skip && !p.keepsVolumes && !p.finished():
			warnings = append(warnings, p.blocker(ReasonPodReturned, "came back in spite of the cordon, and is left running"))
			if !p.ready() || !v.record.Evicted.IsZero() || v.cutOff() {
				continue
			}
			for _, b := range v.budgetsOf(p) {
				if relied[b]++; relied[b] > b.Status.DisruptionsAllowed {
					message := "came back in spite of the cordon, and " + b.object() + " cannot spare it"
					needed = append(needed, p.blocker(ReasonPodReturned, message))
				}
			}
		}
	}
	return warnings, needed
}
