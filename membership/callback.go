package membership

import (
	"cmp"
	"context"
	"fmt"

	"github.com/offramp/offramp/plan"
)

func (d *driver) shiftTraffic(ctx context.Context, p plan.Plan, step plan.Step) (plan.Attempt, error) {
	done, err := d.call(ctx, d.ShiftTraffic, p, step)
	if !done {
		return plan.Attempt{Step: step, Outcome: plan.Unfinished}, err
	}
	return d.remember(finished(step)), nil
}

func (d *driver) moveDependants(ctx context.Context, p plan.Plan, step plan.Step) (plan.Plan, next, error) {
	if done, err := d.call(ctx, d.MoveDependants, d.report(ctx, p), step); !done {
		return p, stop, err
	}
	d.taken = append(d.taken, step)
	return p, observeAll, nil
}

func (d *driver) stopHost(ctx context.Context, p plan.Plan, step plan.Step) (plan.Plan, next, error) {
	d.stopAsked = cmp.Or(d.stopAsked, d.now())
	done, err := d.call(ctx, d.StopHost, d.report(ctx, p), step)
	switch {
	case done:
		d.taken = append(d.taken, step)
		d.hostIsOff()
		return p, observeAll, nil
	case err == nil && d.blocking:
		// The wait may be older than this run, whose callback is owed the whole deadline.
		p, err = d.tell(plan.Attempt{Step: step, Outcome: plan.Unfinished, Began: d.stopAsked})
	}
	return p, stop, err
}

func (d *driver) hostIsOff() { d.req.HostStopped, d.scope.watches = true, false }

// call runs a callback. A member with no host is described by its peer addresses.
func (d *driver) call(ctx context.Context, callback Callback, p plan.Plan, step plan.Step) (bool, error) {
	target := d.seen.host(step.Host)
	target.Addresses = p.Addresses
	done, err := callback(ctx, target, step)
	if err != nil {
		return false, fmt.Errorf("%s: %w", step, err)
	}
	return done, nil
}
