package drain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/internal/kube"
)

// How soon a reconciler should call again.
const (
	retrySoon    = time.Second
	retryWaiting = 5 * time.Second
	retryBlocked = 20 * time.Second
)

// report says how the drain stands.
func (v *view) report(s survey, now time.Time) Report {
	r := Report{Node: printable(v.target.Node), State: Done, NodeMissing: v.node == nil, Server: v.node != nil && kube.IsServer(v.node.Labels)}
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
	leftBehind, needed := v.leftBehind()
	r.Warnings = append(r.Warnings, leftBehind...)

	r.wait(Evicting, append(v.podBlockers(s, now), needed...), v.evictingSince(), v.EvictTimeout, v.AbandonPodsAfter, now)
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
		uncordoned := newBlocker(ReasonUncordoned, v.nodeObject(), "uncordoned during the drain")
		r.Blockers = slices.Insert(r.Blockers, 0, uncordoned.needingPerson(true))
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

// weight ranks blockers by how serious they are. It is zero for the ordinary course of a drain.
func (b Blocker) weight() int {
	switch {
	case b.NeedsPerson:
		return 2
	case b.Reason == ReasonPodTerminating || b.Reason == ReasonEvictionPending:
		return 0
	}
	return 1
}
