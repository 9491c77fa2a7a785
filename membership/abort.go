package membership

import (
	"context"
	"errors"
	"fmt"

	"github.com/offramp/offramp/plan"
)

// Abort calls a removal off: it removes the placeholder, withdraws the removal annotation, starts what
// was stopped on the host, uncordons a Node that offramp cordoned, and forgets the removal. The Findings of the plan
// say what could not be undone. Stop whatever is calling [Remover.Step] first, or it will start again.
func (r *Remover) Abort(ctx context.Context, req plan.Request) (plan.Plan, error) {
	if err := req.Validate(); err != nil {
		return plan.Plan{}, err
	}
	d := &driver{Remover: r, req: req, scope: scope{target: req.Host, actsOnHost: true, etcdOptional: true}, decide: func(state plan.State) (plan.Plan, error) {
		return plan.Abort(state, req, r.Policy)
	}}
	var p plan.Plan
	err := ErrConflict
	for i := 0; i < maxConflicts && errors.Is(err, ErrConflict); i++ {
		p, err = d.abort(ctx)
	}
	if err != nil {
		return p, err
	}
	return d.report(ctx, p), nil
}

func (d *driver) abort(ctx context.Context) (plan.Plan, error) {
	p, err := d.look(ctx)
	for err == nil && p.Verdict == plan.Proceed {
		var a plan.Attempt
		if a, err = d.undo(ctx, d.report(ctx, p), p.Steps[0]); err == nil {
			p, err = d.tell(a)
		}
	}
	if err == nil && p.Verdict == plan.Done {
		p, _, err = d.store(ctx, p)
	}
	return p, err
}

func (d *driver) undo(ctx context.Context, p plan.Plan, step plan.Step) (_ plan.Attempt, err error) {
	switch {
	case step.Kind == plan.RemovePlaceholder:
		timed, cancel := context.WithTimeout(ctx, actWithin)
		defer cancel()
		err = d.removeMember(timed, step)
	case step.OnHost():
		return d.onHost(ctx, step)
	case step.Kind != plan.Uncordon:
		err = d.annotate(ctx, step)
	case d.Drainer == nil:
		return failed(step, plan.Refused, "the Remover has no Drainer"), nil
	default:
		_, err = d.Drainer.Abort(ctx, d.drainTarget(p, step))
	}
	if nodeChanged(err) {
		return plan.Attempt{}, ErrConflict
	}
	if err != nil {
		return plan.Attempt{}, fmt.Errorf("%s: %w", step, err)
	}
	return finished(step), nil
}
