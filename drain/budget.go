package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The API server enforces budgets. This file only predicts its answers, to time
// evictions and to explain refusals, so a wrong guess cannot violate one.

// budget is a PodDisruptionBudget as last seen, with this call's use of it.
type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector

	// inFlight and spent count evictions, unanswered and accepted, that the
	// status does not show yet.
	inFlight, spent int32
	lastSent        time.Time
	// opened means that the budget has let one of this call's evictions through.
	opened bool
}

func (b *budget) update(object *policyv1.PodDisruptionBudget) {
	if b.PodDisruptionBudget != nil && b.ResourceVersion != object.ResourceVersion {
		b.spent = 0
	}
	b.PodDisruptionBudget, b.selector = object, nil
}

// covers follows policy/v1: an empty selector matches every pod, and a nil or
// invalid one none.
func (b *budget) covers(p *pod) bool {
	if b.selector == nil {
		var err error
		if b.selector, err = metav1.LabelSelectorAsSelector(b.Spec.Selector); err != nil {
			b.selector = labels.Nothing()
		}
	}
	return b.selector.Matches(labels.Set(p.Labels))
}

// budgetsOf returns, by name, the budgets that apply to the pod's eviction.
func (v *view) budgetsOf(p *pod) []*budget {
	if v.DisableEviction || p.finished() || p.terminating() || p.Status.Phase == corev1.PodPending {
		return nil
	}
	if covering, known := v.covering[p]; known {
		return covering
	}
	var covering []*budget
	for _, b := range v.budgets[p.Namespace] {
		if b.covers(p) {
			covering = append(covering, b)
		}
	}
	slices.SortFunc(covering, func(a, b *budget) int { return cmp.Compare(a.Name, b.Name) })
	v.covering[p] = covering
	return covering
}

// admit predicts whether an eviction would be accepted, and which budget, if
// any, would pay for it.
func admit(p *pod, budgets []*budget) (payer *budget, ok bool) {
	if len(budgets) != 1 {
		return nil, len(budgets) == 0
	}
	b := budgets[0]
	if !p.ready() && b.sparesUnready() {
		return nil, true
	}
	if b.stale() || b.Status.DisruptionsAllowed <= b.spent+b.inFlight {
		return nil, false
	}
	return b, true
}

// sparesUnready reports whether a pod that is not Ready may go without using the budget.
func (b *budget) sparesUnready() bool {
	policy := b.Spec.UnhealthyPodEvictionPolicy
	always := policy != nil && *policy == policyv1.AlwaysAllow
	satisfied := b.Status.DesiredHealthy > 0 && b.Status.CurrentHealthy >= b.Status.DesiredHealthy
	return always || satisfied
}

func (b *budget) stale() bool { return b.Status.ObservedGeneration < b.Generation }

// countsPods reports whether expectedPods is the number of pods that exist, not
// their owners' scale. It then dips between a pod's end and its replacement.
func (b *budget) countsPods() bool {
	return b.Spec.MinAvailable != nil && b.Spec.MinAvailable.Type == intstr.Int
}

func (b *budget) hasRoom() bool { return b.Status.ExpectedPods > b.Status.DesiredHealthy }

// id changes with the spec.
func (b *budget) id() shortID { return shorten(fmt.Sprint(b.UID, b.Generation)) }

// neverAllows returns why the budget would refuse p however healthy its pods
// were, or "".
func (v *view) neverAllows(b *budget, p *pod) string {
	lacksScale := b.Status.ExpectedPods == 0 && b.Generation > 0 && !b.countsPods()
	neverHadRoom := !b.hasRoom() && !slices.Contains(v.record.Budgets, b.id())
	switch most, least := b.Spec.MaxUnavailable, b.Spec.MinAvailable; {
	case most != nil && (most.String() == "0" || most.String() == "0%"):
		return "maxUnavailable is " + most.String()
	case least != nil && least.String() == "100%":
		return "minAvailable is 100%"
	case b.stale(): // Its status says nothing of the present spec.
	case lacksScale && p.controller() == nil:
		return "it needs the scale of a controller, and the pod has none"
	case b.Status.ExpectedPods > 0 && neverHadRoom:
		return fmt.Sprintf("it needs %d healthy pods out of %d", b.Status.DesiredHealthy, b.Status.ExpectedPods)
	}
	return ""
}

// operated reports whether an operator runs the budget or the pod. Storage and
// database operators keep a budget shut until they have moved their data off a
// cordoned Node, so theirs gets until the timeout.
func (b *budget) operated(p *pod) bool {
	return len(b.OwnerReferences) > 0 || !slices.Contains([]string{"", "apps", "batch"}, p.controllerGroup())
}

func (b *budget) object() string { return "PodDisruptionBudget " + nameOf(b).String() }

// budgetBlocker explains why admit said no.
func (v *view) budgetBlocker(p *pod, budgets []*budget) Blocker {
	if len(budgets) > 1 {
		var names []string
		for _, b := range budgets {
			names = append(names, b.Name)
		}
		message := "covered by more than one PodDisruptionBudget: " + strings.Join(names, ", ")
		return p.blocker(ReasonMultipleBudgets, message).needingPerson(true)
	}
	b := budgets[0]
	blocker := func(reason Reason, why string) Blocker {
		return newBlocker(reason, b.object(), "holds "+p.withOwner(p.object())+": "+why)
	}
	if why := v.neverAllows(b, p); why != "" {
		if b.operated(p) {
			return blocker(ReasonBudgetNeverAllows, why+", unless its operator changes that")
		}
		return blocker(ReasonBudgetNeverAllows, why+", so it can never allow an eviction").needingPerson(true)
	}
	c := meta.FindStatusCondition(b.Status.Conditions, policyv1.DisruptionAllowedCondition)
	if c != nil && c.Reason == policyv1.SyncFailedReason {
		return blocker(ReasonBudgetStale, "the disruption controller cannot process it: "+c.Message)
	}
	if b.stale() {
		return blocker(ReasonBudgetStale, "the disruption controller has not processed it yet")
	}
	healthy := b.Status.CurrentHealthy - b.spent
	if healthy > b.Status.DesiredHealthy {
		return blocker(ReasonBudgetExhausted, "evictions under way have used it up")
	}
	return blocker(ReasonBudgetExhausted, fmt.Sprintf("it needs %d healthy pods and has %d", b.Status.DesiredHealthy, healthy))
}
