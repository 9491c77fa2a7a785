package etcdtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/offramp/offramp/plan"
)

// errNoVoter says that a call was not sent, because no voter would answer.
var errNoVoter = errors.New("no voter is serving")

// AddLearner adds a learner at an address from [Cluster.NewAddress], or at that of a
// removed member. It does not start it.
func (c *Cluster) AddLearner(ctx context.Context, address string) (plan.MemberID, error) {
	if !c.block.contains(address) {
		return 0, fmt.Errorf("%q is not an address of this cluster, which has %s", address, c.block.prefix)
	}
	var id plan.MemberID
	err := c.call(ctx, 0, func(conn *grpc.ClientConn) error {
		added, err := pb.NewClusterClient(conn).MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{c.block.peerURL(address)}, IsLearner: true})
		id = plan.MemberID(added.GetMember().GetID())
		return err
	})
	return id, err
}

// Promote makes a learner a voter. etcd refuses until the learner has caught up.
func (c *Cluster) Promote(ctx context.Context, id plan.MemberID) error {
	return c.call(ctx, 0, func(conn *grpc.ClientConn) error {
		_, err := pb.NewClusterClient(conn).MemberPromote(ctx, &pb.MemberPromoteRequest{ID: uint64(id)})
		return err
	})
}

// Remove removes a member through the leader or, if it is the leader, through
// another voter. The member exits once it hears of it.
func (c *Cluster) Remove(ctx context.Context, id plan.MemberID) error {
	return c.call(ctx, id, func(conn *grpc.ClientConn) error {
		_, err := pb.NewClusterClient(conn).MemberRemove(ctx, &pb.MemberRemoveRequest{ID: uint64(id)})
		return err
	})
}

// MoveLeader asks the leader to hand over. If to cannot take over, it returns only
// when ctx ends.
func (c *Cluster) MoveLeader(ctx context.Context, to plan.MemberID) error {
	return c.call(ctx, 0, func(conn *grpc.ClientConn) error {
		_, err := pb.NewMaintenanceClient(conn).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: uint64(to)})
		return err
	})
}

// RaiseAlarm raises an alarm, which stops writes in the whole cluster.
func (c *Cluster) RaiseAlarm(ctx context.Context, alarm plan.Alarm) error {
	return c.setAlarm(ctx, pb.AlarmRequest_ACTIVATE, alarm)
}

// DisarmAlarm clears an alarm, even one of a removed member.
func (c *Cluster) DisarmAlarm(ctx context.Context, alarm plan.Alarm) error {
	return c.setAlarm(ctx, pb.AlarmRequest_DEACTIVATE, alarm)
}

func (c *Cluster) setAlarm(ctx context.Context, action pb.AlarmRequest_AlarmAction, alarm plan.Alarm) error {
	kind := pb.AlarmType(pb.AlarmType_value[string(alarm.Kind)])
	if kind == pb.AlarmType_NONE {
		return fmt.Errorf("etcd has no alarm %q", alarm.Kind)
	}
	return c.call(ctx, 0, func(conn *grpc.ClientConn) error {
		_, err := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: action, MemberID: uint64(alarm.Member), Alarm: kind})
		return err
	})
}

// Alarms lists the active alarms. It needs a quorum.
func (c *Cluster) Alarms(ctx context.Context) ([]plan.Alarm, error) {
	var alarms []plan.Alarm
	err := c.call(ctx, 0, func(conn *grpc.ClientConn) error {
		listed, err := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
		for _, a := range listed.GetAlarms() {
			alarms = append(alarms, plan.Alarm{Member: plan.MemberID(a.MemberID), Kind: plan.AlarmKind(a.Alarm.String())})
		}
		return err
	})
	return alarms, err
}

// Put writes one key. Without a quorum it returns when ctx ends or etcd times out.
func (c *Cluster) Put(ctx context.Context, key, value string) error {
	return c.call(ctx, 0, func(conn *grpc.ClientConn) error { return put(ctx, conn, key, value) })
}

func put(ctx context.Context, conn *grpc.ClientConn, key, value string) error {
	_, err := pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value)})
	return err
}

// call runs send once, through the best voter: any other before avoid, a connected
// one before a partitioned one, and the leader before a follower.
func (c *Cluster) call(ctx context.Context, avoid plan.MemberID, send func(*grpc.ClientConn) error) error {
	leader := c.Leader()
	rank := func(m plan.Member) int {
		switch {
		case m.ID == avoid:
			return 3
		case m.Health != plan.Healthy:
			return 2
		case m.ID != leader:
			return 1
		}
		return 0
	}
	voters := c.servingVoters()
	if len(voters) == 0 {
		return errNoVoter
	}
	via := slices.MinFunc(voters, func(a, b voter) int { return cmp.Compare(rank(a.Member), rank(b.Member)) })
	err := send(via.conn)
	if err == nil {
		return nil
	}
	// The server may see the deadline first, and has several ways to say so.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return cmp.Or(ctx.Err(), rpctypes.Error(err))
}

type voter struct {
	plan.Member
	conn *grpc.ClientConn
}

func (c *Cluster) servingVoters() []voter {
	members := c.lastMembers()
	c.mu.Lock()
	defer c.mu.Unlock()
	var voters []voter
	for _, m := range members {
		if s := c.servers[m.ID]; m.Role == plan.Voter && s != nil && s.answers() {
			voters = append(voters, voter{m, s.conn})
		}
	}
	return voters
}
