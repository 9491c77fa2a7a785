package membership

import (
	"context"
	"errors"
	"fmt"

	"github.com/offramp/offramp/plan"
)

// Abort calls a removal off: it withdraws the request, uncordons a Node that offramp
// cordoned, and forgets the removal. The Findings of the plan say what could not be
// undone. Stop whatever is calling [Remover.Step] first, or it will start again.
func (r *Remover) Abort(ctx context.Context, req plan.Request) (plan.Plan, error) {
	if err := req.Validate(); err != nil {
		return plan.Plan{}, err
	}
	d := &driver{Remover: r, req: req, scope: scope{target: req.Host, etcdOptional: true}, decide: func(state plan.State) (plan.Plan, error) {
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
	if err != nil || p.Reason != plan.Aborted {
		return p, err
	}
	for ; len(p.Steps) > 0; p.Steps = p.Steps[1:] {
		d.report(ctx, p)
		switch step := p.Steps[0]; {
		case step.Kind != plan.Uncordon:
			err = d.annotate(ctx, step)
		case d.Drainer != nil:
			_, err = d.Drainer.Abort(ctx, d.drainTarget(p, step))
		default:
			p.Findings = append(p.Findings, plan.Finding{
				Reason: plan.CannotUndo, Object: plan.Object{Kind: "Host", Name: step.Host},
				Message: step.Host + " stays cordoned, as the Remover has no Drainer", Remedy: "uncordon it",
			})
		}
		if nodeChanged(err) {
			return p, ErrConflict
		}
		if err != nil {
			return p, fmt.Errorf("%s: %w", p.Steps[0], err)
		}
	}
	p.Verdict, p.Steps = plan.Done, nil
	p, _, err = d.store(ctx, p)
	return p, err
}
