package capi

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/plan"
)

// ConditionType is the type of the condition that [Condition] returns.
const ConditionType = "offramp.io/HostMayStop"

// maxMessage is the most that the API server accepts in a condition.
const maxMessage = 32768

// Condition describes a plan, for meta.SetStatusCondition. It is True when the host
// may be stopped, its reason is the plan's, and its message begins with the verdict.
func Condition(p plan.Plan, generation int64) metav1.Condition {
	c := metav1.Condition{
		Type:               ConditionType,
		Status:             metav1.ConditionFalse,
		ObservedGeneration: generation,
		Reason:             string(p.Reason),
		Message:            string(p.Verdict) + ": " + p.Message,
	}
	if p.HostMayStop {
		c.Status = metav1.ConditionTrue
	}
	if p.Remedy != "" {
		c.Message += "; " + p.Remedy
	}
	if p.Reason == "" {
		c.Status, c.Reason, c.Message = metav1.ConditionUnknown, string(plan.EvidenceMissing), "no plan has been made"
	}
	c.Message = strings.ToValidUTF8(c.Message[:min(len(c.Message), maxMessage)], "")
	return c
}
