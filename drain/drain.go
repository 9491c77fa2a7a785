// Package drain empties a Kubernetes Node: it cordons it, evicts its pods within
// their disruption budgets, and waits for their volumes to detach.
//
// [Drainer.Pass] is for reconcilers and [Drainer.Run] for programs that can
// wait. Both return a [Report] that names whatever the drain waits for. Waiting
// and being blocked are results; an error means that the drain could not look
// or could not cordon.
package drain

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/internal/kube"
)

// Target is the Node to drain.
type Target struct {
	// Node is its name.
	Node string
	// UID is optional. A Node of that name with another UID is not touched, and
	// counts as drained.
	UID types.UID
	// KubeletCutOff says that the Node's etcd member is gone or its host is off,
	// whatever its Ready condition says. Pods are evicted, within their budgets,
	// but neither they nor their volumes are waited for.
	KubeletCutOff bool
	// Since is when the drain began. Timeouts count from it, and a later Since
	// starts a new drain. If it is zero, Run starts a new drain and Pass
	// continues the one recorded on the Node.
	Since time.Time
	// ReturnAfter, if positive, has Run stop sending evictions after this long, and return
	// Waiting once those sent are answered. Run again with the same Since to go on.
	ReturnAfter time.Duration
}

func (t Target) validate() error {
	if problems := validation.IsDNS1123Subdomain(t.Node); len(problems) > 0 {
		return fmt.Errorf("%q is not a Node name: %s", t.Node, strings.Join(problems, "; "))
	}
	return nil
}

// Drainer drains Nodes of one cluster. It keeps nothing between calls and is
// safe for concurrent use.
type Drainer struct {
	client   kubernetes.Interface
	settings *settings
}

// New returns a Drainer. It calls no server and is cheap enough to call in
// every reconcile. The config's QPS and Burst are ignored, since
// [Options.Concurrency] bounds the load; its RateLimiter, if any, is obeyed.
func New(config *rest.Config, options Options) (*Drainer, error) {
	settings, err := options.compile()
	if err != nil {
		return nil, err
	}
	client, err := kube.Client(config)
	if err != nil {
		return nil, err
	}
	return &Drainer{client: client, settings: settings}, nil
}

// Pass cordons the Node, sends the evictions that can be sent now, and reports.
// It waits for the API server's answers but never for a pod, budget or volume.
// Call it again after [Report.RetryAfter] until it is Done.
func (d *Drainer) Pass(ctx context.Context, target Target) (Report, error) {
	return d.do(ctx, target, onePass)
}

// Run drains the Node, woken by watches. It returns when the drain is Done, or
// is Blocked with no eviction left to send. If ctx ends first, it returns the
// last report and ctx's error. The Node stays cordoned in every case.
func (d *Drainer) Run(ctx context.Context, target Target) (Report, error) {
	if target.Since.IsZero() {
		target.Since = time.Now()
	}
	return d.do(ctx, target, untilDone)
}

// Preview changes nothing, and reports what a drain would evict, skip or wait
// for. It is Waiting if there is work to do and Done if there is none.
func (d *Drainer) Preview(ctx context.Context, target Target) (Report, error) {
	return d.do(ctx, target, lookOnly)
}

// Abort removes the drain's record from the Node, and uncordons it if the
// cordon is one that a drain set. Evicted pods do not come back. A Run under
// way stops when it sees the Node uncordoned; a later Pass starts again.
func (d *Drainer) Abort(ctx context.Context, target Target) (uncordoned bool, err error) {
	if err := target.validate(); err != nil {
		return false, err
	}
	if uncordoned, err = d.newJob(target, onePass).uncordon(kube.Quiet(ctx)); err != nil {
		return false, fmt.Errorf("aborting the drain of Node %s: %w", target.Node, err)
	}
	return uncordoned, nil
}

func (d *Drainer) do(ctx context.Context, target Target, m mode) (Report, error) {
	if err := target.validate(); err != nil {
		return Report{}, err
	}
	if d.settings.DryRun {
		m = lookOnly
	}
	report, err := d.newJob(target, m).run(kube.Quiet(ctx))
	switch {
	case err == nil:
		return report, nil
	case ctx.Err() != nil:
		return report, ctx.Err()
	}
	return report, fmt.Errorf("draining Node %s: %w", target.Node, err)
}
