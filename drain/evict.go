package drain

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/kube"
)

// An eviction writes its budget's status, and the server sleeps half a second
// when that collides with another write.
const (
	// stagger keeps our own evictions from colliding.
	stagger = 10 * time.Millisecond
	// asleepAfter is how much slower than the quickest an eviction must be to be
	// taken for asleep. It has not used the budget, so another pod may.
	asleepAfter = 40 * time.Millisecond
)

// dispatch sends the evictions that are worth sending now. It reports whether
// a moment's wait may let it send more.
func (j *job) dispatch(ctx context.Context, s survey, now time.Time) (moreSoon bool) {
	if s.refused || s.abandoned || j.uncordoned() {
		return false
	}
	for _, p := range s.due {
		asleep := j.quickest > 0 && now.Sub(p.sentAt) > 2*j.quickest+asleepAfter
		if p.reserved != nil && asleep {
			p.unreserve()
		}
		moreSoon = moreSoon || p.reserved != nil
	}
	for _, p := range s.due {
		if j.inFlight == j.Concurrency {
			break
		}
		needsEviction := p.action == Evict && !p.terminating() && !p.inFlight
		leftForNextPass := j.mode == onePass && p.refusal != nil
		if !needsEviction || leftForNextPass {
			continue
		}
		budgets := j.budgetsOf(p)
		payer, admitted := admit(p, budgets)
		switch {
		case !worthSending(p, budgets, admitted, now):
		case payer != nil && now.Sub(payer.lastSent) < stagger:
			moreSoon = true
		default:
			j.send(ctx, p, payer, versionsOf(p, budgets), now)
		}
	}
	return moreSoon
}

// worthSending reports whether an eviction sent now could achieve anything.
func worthSending(p *pod, budgets []*budget, admitted bool, now time.Time) bool {
	switch r := p.refusal; {
	case r != nil && r.byBudget():
		// Try again when the pod or a budget has changed. The timer is for when the
		// server refuses although the budgets that we see have room.
		changed := r.versions != versionsOf(p, budgets)
		return admitted && (changed || !now.Before(r.retryAt))
	case r != nil && now.Before(r.retryAt):
		return false
	case admitted || len(budgets) > 1:
		return true
	}
	// A budget that has not opened is asked all the same, since some operators
	// start to move a pod only when their webhook sees its eviction.
	return !budgets[0].opened && budgets[0].inFlight == 0
}

// versionsOf changes whenever the pod or one of its budgets does.
func versionsOf(p *pod, budgets []*budget) string {
	versions := p.ResourceVersion
	for _, b := range budgets {
		versions += " " + b.ResourceVersion
	}
	return versions
}

// send starts one eviction, and reserves room for it in the budget that is to pay, if any.
func (j *job) send(ctx context.Context, p *pod, payer *budget, versions string, now time.Time) {
	var paidAt string
	if payer != nil {
		payer.inFlight++
		payer.lastSent, paidAt = now, payer.ResourceVersion
	}
	j.inFlight++
	p.inFlight, p.reserved, p.sentAt = true, payer, now
	object := p.Pod
	j.spawn(func() {
		err := j.evict(ctx, object)
		j.post(ctx, func() {
			j.inFlight--
			p.inFlight = false
			p.unreserve()
			j.timed(now)
			log := logr.FromContextOrDiscard(ctx).V(1).WithValues("node", j.target.Node, "pod", nameOf(p))
			switch {
			case err == nil:
				log.Info("Evicted a pod")
				p.evicted, p.refusal = true, nil
				if payer != nil {
					payer.opened = true
					if payer.ResourceVersion == paidAt {
						payer.spent++
					}
				}
			case podNotFound(err):
				p.gone = true
			default:
				log.Info("Eviction was refused", "error", err)
				p.refusal = newRefusal(err, versions, p.refusal, time.Now())
			}
		})
	})
}

func (p *pod) unreserve() {
	if p.reserved != nil {
		p.reserved.inFlight--
		p.reserved = nil
	}
}

// timed notes the end of a write, to learn how far away the server is.
func (j *job) timed(began time.Time) {
	if took := time.Since(began); j.quickest == 0 || took < j.quickest {
		j.quickest = took
	}
}

// evict asks once. The typed client would sleep through ten Retry-After
// answers, which is 100 s for a budget whose status is stale.
func (j *job) evict(ctx context.Context, p *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	options := &metav1.DeleteOptions{
		// A StatefulSet's replacement has the same name.
		Preconditions:      metav1.NewUIDPreconditions(string(p.UID)),
		GracePeriodSeconds: j.graceSeconds,
		DryRun:             j.dryRun(),
	}
	core := j.client.CoreV1().RESTClient()
	call := core.Delete().Body(options)
	if !j.DisableEviction {
		call = core.Post().SubResource("eviction").Body(&policyv1.Eviction{
			ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name}, DeleteOptions: options,
		})
	}
	return call.Namespace(p.Namespace).Resource("pods").Name(p.Name).MaxRetries(0).Do(ctx).Error()
}
