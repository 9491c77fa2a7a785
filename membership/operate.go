package membership

import (
	"context"
	"errors"
	"time"

	"github.com/offramp/offramp/plan"
)

// Plan is a dry run. It returns the plan for a request, with a preview of the drain and of
// the host access, and the state from which [plan.Remove] gives that plan.
func (r *Remover) Plan(ctx context.Context, req plan.Request) (plan.Plan, plan.State, error) {
	return r.removal(req).dryRun(ctx)
}

func (d *driver) dryRun(ctx context.Context) (plan.Plan, plan.State, error) {
	if p, settled, err := d.trivial(); settled {
		return p, plan.State{}, err
	}
	p, err := d.look(ctx)
	if err != nil {
		return plan.Plan{}, plan.State{}, err
	}
	p, err = d.preview(ctx, p)
	return p, d.input, err
}

// Step takes a removal as far as it can go without waiting, with at most one removal
// of a member. Unless the verdict is Done, call it again after the plan's RetryAfter.
//
// A wait's deadline is kept in the record, so while the record cannot be reached the
// verdict stays Wait. [Remover.Run] times that case itself.
//
// Done forgets the removal. If the Node is gone by then and no Inventory lists the
// host, asking for that name again is a [*plan.UnknownHostError].
func (r *Remover) Step(ctx context.Context, req plan.Request) (plan.Plan, error) {
	return r.removal(req).step(ctx)
}

func (d *driver) step(ctx context.Context) (plan.Plan, error) {
	if p, settled, err := d.trivial(); settled {
		return p, err
	}
	return d.drive(ctx)
}

// Run calls [Remover.Step] until the removal is Done or Blocked. With no StopHost
// callback it also returns, with Wait, once all that remains is to stop the host; if
// the plan has ReturnCostsQuorum, go on calling Step until it is stopped. With one, the
// stop has the policy's WaitDeadline, or for as long as a return would cost quorum.
//
// If ctx ends, Run returns the last plan, as a Wait, and ctx's error. Running again resumes.
func (r *Remover) Run(ctx context.Context, req plan.Request) (plan.Plan, error) {
	return r.removal(req).run(ctx)
}

func (d *driver) run(ctx context.Context) (plan.Plan, error) {
	d.blocking = true
	if p, settled, err := d.trivial(); settled {
		return p, err
	}
	for {
		p, err := d.drive(ctx)
		if err != nil || d.endsRun(p) {
			return p, err
		}
		if recorded := d.seen.loaded && p.Record.Equal(d.seen.stored); recorded {
			d.unrecordedSince = time.Time{}
		} else if d.unrecordedSince.IsZero() && p.Verdict == plan.Wait {
			d.unrecordedSince = d.now()
		}
		d.Cluster.Await(ctx, d.seen.node(p.Host), p.RetryAfter)
	}
}

// endsRun reports whether waiting is of no more use.
func (r *Remover) endsRun(p plan.Plan) bool {
	if step, _ := p.Awaits(); step.Kind != plan.StopHost {
		return p.Verdict == plan.Done || p.Verdict == plan.Blocked
	}
	// Giving up on a stop would also end the watch for the server's return.
	return r.StopHost == nil || p.Verdict == plan.Blocked && !p.ReturnCostsQuorum
}

// MayRemove answers whether a removal could begin now, as [plan.MayRemove] does. It changes nothing.
func (r *Remover) MayRemove(ctx context.Context, req plan.Request) (plan.Plan, error) {
	if err := req.Validate(); err != nil {
		return plan.Plan{}, err
	}
	return r.about(req, plan.MayRemove).look(ctx)
}

// StepDown moves etcd's leadership off a host or member, and removes nothing. Unless the
// verdict is Done, call it again after the plan's RetryAfter.
func (r *Remover) StepDown(ctx context.Context, req plan.Request) (plan.Plan, error) {
	if err := req.Validate(); err != nil {
		return plan.Plan{}, err
	}
	return r.about(req, plan.StepDown).drive(ctx)
}

// Sweep clears leftovers, with at most one change of membership. Call it again after
// the plan's RetryAfter, and periodically once it is Done.
func (r *Remover) Sweep(ctx context.Context) (plan.Plan, error) { return r.sweep().drive(ctx) }

// SweepReport says what [Remover.Sweep] would do. It writes nothing, so it starts no
// grace period.
func (r *Remover) SweepReport(ctx context.Context) (plan.Plan, error) { return r.sweep().look(ctx) }

// PrepareJoin sweeps, and then answers whether a new member may join now. Create the
// new host only on Proceed.
func (r *Remover) PrepareJoin(ctx context.Context, joiner plan.Joiner) (plan.Plan, error) {
	d := r.sweep()
	swept, err := d.drive(ctx)
	if err != nil || d.seen.recordErr != nil { // The record may have an operation that is in the way.
		return swept, err
	}
	return plan.Join(d.input, joiner, r.Policy)
}

func (r *Remover) removal(req plan.Request) *driver {
	req.ShiftTraffic = req.ShiftTraffic || r != nil && r.ShiftTraffic != nil
	d := r.about(req, plan.Remove)
	d.scope.actsOnHost = true
	return d
}

// question is one of the planner's functions about a target.
type question func(plan.State, plan.Request, plan.Policy) (plan.Plan, error)

// about returns a driver that puts one to the planner.
func (r *Remover) about(req plan.Request, ask question) *driver {
	d := &driver{Remover: r, req: req, scope: scope{target: req.Host, watches: !req.HostStopped}}
	d.decide = func(state plan.State) (plan.Plan, error) { return ask(state, d.req, r.Policy) }
	return d
}

func (r *Remover) sweep() *driver {
	return &driver{Remover: r, scope: scope{sweeps: true}, decide: func(state plan.State) (plan.Plan, error) {
		return plan.Sweep(state, r.Policy)
	}}
}

// trivial settles a request that needs no look at the cluster.
func (d *driver) trivial() (p plan.Plan, settled bool, err error) {
	switch {
	case d.Remover == nil:
		return p, true, errNil
	case d.req.Teardown:
		p, err = d.decide(plan.State{})
		return p, true, err
	case d.req.ShiftTraffic && d.ShiftTraffic == nil:
		return p, true, errors.New("the request shifts traffic, so the Remover needs a ShiftTraffic callback")
	case d.req.StopServices && d.Host == nil:
		return p, true, errors.New("the request stops the host's services, so the Remover needs a Host")
	}
	err = d.req.Validate()
	return p, err != nil, err
}
