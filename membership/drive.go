package membership

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"github.com/offramp/offramp/plan"
)

const (
	// retryAtOnce is not zero, which a controller would read as "never".
	retryAtOnce = time.Millisecond
	// retrySoon is for a refusal or a lost reply, which usually pass within moments.
	retrySoon = 250 * time.Millisecond
	// maxConflicts bounds how often one call starts again because others wrote first.
	maxConflicts = 8
)

// driver is the loop behind every method of a [Remover] that plans.
type driver struct {
	*Remover
	req    plan.Request
	scope  scope
	decide func(plan.State) (plan.Plan, error)
	// blocking says that a drain may be waited for.
	blocking bool

	seen *observation
	last plan.Plan
	// finished are the steps that only we know to be done, until the record says so.
	finished []plan.Step
	// tried are the steps carried out in this call of drive.
	tried []plan.Step
	// warnings are what a finished drain left behind, such as pods that came back.
	warnings []plan.Finding
}

func (r *Remover) removal(req plan.Request) *driver {
	req.ShiftTraffic = req.ShiftTraffic || r.ShiftTraffic != nil
	d := &driver{Remover: r, req: req, scope: scope{target: req.Host}}
	d.decide = func(state plan.State) (plan.Plan, error) { return plan.Remove(state, d.req, r.Policy) }
	return d
}

func (r *Remover) sweep() *driver {
	// The distro's finalizers land on workers too.
	everyNode := r.Adapter != nil && r.Adapter.Traits().RemovalByRequest
	return &driver{Remover: r, scope: scope{everyNode: everyNode}, decide: func(state plan.State) (plan.Plan, error) {
		return plan.Sweep(state, r.Policy)
	}}
}

// trivial settles a request that needs no look at the cluster.
func (d *driver) trivial() (p plan.Plan, settled bool, err error) {
	switch {
	case d.req.Teardown:
		p, err = d.decide(plan.State{})
		return p, true, err
	case d.req.ShiftTraffic && d.ShiftTraffic == nil:
		return p, true, errors.New("the request shifts traffic, so the Remover needs a ShiftTraffic callback")
	}
	err = d.req.Validate()
	return p, err != nil, err
}

// look observes and plans.
func (d *driver) look(ctx context.Context) (plan.Plan, error) {
	seen, err := d.observe(ctx, d.scope)
	if err != nil {
		return plan.Plan{}, err
	}
	d.seen = seen
	return d.replan()
}

func (d *driver) replan() (plan.Plan, error) {
	state := d.seen.state
	for _, step := range d.finished {
		state.Record = state.Record.Finish(step)
	}
	p, err := d.decide(state)
	p.Findings = append(p.Findings, d.warnings...)
	if err == nil && d.seen.recordErr != nil {
		p = d.unrecorded(p, d.seen.recordErr)
	}
	return p, err
}

// drive takes steps until it has to wait, or would change the membership a second time.
func (d *driver) drive(ctx context.Context) (plan.Plan, error) {
	d.tried = nil
	p, err := d.look(ctx)
	for conflicts := 0; err == nil; {
		var then outcome
		p, then, err = d.advance(ctx, p)
		if errors.Is(err, ErrConflict) {
			if conflicts++; conflicts >= maxConflicts {
				return d.report(ctx, d.retry(p, plan.OtherRemoval, "other processes keep changing the record or the Node")), nil
			}
			then, err = observeAll, nil
		}
		switch {
		case err != nil:
		case then == stop:
			return d.report(ctx, p), nil
		case then == observeAll:
			p, err = d.look(ctx)
		default:
			hints := d.seen.hints()
			if then == observeLeader {
				hints.Leaving = slices.DeleteFunc(hints.Leaving, func(id plan.MemberID) bool { return id == p.Member })
			}
			if err = cmp.Or(d.update(d.seen, d.probe(ctx, hints)), ctx.Err()); err == nil {
				p, err = d.replan()
			}
			if then == observeMembers {
				d.Cluster.Redial() // Only now, since the probe may have used a tunnel that this closes.
			}
		}
	}
	return d.last, cmp.Or(ctx.Err(), err)
}

// outcome says what follows a step.
type outcome int

const (
	stop outcome = iota
	observeAll
	// After a call to etcd only etcd is looked at again. Our claim in the record is
	// fresh, so every other process is allowing for this removal; and the connection
	// to the API server may just have been cut.
	observeMembers
	observeLeader
)

// advance stores the plan's record and takes its next step, if it has one.
func (d *driver) advance(ctx context.Context, p plan.Plan) (plan.Plan, outcome, error) {
	step, ready := p.Next()
	switch {
	case !ready:
		return d.rest(ctx, p)
	case slices.Contains(d.tried, step) && p.Verdict != plan.Proceed:
		return d.rest(ctx, p)
	case slices.Contains(d.tried, step):
		return d.rest(ctx, d.retry(p, plan.OutcomeUnknown, fmt.Sprintf("the step %q has not taken effect yet", step)))
	case step.Irreversible() && slices.ContainsFunc(d.tried, func(s plan.Step) bool { return s.Irreversible() && s.Member != step.Member }):
		p.RetryAfter = retryAtOnce
		return p, stop, nil
	case step.Kind == plan.Drain && d.Drainer == nil:
		return p, stop, errors.New("the request does not skip the drain, so the Remover needs a Drainer")
	}
	// These two only make things safer, and an alarm is what keeps the record from being written.
	if step.Kind != plan.DisarmAlarm && step.Kind != plan.WithdrawRequest {
		if held, stored, err := d.store(ctx, p); !stored {
			return held, stop, err
		}
	}
	d.report(ctx, p)
	logr.FromContextOrDiscard(ctx).Info("Taking a step", "step", step.String())
	then, held, err := d.take(ctx, p, step)
	// We may be connected to the API server that is losing its member.
	if step.Kind == plan.RequestRemoval || step.Kind == plan.RemoveMember && held != nil && held.Reason == plan.OutcomeUnknown {
		d.Cluster.Redial()
	}
	switch {
	case err != nil:
		return p, stop, err
	case held != nil:
		return d.rest(ctx, *held)
	}
	d.tried = append(d.tried, step)
	return p, then, nil
}

// rest stores a plan that has no step for us, and prompts the caller if it is their turn.
func (d *driver) rest(ctx context.Context, p plan.Plan) (plan.Plan, outcome, error) {
	if held, stored, err := d.store(ctx, p); !stored {
		return held, stop, err
	}
	callback := map[plan.Reason]Callback{plan.DependantsNotMoved: d.MoveDependants, plan.HostNotStopped: d.StopHost}[p.Reason]
	if callback == nil || slices.Contains(d.tried, p.Steps[0]) {
		return p, stop, nil
	}
	d.report(ctx, p)
	done, err := d.call(ctx, callback, p, p.Steps[0])
	if err != nil || !done {
		return p, stop, err
	}
	d.tried = append(d.tried, p.Steps[0])
	d.req.HostStopped = d.req.HostStopped || p.Reason == plan.HostNotStopped
	return p, observeAll, nil
}

// retry holds a plan for something that should pass within moments.
func (d *driver) retry(p plan.Plan, reason plan.Reason, message string) plan.Plan {
	why := plan.Finding{Reason: reason, Message: message, Remedy: "wait; the step is checked and tried again"}
	if p.Member != 0 {
		why.Object = plan.Object{Kind: "Member", Name: p.Member.String()}
	}
	p = p.Hold(plan.Wait, why, d.now(), d.Policy)
	if p.HostMayStop = p.HostMayStop && reason != plan.OtherRemoval; p.Verdict == plan.Wait {
		p.RetryAfter = min(p.RetryAfter, retrySoon)
	}
	return p
}

func (d *driver) report(ctx context.Context, p plan.Plan) plan.Plan {
	d.last = p
	if log := logr.FromContextOrDiscard(ctx).V(4); log.Enabled() {
		// One JSON text, since loggers differ in how they print structs. It is enough to replay the decision.
		decision, _ := json.Marshal(struct {
			Request plan.Request `json:"request"`
			State   plan.State   `json:"state"`
			Policy  plan.Policy  `json:"policy"`
			Plan    plan.Plan    `json:"plan"`
		}{d.req, d.seen.state, d.Policy, p})
		log.Info("Planned", "decision", string(decision))
	}
	if d.Progress != nil {
		d.Progress(p)
	}
	return p
}
