package etcdtest

import (
	"context"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/offramp/offramp/plan"
)

// view is what one member knows.
type view struct {
	members       []plan.Member
	applied, term uint64
	self, leader  plan.MemberID
}

// Members returns the freshest membership that any member has been seen to know,
// in order of ID. It needs no quorum and does not wait for a member that is down.
//
// Health is what was done to the member, not the result of a probe: Healthy if it
// runs and is connected, Unhealthy if it is partitioned, and otherwise Unreachable.
func (c *Cluster) Members() []plan.Member {
	c.refresh()
	return c.lastMembers()
}

// Leader returns the member that leads in the latest term, or zero if none that
// answers does. A partitioned leader leads until it notices, or is replaced.
func (c *Cluster) Leader() plan.MemberID {
	views := c.refresh()
	var term uint64
	for _, v := range views {
		term = max(term, v.term)
	}
	for _, v := range views {
		if v.term == term && v.leader == v.self && slices.ContainsFunc(c.lastMembers(), func(m plan.Member) bool { return m.ID == v.self }) {
			return v.self
		}
	}
	return 0
}

// ID returns the member of that name, or zero if there is none.
func (c *Cluster) ID(name string) plan.MemberID {
	for _, m := range c.Members() {
		if m.Name == name {
			return m.ID
		}
	}
	return 0
}

// Endpoints returns the client URL of every member that has started, healthy or not.
func (c *Cluster) Endpoints() []string {
	var endpoints []string
	for _, m := range c.Members() {
		endpoints = append(endpoints, m.ClientURLs...)
	}
	return endpoints
}

// Address returns the IP address in a member's first peer URL, or "" if it has none.
func Address(m plan.Member) string {
	if len(m.PeerURLs) == 0 {
		return ""
	}
	u, err := url.Parse(m.PeerURLs[0])
	if err != nil {
		return ""
	}
	return u.Hostname()
}

// refresh asks every member that can answer what it knows.
func (c *Cluster) refresh() []view {
	// This is reached only if a member is frozen in mid-call, or the machine stalls.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	var (
		views []view // Guarded by mu.
		asked sync.WaitGroup
	)
	c.mu.Lock()
	for id, s := range c.servers {
		if !s.answers() {
			continue
		}
		asked.Add(1)
		go func() {
			defer asked.Done()
			status, err := s.status(ctx)
			if err != nil {
				return
			}
			members, err := s.members(ctx)
			if err != nil {
				return
			}
			v := view{members, status.RaftAppliedIndex, status.RaftTerm, id, plan.MemberID(status.Leader)}
			c.mu.Lock()
			defer c.mu.Unlock()
			views = append(views, v)
			if v.applied > c.latest.applied {
				c.latest = v
			}
		}()
	}
	c.mu.Unlock()
	asked.Wait()
	return views
}

// lastMembers is Members without asking again.
func (c *Cluster) lastMembers() []plan.Member {
	c.mu.Lock()
	defer c.mu.Unlock()
	members := slices.Clone(c.latest.members)
	for i := range members {
		m := &members[i]
		m.PeerURLs, m.ClientURLs = slices.Clone(m.PeerURLs), slices.Clone(m.ClientURLs)
		switch s := c.servers[m.ID]; {
		case s == nil || s.exited() || s.fault == frozen:
			m.Health = plan.Unreachable
		case s.fault == partitioned:
			m.Health = plan.Unhealthy
		default:
			m.Health = plan.Healthy
		}
	}
	return members
}

// answers needs the Cluster's mu.
func (s *server) answers() bool { return isClosed(s.ready) && !s.exited() && s.fault != frozen }
