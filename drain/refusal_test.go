package drain

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These answers are hard to get from a real server on demand.
func TestRefusals(t *testing.T) {
	stale := apierrors.NewTooManyRequests("Cannot evict pod", 10)
	stale.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause}}
	for name, c := range map[string]struct {
		err    error
		reason Reason
		pause  time.Duration
	}{
		"stale budget":       {stale, ReasonBudgetExhausted, firstRetry},
		"overloaded server":  {apierrors.NewTooManyRequests("Too many requests", 8), ReasonEvictionFailed, 8 * time.Second},
		"webhook says later": {apierrors.NewTooManyRequests("migration has started", 0), ReasonEvictionFailed, firstRetry},
		"webhook says no":    {apierrors.NewBadRequest("denied the request"), ReasonEvictionDenied, firstRetry},
		"budget backlog":     {apierrors.NewForbidden(policyv1.Resource("poddisruptionbudget"), "b", errors.New("too many evictions")), ReasonEvictionFailed, firstRetry},
		"budget deleted":     {apierrors.NewNotFound(policyv1.Resource("poddisruptionbudgets"), "b"), ReasonEvictionFailed, firstRetry},
		"proxy's 404":        {apierrors.NewGenericServerResponse(404, "POST", corev1.Resource("pods"), "p", "", 0, true), ReasonEvictionFailed, firstRetry},
	} {
		now := time.Now()
		if r := newRefusal(c.err, "", nil, now); r.reason != c.reason || r.retryAt.Sub(now) != c.pause || podNotFound(c.err) {
			t.Errorf("%s: %s, retry in %s, pod gone %t", name, r.reason, r.retryAt.Sub(now), podNotFound(c.err))
		}
	}
	var r *refusal
	for range 100 {
		r = newRefusal(errors.New("connection refused"), "", r, time.Time{})
	}
	if r.pause != longestRetry {
		t.Errorf("the pause has grown to %s, want %s", r.pause, longestRetry)
	}
}
