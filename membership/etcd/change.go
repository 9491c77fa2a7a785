package etcd

import (
	"context"
	"fmt"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/offramp/offramp/plan"
)

// The methods here use the connections of the last observation, send their call once,
// and return errors that match rpctypes with errors.Is. etcd puts no limit of its own
// on a membership change, so the context must have a deadline.

// MoveLeader moves leadership, and returns as soon as the new leader says that it leads.
func (c *Client) MoveLeader(ctx context.Context, from, to plan.MemberID) error {
	leader, err := c.connTo(ctx, from)
	if err != nil {
		return err
	}
	next, err := c.connTo(ctx, to)
	if err != nil {
		return err
	}
	// The transfer takes a few milliseconds, but the reply waits for the next heartbeat.
	// So ask the next leader too, without waiting for each answer: from afar that would cost
	// a round trip more.
	ctx, abandon := context.WithCancel(ctx)
	var calls sync.WaitGroup
	defer calls.Wait()
	defer abandon()
	outcome := make(chan error, 1)
	start := func(call func() (settled bool, err error)) {
		calls.Add(1)
		go func() {
			defer calls.Done()
			if settled, err := call(); settled {
				select {
				case outcome <- err:
				default:
				}
			}
		}()
	}
	start(func() (bool, error) {
		_, err := pb.NewMaintenanceClient(leader).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: uint64(to)})
		return true, rpctypes.Error(err)
	})
	for pause := time.Millisecond; ; pause = min(pause*5/4, 50*time.Millisecond) {
		select {
		case err := <-outcome:
			return err
		case <-time.After(pause):
		}
		start(func() (bool, error) {
			state, err := pb.NewMaintenanceClient(next).Status(ctx, &pb.StatusRequest{})
			return err == nil && state.Leader == uint64(to), nil
		})
	}
}

// AddLearner asks the member via to add a learner at a peer URL.
func (c *Client) AddLearner(ctx context.Context, via plan.MemberID, peerURL string) error {
	conn, err := c.connTo(ctx, via)
	if err != nil {
		return err
	}
	_, err = pb.NewClusterClient(conn).MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{peerURL}, IsLearner: true})
	return rpctypes.Error(err)
}

// Remove asks the member via to remove the member id. They must differ, since a member
// stops when it applies its own removal, and may never reply. After any error other than
// one of etcd's refusals, the removal may still commit.
func (c *Client) Remove(ctx context.Context, via, id plan.MemberID) error {
	if via == id {
		return fmt.Errorf("member %s must not be asked to remove itself", id)
	}
	conn, err := c.connTo(ctx, via)
	if err != nil {
		return err
	}
	_, err = pb.NewClusterClient(conn).MemberRemove(ctx, &pb.MemberRemoveRequest{ID: uint64(id)})
	return rpctypes.Error(err)
}

// Disarm asks the member via to clear one alarm.
func (c *Client) Disarm(ctx context.Context, via plan.MemberID, alarm plan.Alarm) error {
	kind, ok := pb.AlarmType_value[string(alarm.Kind)]
	if !ok {
		return fmt.Errorf("unknown kind of alarm %q", alarm.Kind)
	}
	conn, err := c.connTo(ctx, via)
	if err != nil {
		return err
	}
	_, err = pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{
		Action: pb.AlarmRequest_DEACTIVATE, MemberID: uint64(alarm.Member), Alarm: pb.AlarmType(kind),
	})
	return rpctypes.Error(err)
}
