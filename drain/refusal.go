package drain

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The pause before retrying a refusal that no watch explains.
const (
	firstRetry   = 250 * time.Millisecond
	longestRetry = 5 * time.Second
)

// refusal is a failed eviction.
type refusal struct {
	reason  Reason
	message string
	// versions are those of the pod and its budgets when the eviction was sent.
	versions string
	pause    time.Duration
	retryAt  time.Time
}

func newRefusal(err error, versions string, previous *refusal, now time.Time) *refusal {
	r := &refusal{reason: ReasonEvictionFailed, message: err.Error(), versions: versions, pause: firstRetry}
	status := statusOf(err)
	cause, byBudget := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
	switch {
	case byBudget:
		r.reason, r.message = ReasonBudgetExhausted, cause.Message
	case strings.Contains(status.Message, "more than one PodDisruptionBudget"):
		// The server gives this one no reason or cause.
		r.reason = ReasonMultipleBudgets
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		r.reason, r.message = ReasonNamespaceTerminating, "its namespace is being deleted and accepts no evictions"
	case status.Details.Kind == "poddisruptionbudget":
		// The server says Forbidden until the disruption controller catches up, so this may pass.
	case slices.Contains([]int32{
		http.StatusBadRequest, http.StatusForbidden, http.StatusMethodNotAllowed, http.StatusUnprocessableEntity,
	}, status.Code):
		r.reason = ReasonEvictionDenied
	}
	if previous != nil {
		r.pause = min(2*previous.pause, longestRetry)
	}
	r.retryAt = now.Add(r.pause)
	// An overloaded server's Retry-After is obeyed. A budget's is not, since
	// the watch tells us sooner when the budget has room.
	if asked := time.Duration(status.Details.RetryAfterSeconds) * time.Second; !byBudget && asked > r.pause {
		r.retryAt = now.Add(asked)
	}
	return r
}

// statusOf never returns nil Details.
func statusOf(err error) metav1.Status {
	var status metav1.Status
	if known := apierrors.APIStatus(nil); errors.As(err, &known) {
		status = known.Status()
	}
	if status.Details == nil {
		status.Details = &metav1.StatusDetails{}
	}
	return status
}

// podNotFound tells a missing pod from a budget deleted during the eviction,
// and from a proxy's 404.
func podNotFound(err error) bool {
	return apierrors.IsNotFound(err) && statusOf(err).Details.Kind == "pods" && !apierrors.IsUnexpectedServerError(err)
}

func (r *refusal) byBudget() bool {
	return r.reason == ReasonBudgetExhausted || r.reason == ReasonMultipleBudgets
}

func (r *refusal) blocker(p *pod) Blocker {
	return p.blocker(r.reason, r.message).needingPerson(r.reason == ReasonEvictionDenied || r.reason == ReasonMultipleBudgets)
}
