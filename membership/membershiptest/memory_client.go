package membershiptest

import (
	"context"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// memoryClient shows a memoryEtcd as [etcd.Client] shows a real one.
type memoryClient struct{ *memoryEtcd }

func (e memoryClient) Observe(context.Context, etcd.Hints) plan.Etcd {
	defer e.lock()()
	members := e.list()
	if !slices.ContainsFunc(members, func(m plan.Member) bool { return m.Role == plan.Voter && m.Health != plan.Unreachable }) {
		return plan.Etcd{Problem: "no voter answers"}
	}
	for i := range members {
		switch m := &members[i]; {
		case m.Health == plan.Unreachable:
		case m.Role == plan.Learner:
			m.Health = plan.Healthy
		case e.leader == 0:
			m.Health = plan.Unhealthy
		}
	}
	quorum := e.leader != 0
	for i, m := range e.members {
		if quorum && members[i].Health != plan.Healthy && m.Name != "" {
			members[i].Contact, members[i].Silence = plan.OutOfContact, fmt.Sprintf("%d/%d", e.term, m.heard)
		}
	}
	return plan.Etcd{
		ClusterID: memoryClusterID, Leader: e.leader, Members: members,
		Linearizable: quorum, Alarms: slices.Clone(e.alarms), AlarmsKnown: quorum,
	}
}

func (e memoryClient) MoveLeader(_ context.Context, from, to plan.MemberID) error {
	defer e.lock()()
	switch m := e.get(from); {
	case m == nil || m.Health == plan.Unreachable:
		return context.DeadlineExceeded
	case from != e.leader:
		return rpctypes.ErrNotLeader
	}
	return e.moveLeader(to)
}

func (e memoryClient) AddLearner(_ context.Context, via plan.MemberID, peerURL string) error {
	defer e.lock()()
	m := e.get(via)
	if m == nil || m.Health != plan.Healthy {
		return context.DeadlineExceeded
	}
	_, err := e.addLearnerVia(m, peerURL)
	return err
}

func (e memoryClient) Remove(_ context.Context, via, id plan.MemberID) error {
	defer e.lock()()
	return e.removeVia(e.get(via), id)
}

func (e memoryClient) Disarm(_ context.Context, via plan.MemberID, alarm plan.Alarm) error {
	defer e.lock()()
	if m := e.get(via); m == nil || m.Health != plan.Healthy || e.leader == 0 {
		return context.DeadlineExceeded
	}
	e.alarms = slices.DeleteFunc(e.alarms, func(a plan.Alarm) bool { return a == alarm })
	return nil
}
