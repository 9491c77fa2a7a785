package membership

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/offramp/offramp/plan"
)

// take carries out one step. It returns a held plan if the step cannot finish now.
func (d *driver) take(ctx context.Context, p plan.Plan, step plan.Step) (then outcome, held *plan.Plan, err error) {
	fresh, cancel := context.WithDeadline(ctx, d.seen.freshUntil)
	defer cancel()
	switch step.Kind {
	case plan.Drain:
		held, err = d.drain(ctx, p, step)
		return observeAll, held, err
	case plan.ShiftTraffic:
		held, err = d.shiftTraffic(ctx, p, step)
		return observeAll, held, err
	case plan.MoveLeader:
		return observeLeader, d.moveLeader(fresh, p, step), ctx.Err()
	case plan.RemoveMember:
		err = d.Etcd.Remove(fresh, step.Via, step.Member)
		if errors.Is(err, rpctypes.ErrMemberNotFound) {
			err = nil
		}
		return observeMembers, d.etcdFailure(p, step, err), ctx.Err()
	case plan.DisarmAlarm:
		err = d.Etcd.Disarm(fresh, step.Via, plan.Alarm{Member: step.Member, Kind: step.Alarm})
		return observeAll, d.etcdFailure(p, step, err), ctx.Err()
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
		return stop, nil, fmt.Errorf("cannot carry out a step of kind %q", step.Kind)
	}
	held, err = d.apiFailure(ctx, p, step, err)
	return observeAll, held, err
}

// moveLeader returns the plan held up if leadership did not move.
func (d *driver) moveLeader(ctx context.Context, p plan.Plan, step plan.Step) *plan.Plan {
	if err := ctx.Err(); err != nil {
		return d.etcdFailure(p, step, err)
	}
	err := d.Etcd.MoveLeader(ctx, step.Member, step.To)
	switch {
	case errors.Is(err, rpctypes.ErrNotLeader):
		return nil // It has moved by itself.
	case err == nil || refused(err):
		return d.etcdFailure(p, step, err)
	}
	held := d.moveFailed(p, step, err.Error())
	return &held
}

// moveFailed holds a plan whose leader move may have cost an election, and achieved nothing.
func (d *driver) moveFailed(p plan.Plan, step plan.Step, why string) plan.Plan {
	now, failed := d.now(), p
	note := func(r plan.Record) plan.Record { return r.MoveFailed(failed, step, now) }
	d.news, p.Record = append(d.news, note), note(p.Record)
	return d.retry(p, plan.LeaderNotMoved, fmt.Sprintf("could not %s: %s", step, why))
}

// refused reports whether etcd turned a call down before it could have any effect.
func refused(err error) bool {
	return errors.Is(err, rpctypes.ErrMemberNotEnoughStarted) || errors.Is(err, rpctypes.ErrBadLeaderTransferee) || errors.Is(err, rpctypes.ErrPermissionDenied)
}

// etcdFailure turns a failed call into a wait. No error from etcd is final: even a
// refusal is only one member's view, and any other failure may have taken effect.
func (d *driver) etcdFailure(p plan.Plan, step plan.Step, err error) *plan.Plan {
	var message string
	reason := plan.EtcdRefused
	switch {
	case err == nil:
		return nil
	case errors.Is(err, rpctypes.ErrUnhealthy):
		message = fmt.Sprintf("etcd will not %s until the other members have been connected for 5 seconds", step)
	case refused(err):
		message = fmt.Sprintf("etcd refused to %s: %s", step, err)
	default:
		reason, message = plan.OutcomeUnknown, fmt.Sprintf("the call to %s failed, and may yet take effect: %s", step, err)
	}
	held := d.retry(p, reason, message)
	return &held
}

func (d *driver) apiFailure(ctx context.Context, p plan.Plan, step plan.Step, err error) (*plan.Plan, error) {
	switch {
	case err == nil:
		return nil, nil
	case nodeChanged(err):
		return nil, ErrConflict
	case ctx.Err() != nil || !transient(err):
		return nil, fmt.Errorf("%s: %w", step, err)
	}
	held := d.retry(p, plan.APIUnavailable, fmt.Sprintf("could not %s: %s", step, err))
	if alarms := d.seen.state.Etcd.Alarms; len(alarms) > 0 {
		held = p.Hold(plan.Blocked, plan.Finding{
			Reason: plan.AlarmActive, Object: plan.Object{Kind: "Member", Name: alarms[0].Member.String()},
			Message: fmt.Sprintf("could not %s: the %s stops all writes", step, alarms[0]), Remedy: "clear the alarm",
		}, d.now(), d.Policy)
	}
	return &held, nil
}

func (d *driver) shiftTraffic(ctx context.Context, p plan.Plan, step plan.Step) (*plan.Plan, error) {
	done, err := d.call(ctx, d.ShiftTraffic, p, step)
	if err != nil {
		return nil, err
	}
	if done {
		d.finish(step)
		return nil, nil
	}
	held := p.Hold(plan.Wait, plan.Finding{
		Reason: plan.TrafficNotShifted, Object: plan.Object{Kind: "Host", Name: step.Host},
		Message: step.Host + " still receives API traffic", Remedy: step.String(),
	}, d.now(), d.Policy)
	return &held, nil
}

// call runs a callback. A member with no host is described by its peer addresses.
func (d *driver) call(ctx context.Context, callback Callback, p plan.Plan, step plan.Step) (bool, error) {
	host := d.seen.host(step.Host)
	host.Addresses = p.Addresses
	done, err := callback(ctx, host, step)
	if err != nil {
		return false, fmt.Errorf("%s: %w", step, err)
	}
	return done, nil
}
