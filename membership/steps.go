package membership

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/offramp/offramp/plan"
)

// take carries out one step, and says what came of it. An error is one that no retry would cure.
func (d *driver) take(ctx context.Context, p plan.Plan, step plan.Step) (then next, a plan.Attempt, err error) {
	// A change of membership is only as safe as the observation behind it is recent.
	fresh, cancel := context.WithDeadline(ctx, d.seen.freshUntil)
	defer cancel()
	switch step.Kind {
	case plan.Drain:
		a, err = d.drain(ctx, p, step)
		return observeAll, a, err
	case plan.RecordAbsence:
		return observeAll, finished(step), nil
	case plan.Uncordon:
		a, err = d.uncordon(ctx, p, step)
		return observeAll, a, err
	case plan.ShiftTraffic:
		a, err = d.shiftTraffic(ctx, p, step)
		return observeAll, a, err
	case plan.HoldService, plan.StopControllers, plan.StopAPIServer, plan.KeepStopped, plan.StopServices, plan.RestoreHost:
		a, err = d.onHost(ctx, step)
		return observeAll, a, err
	case plan.MoveLeader:
		return observeTarget, d.moveLeader(fresh, step), ctx.Err()
	case plan.AddPlaceholder:
		if then = observeTarget; p.MemberGone() {
			then = observeAll
		}
		return then, etcdAttempt(step, d.addPlaceholder(fresh, step)), ctx.Err()
	case plan.RemoveMember:
		return observeMembers, etcdAttempt(step, d.removeMember(fresh, step)), ctx.Err()
	case plan.RemovePlaceholder:
		return observeAll, etcdAttempt(step, d.removeMember(fresh, step)), ctx.Err()
	case plan.DisarmAlarm:
		err = d.Etcd.Disarm(fresh, step.Via, plan.Alarm{Member: step.Member, Kind: step.Alarm})
		return observeAll, etcdAttempt(step, err), ctx.Err()
	case plan.RequestRemoval:
		err = d.annotate(fresh, step)
	case plan.WithdrawRequest, plan.KeepName:
		err = d.annotate(ctx, step)
	case plan.DeleteNode:
		node := d.seen.node(step.Host)
		err = d.Cluster.DeleteNode(ctx, node.Name, node.UID)
	case plan.ReleaseFinalizers:
		err = d.releaseFinalizers(ctx, p.Steps)
	default:
		return stop, a, fmt.Errorf("cannot carry out a step of kind %q", step.Kind)
	}
	a, err = apiAttempt(ctx, step, err)
	return observeAll, a, err
}

func (d *driver) addPlaceholder(ctx context.Context, step plan.Step) error {
	err := d.Etcd.AddLearner(ctx, step.Via, plan.PlaceholderURL)
	// Its ID is made from its URL and the time, so a second one fails on either.
	if errors.Is(err, rpctypes.ErrPeerURLExist) || errors.Is(err, rpctypes.ErrMemberExist) {
		return nil
	}
	return err
}

func (d *driver) removeMember(ctx context.Context, step plan.Step) error {
	if err := d.Etcd.Remove(ctx, step.Via, step.Member); !errors.Is(err, rpctypes.ErrMemberNotFound) {
		return err
	}
	return nil
}

func (d *driver) moveLeader(ctx context.Context, step plan.Step) plan.Attempt {
	if err := ctx.Err(); err != nil {
		return etcdAttempt(step, err) // It was never sent, so it cost no election.
	}
	err := d.Etcd.MoveLeader(ctx, step.Member, step.To)
	if errors.Is(err, rpctypes.ErrNotLeader) {
		err = nil // It has moved by itself.
	}
	if a := etcdAttempt(step, err); a.Outcome != plan.Unanswered {
		return a
	}
	return d.ineffective(step, err.Error())
}

// ineffective reports a step that achieved nothing. A leader move may have cost an election
// all the same, so the record must remember it.
func (d *driver) ineffective(step plan.Step, why string) plan.Attempt {
	a := failed(step, plan.Ineffective, why)
	if step.Kind == plan.MoveLeader {
		return d.remember(a)
	}
	return a
}

func finished(step plan.Step) plan.Attempt { return plan.Attempt{Step: step, Outcome: plan.Finished} }

func failed(step plan.Step, outcome plan.Outcome, why string) plan.Attempt {
	return plan.Attempt{Step: step, Outcome: outcome, Why: plan.Finding{Message: why}}
}

// etcdAttempt tells the errors that etcd gives before it proposes anything from those that leave the outcome open.
func etcdAttempt(step plan.Step, err error) plan.Attempt {
	switch {
	case err == nil:
		return finished(step)
	case errors.Is(err, rpctypes.ErrUnhealthy):
		return failed(step, plan.Refused, "the other members have not been connected for 5 seconds")
	case errors.Is(err, rpctypes.ErrMemberNotEnoughStarted),
		errors.Is(err, rpctypes.ErrBadLeaderTransferee),
		errors.Is(err, rpctypes.ErrTooManyLearners),
		errors.Is(err, rpctypes.ErrPermissionDenied):
		return failed(step, plan.Refused, err.Error())
	}
	return failed(step, plan.Unanswered, err.Error())
}

func apiAttempt(ctx context.Context, step plan.Step, err error) (plan.Attempt, error) {
	switch {
	case err == nil:
		return finished(step), nil
	case nodeChanged(err):
		return plan.Attempt{Step: step}, ErrConflict
	case ctx.Err() != nil || !transient(err):
		return plan.Attempt{Step: step}, fmt.Errorf("%s: %w", step, err)
	}
	return failed(step, plan.Unanswered, err.Error()), nil
}
