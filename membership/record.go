package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/plan"
)

// store writes the plan's record. If it cannot, it returns the plan that says so.
func (d *driver) store(ctx context.Context, p plan.Plan) (_ plan.Plan, stored bool, err error) {
	o := d.seen
	if !o.loaded {
		return p, false, nil // The plan says so already.
	}
	if p.Record.Equal(o.stored) {
		return p, true, nil
	}
	version, err := d.Store.Save(ctx, p.Record, o.version)
	switch {
	case errors.Is(err, ErrConflict) || ctx.Err() != nil:
		return p, false, cmp.Or(ctx.Err(), err)
	case err != nil:
		p, err = d.tell(d.recordFailure(fmt.Errorf("writing the removal record: %w", err)))
		return p, false, err
	}
	o.stored, o.version, d.unstored, d.unrecordedSince = p.Record, version, nil, time.Time{}
	return p, true, nil
}

func (r *Remover) recordFailure(err error) plan.Attempt {
	a := failed(plan.Step{}, plan.Refused, err.Error())
	a.Why.Object = plan.Object{Kind: "Lease", Name: kube.RecordName}
	if ours, ok := r.Store.(interface{ object() plan.Object }); ok {
		a.Why.Object = ours.object()
	}
	if errors.Is(err, errUnreadable) {
		a.Outcome = plan.Unreadable
	} else if transient(err) {
		a.Outcome = plan.Unanswered
	}
	return a
}
