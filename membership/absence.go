package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/offramp/offramp/plan"
)

// Task is one request to suspend or to resume a host. It holds no state, and making it does nothing.
type Task struct{ start func() *driver }

// Suspension is the task of letting a host go down for a while, as [plan.Suspend] plans it. The
// host may go down once it is Done, and counts as down until a [Remover.Resumption] is.
func (r *Remover) Suspension(req plan.Request) Task { return r.task(req, plan.Suspend) }

// Resumption is the task of taking a host back, as [plan.Resume] plans it.
func (r *Remover) Resumption(req plan.Request) Task { return r.task(req, plan.Resume) }

func (r *Remover) task(req plan.Request, ask question) Task {
	return Task{func() *driver {
		d := r.about(req, ask)
		d.scope.actsOnHost, d.scope.watches = true, false
		return d
	}}
}

// Plan is a dry run, like [Remover.Plan].
func (t Task) Plan(ctx context.Context) (plan.Plan, plan.State, error) { return t.start().dryRun(ctx) }

// Step goes as far as it can without waiting. Unless the verdict is Done, call it again after the plan's RetryAfter.
func (t Task) Step(ctx context.Context) (plan.Plan, error) { return t.start().step(ctx) }

// Run calls Step until the task is Done or Blocked. If ctx ends, it returns the last plan, as a Wait, and ctx's error.
func (t Task) Run(ctx context.Context) (plan.Plan, error) { return t.start().run(ctx) }

// Reboot takes hosts through a reboot, one at a time, in the order of [plan.NextToReboot]. It suspends
// each, calls reboot, which should only start that, and resumes the host once its boot ID has changed.
// Each request is for one host.
//
// It returns the last plan, and the requests that remain: none once all are back. Otherwise that plan's
// host may still be suspended, and to call Reboot with those requests goes on from there.
func (r *Remover) Reboot(ctx context.Context, requests []plan.Request, reboot func(context.Context, plan.Host) error) (p plan.Plan, left []plan.Request, err error) {
	if len(requests) == 0 || reboot == nil {
		return p, requests, errors.New("a reboot needs a host, and a way to reboot it")
	}
	for left = slices.Clone(requests); len(left) > 0; {
		i, state, err := r.nextToReboot(ctx, left)
		if err != nil {
			return p, left, err
		}
		if p, err = r.rebootOne(ctx, left[i], state, reboot); err != nil || p.Verdict != plan.Done {
			return p, left, err
		}
		left = slices.Delete(left, i, i+1)
	}
	return p, nil, nil
}

func (r *Remover) nextToReboot(ctx context.Context, requests []plan.Request) (int, plan.State, error) {
	state, err := r.Observe(ctx)
	if err != nil {
		return 0, state, err
	}
	names := make([]string, len(requests))
	for i, req := range requests {
		names[i] = req.Host
	}
	next, err := plan.NextToReboot(state, names)
	if err != nil {
		return 0, state, err
	}
	for _, name := range names { // Before any goes down, since the reboot of this one could not be proven.
		if target := state.Host(name); state.HostsKnown && (target == nil || target.Node == nil || target.Node.BootID == "") {
			return 0, state, fmt.Errorf("%w: %s has no Node that gives a boot ID, so nothing could show its reboot", plan.ErrInvalid, name)
		}
	}
	return slices.Index(names, next), state, nil
}

func (r *Remover) rebootOne(ctx context.Context, req plan.Request, state plan.State, reboot func(context.Context, plan.Host) error) (plan.Plan, error) {
	if !state.Rebooted(req.Host) { // Otherwise an earlier call got that far.
		d := r.Suspension(req).start()
		p, err := d.run(ctx)
		if err != nil || !p.HostMayStop {
			return p, err
		}
		target := d.seen.host(p.Host)
		target.Addresses = p.Addresses
		if err := reboot(ctx, target); err != nil {
			return p, fmt.Errorf("rebooting %s: %w", p.Host, err)
		}
	}
	req.Rebooted = true
	return r.Resumption(req).Run(ctx)
}

// uncordon is the step of a resumption. It goes as an abort's does, and is remembered, since a cordon of somebody else's stays.
func (d *driver) uncordon(ctx context.Context, p plan.Plan, step plan.Step) (plan.Attempt, error) {
	a, err := d.undo(ctx, p, step)
	if err != nil && !errors.Is(err, ErrConflict) {
		return apiAttempt(ctx, step, errors.Unwrap(err))
	} else if err != nil {
		return a, err
	}
	return d.remember(a), nil
}
