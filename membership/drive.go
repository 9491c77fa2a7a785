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
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

const (
	// retryAtOnce is not zero, which a controller would read as "never".
	retryAtOnce = time.Millisecond
	// retrySoon is for a refusal or a lost reply, which usually pass within moments.
	retrySoon = 250 * time.Millisecond
	// slowWrite is short beside the time that a removed server takes to join again.
	slowWrite = time.Second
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
	// news are the outcomes of steps that only we know of, until the record holds them.
	news []func(plan.Record) plan.Record
	// drained is the Node that this call of drive has seen with nothing left to drain.
	drained types.UID
	// vouched says that the target's member was healthy when it was last listed.
	vouched bool
	// rechecked says that this call of drive has looked again after a slow write.
	rechecked bool
	// stopAsked is when the StopHost callback was first called.
	stopAsked time.Time
	// tried are the steps carried out in this call of drive.
	tried []plan.Step
	// warnings are what a finished drain left behind, such as pods that came back.
	warnings []plan.Finding
}

func (r *Remover) removal(req plan.Request) *driver {
	req.ShiftTraffic = req.ShiftTraffic || r.ShiftTraffic != nil
	d := &driver{Remover: r, req: req, scope: scope{target: req.Host, watches: !req.HostStopped}}
	d.decide = func(state plan.State) (plan.Plan, error) { return plan.Remove(state, d.req, r.Policy) }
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
	p, err := d.replan()
	if err == nil && d.mayHaveLostAddress(p) {
		if err = d.widen(ctx, seen); err == nil {
			p, err = d.replan()
		}
	}
	return d.recheckDrain(ctx, p, err)
}

// mayHaveLostAddress reports whether the plan acts on a host whose address a worker may
// have taken. A member that answers there rules that out, and spares a list of every Node.
func (d *driver) mayHaveLostAddress(p plan.Plan) bool {
	state := &d.seen.state
	if i := slices.IndexFunc(state.Etcd.Members, func(m plan.Member) bool { return m.ID == p.Member }); i >= 0 {
		d.vouched = state.Etcd.Members[i].Health == plan.Healthy
	}
	acts := slices.ContainsFunc(p.Steps, func(s plan.Step) bool { return s.Kind == plan.Drain || s.Kind == plan.StopHost })
	byMachine := state.Inventoried && d.seen.host(p.Host).Machine != ""
	return acts && !d.vouched && !d.req.HostStopped && !byMachine && !d.seen.scope.everyNode
}

// reprobe looks at etcd alone, and plans again.
func (d *driver) reprobe(ctx context.Context, hints etcd.Hints) (plan.Plan, error) {
	if err := cmp.Or(d.update(d.seen, d.probe(ctx, hints)), ctx.Err()); err != nil {
		return plan.Plan{}, err
	}
	p, err := d.replan()
	return d.recheckDrain(ctx, p, err)
}

func (d *driver) replan() (plan.Plan, error) {
	for i := range d.seen.state.Hosts {
		if node := d.seen.state.Hosts[i].Node; node != nil && d.drained != "" && types.UID(node.UID) == d.drained {
			node.Drained = true
		}
	}
	state := d.seen.state
	for _, note := range d.news {
		state.Record = note(state.Record)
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
	d.tried, d.drained, d.rechecked = nil, "", false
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
		case then == replanned:
		case then == observeAll:
			p, err = d.look(ctx)
		default:
			hints := d.seen.hints()
			if then == observeLeader {
				hints.Leaving = slices.DeleteFunc(hints.Leaving, func(id plan.MemberID) bool { return id == p.Member })
			}
			p, err = d.reprobe(ctx, hints)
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
	// replanned: the step was not taken, and the plan is a new one.
	replanned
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
	case step.Kind == plan.MoveLeader && slices.Contains(d.tried, step):
		return d.rest(ctx, d.moveFailed(p, step, "it came back"))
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
	// A slow write may have outlasted our look at etcd. Starting again would only lead to
	// another slow write, so look at etcd alone, while the claim is still young.
	if changes := step.Irreversible() || step.Kind == plan.MoveLeader; changes && d.seen.renewable() {
		renewed, err := d.reprobe(ctx, d.seen.hints())
		if next, _ := renewed.Next(); err != nil || next != step {
			return renewed, replanned, err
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
	began := d.now()
	if held, stored, err := d.store(ctx, p); !stored {
		return held, stop, err
	}
	if p.HostMayStop && p.ReturnCostsQuorum && d.now().Sub(began) > slowWrite && !d.rechecked {
		d.rechecked = true
		return p, observeAll, nil // The server may have returned meanwhile.
	}
	callback := map[plan.Reason]Callback{plan.DependantsNotMoved: d.MoveDependants, plan.HostNotStopped: d.StopHost}[p.Reason]
	if callback == nil || slices.Contains(d.tried, p.Steps[0]) {
		return p, stop, nil
	}
	d.report(ctx, p)
	if p.Reason == plan.HostNotStopped && d.stopAsked.IsZero() {
		d.stopAsked = d.now()
	}
	done, err := d.call(ctx, callback, p, p.Steps[0])
	if err != nil || !done {
		return p, stop, err
	}
	d.tried = append(d.tried, p.Steps[0])
	if p.Reason == plan.HostNotStopped {
		d.req.HostStopped, d.scope.watches = true, false
	}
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
