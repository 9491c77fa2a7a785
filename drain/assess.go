package drain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// How soon a reconciler should call again.
const (
	retrySoon    = time.Second
	retryWaiting = 5 * time.Second
	retryBlocked = 20 * time.Second
)

// report says how the drain stands.
func (v *view) report(s survey, now time.Time) Report {
	r := Report{Node: printable(v.target.Node), State: Done, NodeMissing: v.node == nil}
	if r.NodeMissing {
		return r
	}
	for _, p := range v.pods {
		// A pod that came and went between two surveys has no verdict.
		if p.action != "" {
			r.Pods = append(r.Pods, p.summary())
		}
	}
	var unreadable []Blocker
	for _, kind := range slices.Sorted(maps.Keys(v.unreadable)) {
		if err := v.unreadable[kind]; apierrors.IsForbidden(err) {
			r.Warnings = append(r.Warnings, newBlocker(ReasonCannotObserve, kind, err.Error()))
		} else if err != nil {
			unreadable = append(unreadable, newBlocker(ReasonCannotObserve, kind, err.Error()))
		}
	}
	leftBehind, unspared := v.leftBehind()
	r.Warnings = append(r.Warnings, leftBehind...)

	r.wait(Evicting, append(v.podBlockers(s, now), unspared...), v.evictingSince(), v.EvictTimeout, v.AbandonPodsAfter, now)
	if r.State == Done && v.waitsForVolumes() {
		blockers := v.volumeBlockers()
		if len(blockers) > 0 && v.unreachable() {
			blockers = append(blockers, v.kubeletBlocker())
		}
		if v.attachmentsPending() && len(blockers) == 0 {
			blockers = append(blockers, newBlocker(ReasonCannotObserve, kindAttachments, "not read yet"))
		}
		r.wait(Detaching, blockers, v.detachingSince(), v.DetachTimeout, v.AbandonVolumesAfter, now)
	}
	if r.State != Done {
		r.Blockers = append(unreadable, r.Blockers...)
	}
	if v.uncordoned() {
		r.State, r.Phase, r.RetryAfter = Blocked, cmp.Or(r.Phase, Evicting), retryBlocked
		r.Blockers = slices.Insert(r.Blockers, 0, newBlocker(ReasonUncordoned, v.nodeObject(), "uncordoned during the drain").needingPerson(true))
	}
	slices.SortStableFunc(r.Blockers, func(a, b Blocker) int { return cmp.Compare(b.weight(), a.weight()) })
	return r
}

// wait makes the report wait in a phase, if there are blockers that have not
// been abandoned.
func (r *Report) wait(phase Phase, blockers []Blocker, since time.Time, timeout, abandonAfter time.Duration, now time.Time) {
	if len(blockers) == 0 {
		return
	}
	if passed(since, abandonAfter, now) {
		for _, b := range blockers {
			b.Message = fmt.Sprintf("abandoned after %s: %s", abandonAfter, b.Message)
			r.Warnings = append(r.Warnings, b.needingPerson(false))
		}
		return
	}
	r.State, r.Phase, r.Blockers, r.Since, r.RetryAfter = Waiting, phase, blockers, since, retryWaiting
	if slices.ContainsFunc(blockers, func(b Blocker) bool { return b.weight() == 0 }) {
		r.RetryAfter = retrySoon
	}
	if abandonAfter > 0 {
		return
	}
	r.TimedOut = passed(since, timeout, now)
	if r.TimedOut || slices.ContainsFunc(blockers, func(b Blocker) bool { return b.NeedsPerson }) {
		r.State, r.RetryAfter = Blocked, retryBlocked
	}
}

// weight is zero for the ordinary course of a drain.
func (b Blocker) weight() int {
	switch {
	case b.NeedsPerson:
		return 2
	case b.Reason == ReasonPodTerminating || b.Reason == ReasonEvictionPending:
		return 0
	}
	return 1
}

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
			needsKubelet = needsKubelet || p.overdue(now, 0) && !p.heldByFinalizers()
		case p.action == WaitCompleted:
			blockers = append(blockers, p.blocker(ReasonPodNotCompleted, "has not completed, and is waited for because of "+p.why))
		case p.order != s.due[0].order && v.mode != lookOnly:
			pending = append(pending, p)
		default:
			if b, held := v.evictionBlocker(p); held {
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
	if p.heldByFinalizers() {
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
	switch {
	case p.inFlight && p.refusal == nil && (admitted || p.reserved != nil):
		return Blocker{}, false
	case p.refusal != nil && (admitted || !p.refusal.byBudget()):
		return p.refusal.blocker(p), true
	case !admitted:
		return v.budgetBlocker(p, budgets), true
	}
	return Blocker{}, false
}

// leftBehind warns of pods that stay although nobody asked for that. Stopping
// the host will disrupt those that came back, so they hold the drain while
// their budget counts on them, but do not restart a finished one.
func (v *view) leftBehind() (warnings, unspared []Blocker) {
	relied := map[*budget]int32{}
	for p := range v.present {
		switch {
		case p.released && v.cutOff():
			warnings = append(warnings, p.blocker(ReasonKubeletUnreachable, "not waited for, and may still be running"))
		case p.released && p.heldByFinalizers():
			warnings = append(warnings, p.blocker(ReasonPodFinalizers, "no longer waited for; held by finalizer "+strings.Join(p.Finalizers, ", ")))
		case p.released:
			warnings = append(warnings, p.blocker(ReasonPodTerminating, "no longer waited for, and may still be running"))
		case p.returned && p.action == Skip && !p.keepsVolumes && !p.finished():
			warnings = append(warnings, p.blocker(ReasonPodReturned, "came back in spite of the cordon, and is left running"))
			if !p.ready() || !v.record.Evicted.IsZero() || v.cutOff() {
				continue
			}
			for _, b := range v.budgetsOf(p) {
				if relied[b]++; relied[b] > b.Status.DisruptionsAllowed {
					unspared = append(unspared, p.blocker(ReasonPodReturned, "came back in spite of the cordon, and "+b.object()+" cannot spare it"))
				}
			}
		}
	}
	return warnings, unspared
}
