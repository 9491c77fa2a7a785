package membership

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/plan"
)

const (
	// retryAtOnce is not zero, which a controller would read as "never".
	retryAtOnce = time.Millisecond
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
	// input is the state that the present plan was made from.
	input plan.State
	// last is the latest plan that the caller was shown, and shown is its state.
	last  plan.Plan
	shown plan.State

	// unstored are the attempts that the record is still to note.
	unstored []plan.Attempt
	// warnings are what finished steps left behind, and podWarnings what the latest drain did.
	warnings, podWarnings []plan.Finding
	// vouched says that the target's member was healthy when it was last listed.
	vouched bool
	// hostChecked says that the target's host has been reached, and was the right one.
	hostChecked bool
	// stopAsked is when the StopHost callback was first called.
	stopAsked time.Time
	// unrecordedSince is when a wait began that could not be written to the record.
	unrecordedSince time.Time

	round
}

// round is what one call of drive has done. The next starts from nothing, as a new process would.
type round struct {
	// taken are the steps that were carried out.
	taken []plan.Step
	// drained is the Node that was seen with nothing left to drain.
	drained types.UID
	// rechecked says that the cluster was looked at again after a slow write.
	rechecked bool
}

// next says what follows a step.
type next int

const (
	stop next = iota
	// replanned: the step was not taken, and the plan is a new one.
	replanned
	observeAll
	// After a call to etcd only etcd is looked at again. Our claim in the record is
	// fresh, so every other process is allowing for this removal; and the connection
	// to the API server may just have been cut.
	observeMembers
	// observeTarget is the same while the target is still a member.
	observeTarget
)

// drive takes steps until it has to wait, or would change the membership a second time.
func (d *driver) drive(ctx context.Context) (plan.Plan, error) {
	d.round = round{}
	p, err := d.look(ctx)
	for conflicts := 0; err == nil; {
		var then next
		p, then, err = d.advance(ctx, p)
		if errors.Is(err, ErrConflict) {
			then, err = observeAll, nil
			if conflicts++; conflicts >= maxConflicts {
				then = stop
				p, err = d.tell(plan.Attempt{Outcome: plan.Contended})
			}
		}
		switch {
		case err != nil || then == replanned:
		case then == stop:
			return d.report(ctx, p), nil
		case then == observeAll:
			p, err = d.look(ctx)
		default:
			p, err = d.lookAtEtcd(ctx, p, then)
		}
	}
	if ctx.Err() != nil {
		return d.interrupted(), ctx.Err()
	}
	return d.last, err
}

func (d *driver) lookAtEtcd(ctx context.Context, p plan.Plan, after next) (plan.Plan, error) {
	hints := d.seen.hints()
	if after == observeTarget {
		// The target is claimed, but has not been removed, so its answer must be waited for.
		hints.Leaving = slices.DeleteFunc(hints.Leaving, func(id plan.MemberID) bool { return id == p.Member })
	} else {
		defer d.Cluster.Redial() // Not before the probe, which may use a tunnel that this closes.
	}
	return d.reprobe(ctx, hints)
}

// advance stores the plan's record and takes its next step, if it has one.
func (d *driver) advance(ctx context.Context, p plan.Plan) (plan.Plan, next, error) {
	step, ready := p.Next()
	repeated := slices.Contains(d.taken, step)
	switch {
	case !ready || repeated && p.Verdict != plan.Proceed:
		return d.rest(ctx, p)
	case repeated:
		return d.restAfter(ctx, d.ineffective(step, "it came back"))
	case d.changedAnother(step):
		p.RetryAfter = retryAtOnce
		return p, stop, nil
	case step.Kind == plan.Drain && d.Drainer == nil:
		return p, stop, errors.New("the request does not skip the drain, so the Remover needs a Drainer")
	}
	if a, failed := d.checkHost(ctx, p); failed {
		p, err := d.tell(a) // Nothing has been done, so nothing is recorded.
		return p, stop, cmp.Or(ctx.Err(), err)
	} else if a.Outcome == plan.Finished {
		return p, observeAll, nil // That took a while.
	}
	if needsRecord(step) {
		if unstored, ok, err := d.store(ctx, p); !ok {
			return unstored, stop, err
		}
	}
	// A slow write may have outlasted our look at etcd. Starting again would only lead to
	// another slow write, so look at etcd alone, while the claim is still young.
	if changes := step.Irreversible() || step.CallsEtcd(); changes && d.seen.renewable() {
		renewed, err := d.reprobe(ctx, d.seen.hints())
		if still, _ := renewed.Next(); err != nil || still != step {
			return renewed, replanned, err
		}
	}
	d.report(ctx, p)
	logr.FromContextOrDiscard(ctx).Info("Taking a step", "step", step.String())
	then, attempt, err := d.take(ctx, p, step)
	if mayCutUsOff(attempt) {
		d.Cluster.Redial()
	}
	switch {
	case err != nil:
		return p, stop, err
	case attempt.Outcome != plan.Finished:
		return d.restAfter(ctx, attempt)
	}
	d.taken = append(d.taken, step)
	return p, then, nil
}

// changedAnother reports whether the step would be this round's second change of membership.
func (d *driver) changedAnother(step plan.Step) bool {
	return step.Irreversible() && slices.ContainsFunc(d.taken, func(s plan.Step) bool { return s.Irreversible() && s.Member != step.Member })
}

// needsRecord exempts the steps that only make things safer. An alarm is what keeps the
// record from being written, and an annotation that stands could be acted on meanwhile.
func needsRecord(step plan.Step) bool { return step.Kind != plan.DisarmAlarm && !step.Undoes() }

// mayCutUsOff reports whether a member or an API server may be going without our seeing when.
// We may be connected to that API server, which would then stay open and stop answering.
func mayCutUsOff(a plan.Attempt) bool {
	return a.Step.Kind == plan.RequestRemoval || a.Step.Kind == plan.StopAPIServer || a.Step.Kind == plan.RemoveMember && a.Outcome == plan.Unanswered
}

// restAfter ends the round with a step that did not finish.
func (d *driver) restAfter(ctx context.Context, a plan.Attempt) (plan.Plan, next, error) {
	p, err := d.tell(a)
	if err != nil {
		return p, stop, err
	}
	return d.rest(ctx, p)
}

// rest stores a plan that has no step for us, and prompts the caller if it is their turn.
func (d *driver) rest(ctx context.Context, p plan.Plan) (plan.Plan, next, error) {
	began := d.now()
	if unstored, ok, err := d.store(ctx, p); !ok {
		return unstored, stop, err
	}
	if slow := d.now().Sub(began) > slowWrite; slow && p.HostMayStop && p.ReturnCostsQuorum && !d.rechecked {
		d.rechecked = true
		return p, observeAll, nil // The server may have returned meanwhile.
	}
	step, _ := p.Awaits()
	switch {
	case slices.Contains(d.taken, step):
	case step.Kind == plan.MoveDependants && d.MoveDependants != nil:
		return d.moveDependants(ctx, p, step)
	case step.Kind == plan.StopHost && d.StopHost != nil:
		return d.stopHost(ctx, p, step)
	}
	return p, stop, nil
}
