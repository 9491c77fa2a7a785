package membership

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// This file is the driver's side of its dealings with the planner. It says what it saw
// and what came of each step, and takes the plan as it is.

// look observes and plans.
func (d *driver) look(ctx context.Context) (plan.Plan, error) {
	seen, err := d.observe(ctx, d.scope)
	if err != nil {
		return plan.Plan{}, err
	}
	d.seen = seen
	p, err := d.replan()
	if err == nil && d.mayHaveLostAddress(p) {
		if err = d.widen(ctx, seen); err == nil {
			p, err = d.replan()
		}
	}
	if err != nil {
		return p, err
	}
	return d.recheckDrain(ctx, p)
}

// mayHaveLostAddress reports whether the plan acts on a host whose address a worker may
// have taken. A member that answers there rules that out, and spares a list of every Node.
func (d *driver) mayHaveLostAddress(p plan.Plan) bool {
	state := &d.seen.state
	if i := slices.IndexFunc(state.Etcd.Members, func(m plan.Member) bool { return m.ID == p.Member }); i >= 0 {
		d.vouched = state.Etcd.Members[i].Health == plan.Healthy
	}
	acts := slices.ContainsFunc(p.Steps, func(s plan.Step) bool {
		return s.Kind == plan.Drain || s.Kind == plan.StopHost || s.Kind == plan.StopServices
	})
	// A Machine is stopped by its name. But that too may have passed to a worker, which only its Node would show.
	target := d.seen.host(p.Host)
	byMachine := state.Inventoried && target.Machine != "" && (target.Node != nil || target.NodeName == "" || d.req.Host != "")
	return acts && !d.vouched && !d.req.HostStopped && !byMachine && !d.seen.scope.everyNode
}

// reprobe looks at etcd alone, and plans again.
func (d *driver) reprobe(ctx context.Context, hints etcd.Hints) (plan.Plan, error) {
	if err := cmp.Or(d.update(d.seen, d.probe(ctx, hints)), ctx.Err()); err != nil {
		return plan.Plan{}, err
	}
	p, err := d.replan()
	if err != nil {
		return p, err
	}
	return d.recheckDrain(ctx, p)
}

// replan plans from the latest observation, and from what only we know.
func (d *driver) replan() (plan.Plan, error) {
	for i := range d.seen.state.Hosts {
		if node := d.seen.state.Hosts[i].Node; node != nil && d.drained != "" && types.UID(node.UID) == d.drained {
			node.Drained = true
		}
	}
	d.input = d.seen.state
	d.input.WaitingSince, d.input.Attempts = d.unrecordedSince, slices.Clone(d.unstored)
	if warnings := slices.Concat(d.podWarnings, d.warnings); len(warnings) > 0 {
		d.input.Attempts = append(d.input.Attempts, plan.Attempt{Findings: warnings})
	}
	if d.seen.recordErr != nil {
		return d.tell(d.recordFailure(d.seen.recordErr))
	}
	return d.decide(d.input)
}

// tell plans again from the same observation, with what came of an attempt.
func (d *driver) tell(a plan.Attempt) (plan.Plan, error) {
	a.At = cmp.Or(a.At, d.now())
	d.input.Attempts = slices.Concat(d.input.Attempts, []plan.Attempt{a})
	return d.decide(d.input)
}

// preview plans again, with what the drain and the host access would meet with.
func (d *driver) preview(ctx context.Context, p plan.Plan) (_ plan.Plan, err error) {
	onHost := make(chan []plan.Attempt, 1)
	go func(p plan.Plan) { onHost <- d.previewHost(ctx, p) }(p)
	onNode, err := d.previewDrain(ctx, p)
	for _, a := range slices.Concat(onNode, <-onHost) {
		if err == nil {
			p, err = d.tell(a)
		}
	}
	return p, err
}

// warn adds a finding to every later plan, once however often its step is taken.
func (d *driver) warn(f plan.Finding) {
	if !slices.Contains(d.warnings, f) {
		d.warnings = append(d.warnings, f)
	}
}

// remember keeps an attempt that no observation would show, until the record has it.
func (d *driver) remember(a plan.Attempt) plan.Attempt {
	a.At = d.now()
	d.unstored = append(d.unstored, a)
	return a
}

// interrupted returns the last plan that was shown, as it stands now that time has run out.
func (d *driver) interrupted() plan.Plan {
	if d.last.Verdict == "" {
		return d.last
	}
	d.input = d.shown
	if p, err := d.tell(plan.Attempt{Outcome: plan.Interrupted}); err == nil {
		return p
	}
	return d.last
}

// report shows a plan to the log and to the caller.
func (d *driver) report(ctx context.Context, p plan.Plan) plan.Plan {
	d.last, d.shown = p, d.input
	if log := logr.FromContextOrDiscard(ctx).V(4); log.Enabled() {
		// One JSON text, since loggers differ in how they print structs. It is enough to replay the decision.
		decision, _ := json.Marshal(struct {
			Request plan.Request `json:"request"`
			State   plan.State   `json:"state"`
			Policy  plan.Policy  `json:"policy"`
			Plan    plan.Plan    `json:"plan"`
		}{d.req, d.input, d.Policy, p})
		log.Info("Planned", "decision", string(decision))
	}
	if d.Progress != nil {
		d.Progress(p)
	}
	return p
}
