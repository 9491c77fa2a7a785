package drain

import (
	"math"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

// verdict is what the options make of one pod.
type verdict struct {
	action Action
	order  int32
	why    string
	// objections say why the action is Refuse.
	objections []Blocker
	// released means that the pod is no longer waited for, though not skipped.
	released bool
	// keepsVolumes means that the pod's volumes are not waited for.
	keepsVolumes bool
}

// survey is where eviction stands.
type survey struct {
	// remaining are the pods that the drain waits for.
	remaining []*pod
	// due are the remaining pods whose turn it is: the lowest order group.
	due []*pod
	// refused means that no pod may be evicted.
	refused bool
	// abandoned means that the remaining pods are no longer waited for.
	abandoned bool
}

func (s survey) evicting() bool { return len(s.remaining) > 0 && !s.abandoned }

// survey brings every pod's verdict up to date.
func (v *view) survey(now time.Time) survey {
	var s survey
	if v.node == nil {
		return s
	}
	lowest := int32(math.MaxInt32)
	for p := range v.present {
		p.verdict = v.judge(p, now)
		if v.SkipEviction {
			p.verdict = verdict{action: Skip, why: "eviction is turned off", keepsVolumes: p.keepsVolumes}
		}
		if p.action != Skip && !p.released {
			s.remaining = append(s.remaining, p)
			s.refused = s.refused || p.action == Refuse
			lowest = min(lowest, p.order)
		}
	}
	for _, p := range s.remaining {
		// A preview looks ahead to every group.
		if p.order == lowest || v.mode == lookOnly {
			s.due = append(s.due, p)
		}
	}
	s.abandoned = passed(v.evictingSince(), v.AbandonPodsAfter, now)
	return s
}

// passed reports whether a limit that is set has run out.
func passed(since time.Time, limit time.Duration, now time.Time) bool {
	return limit > 0 && !since.IsZero() && now.Sub(since) >= limit
}

// judge applies the filters. Every reason to leave a pod comes before any
// reason to refuse, as a pod that is not evicted loses nothing.
func (v *view) judge(p *pod, now time.Time) verdict {
	skip := func(why string) verdict { return verdict{action: Skip, why: why, keepsVolumes: !p.finished()} }
	asked := v.asked(p)
	daemonSet, daemon := p.daemonSet()
	daemon = daemon && !v.orphaned[daemonSet]
	switch {
	case !v.selector.Matches(labels.Set(p.Labels)):
		return skip("outside the pod selector")
	case p.mirror():
		return skip("static pod")
	case asked.action == Skip:
		return skip(asked.why)
	case daemon && v.RefuseDaemonSets && !p.terminating():
		const why = "managed by a DaemonSet"
		return verdict{action: Refuse, why: why, objections: []Blocker{p.blocker(ReasonDaemonSetPod, why)}}
	case daemon:
		return skip("managed by a DaemonSet")
	case asked.action == WaitCompleted && p.finished():
		return skip("completed")
	case asked.action == Evict && p.returned:
		// Its volumes are waited for, since nobody asked for it to stay.
		return verdict{action: Skip, why: "came back to the cordoned Node"}
	case asked.action == Evict && !p.finished():
		asked = v.weighLosses(p, asked)
	}
	// Only the kubelet can report that a pod has stopped or finished. Without it, the wait would never end.
	awaitsKubelet := p.terminating() || asked.action == WaitCompleted
	neverConfirmed := v.cutOff() && awaitsKubelet
	waitedEnough := v.SkipWaitForDeleteTimeout > 0 && p.overdue(now, v.SkipWaitForDeleteTimeout)
	if neverConfirmed || waitedEnough {
		asked.released, asked.keepsVolumes = true, true
	}
	return asked
}

// asked returns what the pod's label, or else the first matching rule, asks for.
func (v *view) asked(p *pod) verdict {
	switch value := p.Labels[drainLabel]; {
	case strings.EqualFold(value, string(Skip)):
		return verdict{action: Skip, why: "label " + drainLabel}
	case strings.EqualFold(strings.Replace(value, "-", "", 1), string(WaitCompleted)):
		return verdict{action: WaitCompleted, why: "label " + drainLabel}
	}
	for _, r := range v.rules {
		if r.applies(p.Labels, v.namespaces[p.Namespace]) {
			return verdict{action: r.Action, order: r.Order, why: strings.TrimSpace("rule " + r.Name)}
		}
	}
	return verdict{action: Evict}
}

// weighLosses notes what evicting a running pod would lose, and refuses what
// the options do not allow, unless the pod is going anyway.
func (v *view) weighLosses(p *pod, evict verdict) verdict {
	weigh := func(allowed bool, reason Reason, loss string) {
		evict.why = strings.TrimPrefix(evict.why+"; "+loss, "; ")
		if !allowed && !p.terminating() {
			evict.action = Refuse
			evict.objections = append(evict.objections, p.blocker(reason, loss))
		}
	}
	if p.controller() == nil {
		weigh(v.EvictUnmanaged, ReasonUnmanagedPod, "no controller would replace it")
	} else if _, orphan := p.daemonSet(); orphan {
		weigh(v.EvictUnmanaged, ReasonUnmanagedPod, "its DaemonSet is gone")
	}
	if names := p.emptyDirs(); len(names) > 0 {
		weigh(v.DeleteEmptyDirData, ReasonEmptyDirData, "eviction deletes the data in emptyDir "+strings.Join(names, ", "))
	}
	return evict
}
