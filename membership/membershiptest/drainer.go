package membershiptest

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/drain"
)

// drainPatience is how long a blocking drain waits before it reports a deadline.
const drainPatience = 10 * time.Second

// drainer models a drain: pods leave at once if their kubelet can confirm it, and never if not.
type drainer struct{ *process }

func (d drainer) Pass(_ context.Context, target drain.Target) (report drain.Report, err error) {
	err = d.request(Drain, func() error {
		h, node := d.target(target)
		if node != nil && !node.Spec.Unschedulable {
			node.Spec.Unschedulable, h.ourCordon = true, true
			d.store(node)
		}
		if report = d.assess(target); report.State == drain.Done && h != nil {
			h.pods = 0
		}
		return nil
	})
	return report, err
}

func (d drainer) Run(ctx context.Context, target drain.Target) (drain.Report, error) {
	for began := d.Now(); ; d.wait(ctx, time.Second, func() bool { return false }) {
		report, err := d.Pass(ctx, target)
		switch {
		case err != nil || report.State != drain.Waiting:
			return report, err
		case ctx.Err() != nil:
			return report, ctx.Err()
		case target.ReturnAfter > 0 && d.Now().Sub(began) >= target.ReturnAfter:
			return report, nil
		case d.Now().Sub(began) >= drainPatience:
			return report, context.DeadlineExceeded
		}
	}
}

func (d drainer) Preview(_ context.Context, target drain.Target) (report drain.Report, err error) {
	err = d.request(ReadCluster, func() error {
		report = d.assess(target)
		if h, _ := d.target(target); report.State == drain.Done && h != nil && h.pods > 0 {
			pending := drain.Blocker{Reason: drain.ReasonEvictionPending, Object: "Node " + target.Node, Message: "its pods are yet to be evicted"}
			report.State, report.Phase, report.Blockers = drain.Waiting, drain.Evicting, []drain.Blocker{pending}
		}
		return nil
	})
	return report, err
}

func (d drainer) Abort(_ context.Context, target drain.Target) (uncordoned bool, err error) {
	err = d.request(Drain, func() error {
		if h, node := d.target(target); node != nil && h.ourCordon {
			node.Spec.Unschedulable, h.ourCordon, uncordoned = false, false, true
			d.store(node)
		}
		return nil
	})
	return uncordoned, err
}

func (d drainer) target(target drain.Target) (*host, *corev1.Node) {
	node := d.nodes[target.Node]
	if node == nil || target.UID != "" && target.UID != node.UID {
		return nil, nil
	}
	return d.host(target.Node), node
}

func (d drainer) assess(target drain.Target) drain.Report {
	h, node := d.target(target)
	report := drain.Report{Node: target.Node, State: drain.Done, NodeMissing: node == nil}
	blocker := drain.Blocker{Reason: drain.ReasonPodTerminating, Object: "Node " + target.Node, Message: "its pods are still terminating"}
	switch {
	case node == nil:
		return report
	case h.drainBlocker != nil && (!target.KubeletCutOff || !needsKubelet(h.drainBlocker.Reason)):
		blocker = *h.drainBlocker
	case h.pods == 0 || target.KubeletCutOff || d.kubeletWorks(h, d.etcd.Members()):
		return report
	case node.Status.Conditions[0].Status == corev1.ConditionUnknown:
		blocker.Reason, blocker.Message, blocker.NeedsPerson = drain.ReasonKubeletUnreachable, "its kubelet does not confirm that pods have stopped", true
	}
	report.State, report.Phase, report.Blockers, report.RetryAfter = drain.Waiting, drain.Evicting, []drain.Blocker{blocker}, time.Second
	if blocker.NeedsPerson {
		report.State = drain.Blocked
	}
	return report
}

// needsKubelet reports whether a blocker is one that a drain passes over once the kubelet is cut off.
func needsKubelet(reason drain.Reason) bool {
	return reason == drain.ReasonVolumeAttached || reason == drain.ReasonPodReturned || reason == drain.ReasonPodTerminating
}
