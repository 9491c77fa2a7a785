package membershiptest

import (
	"context"
	"errors"
	"slices"

	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// etcdCalls is a process's etcd client, with faults injected and actions judged.
type etcdCalls struct{ *process }

// unlocked lets calls to a real etcd overlap, as those of real processes do.
func (e etcdCalls) unlocked(f func() error) error {
	if e.memory == nil {
		e.mu.Unlock()
		defer e.mu.Lock()
	}
	return f()
}

func (e etcdCalls) Observe(ctx context.Context, hints etcd.Hints) (seen plan.Etcd) {
	if hints.Hosts != nil {
		hints.Hosts() // Reads that run beside this call finish first, so that the order is fixed.
	}
	err := e.call(ObserveEtcd, func() error {
		e.sight, e.seenAt = e.now(), e.Now()
		seen = e.view(ctx, hints)
		return nil
	})
	if err != nil {
		return plan.Etcd{Problem: err.Error()}
	}
	return seen
}

// obscured is what the client sees, less what the faults around etcd would hide from it.
func (e etcdCalls) obscured(ctx context.Context, hints etcd.Hints) (seen plan.Etcd) {
	_ = e.unlocked(func() error {
		seen = e.client.Observe(ctx, hints)
		return nil
	})
	for _, h := range e.hosts {
		if h.split && !h.off {
			seen.Strangers = append(seen.Strangers, plan.Stranger{Endpoint: "https://" + h.address + ":2379", ClusterID: seen.ClusterID})
		}
	}
	members := e.etcd.Members()
	if e.options.Tunnel && e.apiError(members, false) != nil {
		return plan.Etcd{Problem: "the tunnel needs the API server"}
	}
	hidden := func(id plan.MemberID) bool {
		h := e.hostOf(id)
		return e.options.Tunnel && !e.tunnelsTo(h, members) || h != nil && h.firewalled
	}
	// Only the leader is asked what it hears, and k3s and RKE2 keep its metrics to themselves.
	asked := seen.Leader != 0 && !hidden(seen.Leader) && e.options.Distro.program == ""
	for i := range seen.Members {
		m := &seen.Members[i]
		if !asked {
			m.Contact, m.Silence = "", ""
		}
		if m.Name == "" || !hidden(m.ID) {
			continue
		}
		if m.Health == plan.Healthy && (asked || m.ID == seen.Leader) {
			m.Contact = plan.InContact
		}
		if m.Health, m.Detail = plan.Unreachable, "its port is closed"; e.options.Tunnel || m.Contact == plan.InContact {
			m.Health, m.Detail = plan.Unknown, "the way to it is closed"
		}
	}
	if e.options.Tunnel && !slices.ContainsFunc(seen.Members, func(m plan.Member) bool { return m.Role == plan.Voter && m.Health != plan.Unknown }) {
		return plan.Etcd{Problem: "every tunnel failed"}
	}
	return seen
}

// tunnelsTo reports whether a port-forward would reach the host, which may be nil.
func (c *Cluster) tunnelsTo(h *host, members []plan.Member) bool {
	return h != nil && c.nodeOf(h) != nil && c.kubeletWorks(h, members)
}

func (e etcdCalls) MoveLeader(ctx context.Context, from, to plan.MemberID) error {
	return e.call(MoveLeader, func() error {
		return e.unlocked(func() error { return e.client.MoveLeader(ctx, from, to) })
	})
}

func (e etcdCalls) AddLearner(ctx context.Context, via plan.MemberID, peerURL string) error {
	return e.call(AddLearner, func() error {
		err := e.unlocked(func() error { return e.client.AddLearner(ctx, via, peerURL) })
		if err == nil {
			e.judgePlaceholder(e.cause())
		}
		return err
	})
}

func (e etcdCalls) Remove(ctx context.Context, via, id plan.MemberID) error {
	return e.call(RemoveMember, func() error {
		by := e.cause()
		if via == id {
			e.violate(SentToTarget, "member %s was asked to remove itself", id)
		}
		if delay := e.lateBy; delay > 0 {
			e.lateBy, e.late = 0, append(e.late, lateRemoval{id, e.Now().Add(delay), by})
			return context.DeadlineExceeded
		}
		err := e.judgeRemoval(by, id, func() error {
			return e.unlocked(func() error { return e.client.Remove(ctx, via, id) })
		})
		// A call that found no quorum waits in some member, and commits when quorum is back.
		if e.memory != nil && errors.Is(err, context.DeadlineExceeded) {
			e.late = append(e.late, lateRemoval{id, e.Now(), by})
		}
		return err
	})
}

func (e etcdCalls) Disarm(ctx context.Context, via plan.MemberID, alarm plan.Alarm) error {
	return e.call(DisarmAlarm, func() error {
		if _, listed := find(e.etcd.Members(), alarm.Member); listed {
			e.violate(LiveAlarmDisarmed, "the %s was disarmed while it is still a member", alarm)
		}
		return e.unlocked(func() error { return e.client.Disarm(ctx, via, alarm) })
	})
}
