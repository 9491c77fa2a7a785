package membership

import (
	"context"
	"fmt"
	"time"

	"github.com/offramp/offramp/plan"
)

// Plan is a dry run. It returns the plan for a request, with a preview of the drain,
// and the state that it was made from.
func (r *Remover) Plan(ctx context.Context, req plan.Request) (plan.Plan, plan.State, error) {
	d := r.removal(req)
	if p, settled, err := d.trivial(); settled {
		return p, plan.State{}, err
	}
	p, err := d.look(ctx)
	if err != nil {
		return plan.Plan{}, plan.State{}, err
	}
	p, err = d.previewDrain(ctx, p)
	return p, d.seen.state, err
}

// Step takes a removal as far as it can go without waiting, with at most one change
// of membership. Unless the verdict is Done, call it again after the plan's RetryAfter.
//
// A wait's deadline is kept in the record, so while the record cannot be reached the
// verdict stays Wait. [Remover.Run] times that case itself.
//
// Done forgets the removal. If the Node is gone by then and no Inventory lists the
// host, asking for that name again is a [*plan.UnknownHostError].
func (r *Remover) Step(ctx context.Context, req plan.Request) (plan.Plan, error) {
	d := r.removal(req)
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
// If ctx ends, Run returns the last plan and ctx's error. Running again resumes.
func (r *Remover) Run(ctx context.Context, req plan.Request) (plan.Plan, error) {
	d := r.removal(req)
	d.blocking = true
	if p, settled, err := d.trivial(); settled {
		return p, err
	}
	var unrecordedSince time.Time
	for {
		p, err := d.drive(ctx)
		// A wait takes its deadline from the record, and so has none while that cannot be written.
		if err != nil || p.Verdict != plan.Wait || d.seen.loaded && p.Record.Equal(d.seen.stored) {
			unrecordedSince = time.Time{}
		} else if now := r.now(); unrecordedSince.IsZero() {
			unrecordedSince = now
		} else if waited := now.Sub(unrecordedSince); waited >= r.Policy.WithDefaults().WaitDeadline {
			p.Verdict, p.Message = plan.Blocked, fmt.Sprintf("%s; no progress for %s", p.Message, waited.Round(time.Second))
		}
		finished := p.Verdict == plan.Done || p.Verdict == plan.Blocked
		if p.Reason == plan.HostNotStopped {
			// The wait may be older than this call, whose callback is owed the whole deadline.
			overdue := p.Verdict == plan.Blocked && r.now().Sub(d.stopAsked) >= r.Policy.WithDefaults().WaitDeadline
			finished = r.StopHost == nil || overdue && !p.ReturnCostsQuorum
		}
		if err != nil || finished {
			return p, err
		}
		r.Cluster.Await(ctx, d.seen.node(p.Host), p.RetryAfter)
	}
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
	if err != nil || d.seen.recordErr != nil { // The record may hold a removal that is in the way.
		return swept, err
	}
	p, err := plan.Join(d.seen.state, joiner, r.Policy)
	if leftover := p.Reason == plan.OrphanMember || p.Reason == plan.StaleLearner; leftover && p.Verdict == plan.Wait {
		// The sweep knows why the leftover is still there.
		p.Message, p.Remedy, p.RetryAfter = swept.Message, swept.Remedy, max(swept.RetryAfter, retryAtOnce)
		if swept.Verdict == plan.Blocked {
			p.Verdict, p.Reason = swept.Verdict, swept.Reason
		}
	}
	return p, err
}
