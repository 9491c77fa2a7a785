package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/offramp/offramp/plan"
)

// store writes the plan's record. If it cannot, it returns the plan held up.
func (d *driver) store(ctx context.Context, p plan.Plan) (held plan.Plan, stored bool, err error) {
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
		return d.unrecorded(p, fmt.Errorf("writing the removal record: %w", err)), false, nil
	}
	o.stored, o.version, d.news = p.Record, version, nil
	return p, true, nil
}

// unrecorded holds a plan whose record cannot be read or written. Without the record
// other processes would not allow for this removal, so nothing may happen.
func (d *driver) unrecorded(p plan.Plan, err error) plan.Plan {
	state := d.seen.state
	p.HostMayStop = false
	if p.Verdict == plan.Blocked && p.Reason != plan.HostNotStopped || p.Verdict == plan.Wait && !state.Etcd.Linearizable && transient(err) {
		return p // It already names something more basic.
	}
	verdict, why := plan.Blocked, plan.Finding{
		Reason: plan.RecordUnwritable, Object: plan.Object{Kind: "Lease", Name: RecordName}, Message: err.Error(),
		Remedy: "allow offramp to get, create and update its Lease",
	}
	switch {
	case len(state.Etcd.Alarms) > 0 && transient(err):
		why.Message = fmt.Sprintf("the %s stops all writes; %s", state.Etcd.Alarms[0], err)
		why.Remedy = "clear the alarm, or keep the record in another cluster"
	case errors.Is(err, errUnreadable):
		why.Remedy = "use the release of offramp that wrote it, or a later one"
	case transient(err):
		verdict, why.Reason, why.Remedy = plan.Wait, plan.APIUnavailable, "check the API server that holds the record"
		if p.MemberGone() {
			why.Message = "the member is gone, and a balancer may still be using its API server; " + why.Message
		}
	}
	return p.Hold(verdict, why, state.Now, d.Policy)
}

// finish notes a finished step, for the next record that is stored.
func (d *driver) finish(step plan.Step) {
	d.news = append(d.news, func(r plan.Record) plan.Record { return r.Finish(step) })
}
