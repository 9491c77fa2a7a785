package main

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/plan"
)

var (
	factory = promauto.With(metrics.Registry)

	plans = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "offramp_plans_total", Help: "Plans made for deleting Machines.",
	}, []string{"verdict", "reason"})
	releases = factory.NewHistogram(prometheus.HistogramOpts{
		Name: "offramp_hook_release_seconds", Help: "Time from a Machine's deletion to the release of the hook, drain included.",
		Buckets: prometheus.ExponentialBuckets(1, 3, 8),
	})

	voters   = clusterGauge("offramp_etcd_voters", "Voters at the last sweep; 0 if etcd could not be read.")
	healthy  = clusterGauge("offramp_etcd_healthy_voters", "Voters proven healthy at the last sweep.")
	findings = clusterGauge("offramp_findings", "Findings of the last sweep.")
	blocked  = clusterGauge("offramp_blocked_machines", "Deleting Machines that need a person.")
)

func clusterGauge(name, help string) *prometheus.GaugeVec {
	return factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"namespace", "cluster"})
}

func forgetMetrics(req ctrl.Request) {
	for _, gauge := range []*prometheus.GaugeVec{voters, healthy, findings, blocked} {
		gauge.DeleteLabelValues(req.Namespace, req.Name)
	}
}

// report sets the Machine's condition, and emits an Event for a new verdict or reason.
// Each write starts another pass, so a message that alone has changed waits for a refresh.
func (r *reconciler) report(ctx context.Context, machine *clusterv1.Machine, p plan.Plan, refresh bool) error {
	plans.WithLabelValues(string(p.Verdict), string(p.Reason)).Inc()
	old := machine.DeepCopy()
	last := meta.FindStatusCondition(old.Status.Conditions, capi.ConditionType)
	news := last == nil || last.Reason != string(p.Reason) || !strings.HasPrefix(last.Message, string(p.Verdict))
	if !meta.SetStatusCondition(&machine.Status.Conditions, capi.Condition(p, machine.Generation)) || !news && !refresh {
		return nil
	}
	if err := r.client.Status().Patch(ctx, machine, ifUnchanged(old)); err != nil {
		return unlessStale(err)
	}
	if news {
		r.announce(ctx, machine, p)
	}
	return nil
}

func (r *reconciler) reportRelease(ctx context.Context, machine *clusterv1.Machine, p plan.Plan) {
	releases.Observe(time.Since(machine.DeletionTimestamp.Time).Seconds())
	ctrl.LoggerFrom(ctx).Info("Released the hook", "Machine", machine.Name, "reason", p.Reason)
	r.events.Event(machine, corev1.EventTypeNormal, "HookReleased", p.Message)
}

func (r *reconciler) reportSweep(ctx context.Context, cluster *clusterv1.Cluster, w *workload, p plan.Plan) {
	voters.WithLabelValues(cluster.Namespace, cluster.Name).Set(float64(p.Before.Voters))
	healthy.WithLabelValues(cluster.Namespace, cluster.Name).Set(float64(p.Before.Healthy))
	findings.WithLabelValues(cluster.Namespace, cluster.Name).Set(float64(len(p.Findings)))
	if p.Reason != w.lastSweep && p.Verdict != plan.Done {
		r.announce(ctx, cluster, p)
	}
	w.lastSweep = p.Reason
}

// reportFailure reports an error once, for as long as it stays the same. These need a person,
// as when a workload cluster refuses us, so saying it again would only fill the log.
func (r *reconciler) reportFailure(ctx context.Context, w *workload, object client.Object, reason string, err error) {
	switch {
	case err == nil:
		delete(w.failures, object.GetUID())
	case w.failures[object.GetUID()] != err.Error() && ctx.Err() == nil:
		w.failures[object.GetUID()] = err.Error()
		ctrl.LoggerFrom(ctx).Error(err, "Cannot work on the cluster", "object", object.GetName())
		r.events.Event(object, corev1.EventTypeWarning, reason, err.Error())
	}
}

func (r *reconciler) announce(ctx context.Context, object client.Object, p plan.Plan) {
	kind := corev1.EventTypeNormal
	if p.Verdict == plan.Blocked {
		kind = corev1.EventTypeWarning
	}
	message := capi.Condition(p, 0).Message
	ctrl.LoggerFrom(ctx).Info(message, "object", object.GetName(), "reason", p.Reason)
	r.events.Event(object, kind, string(p.Reason), message)
}
