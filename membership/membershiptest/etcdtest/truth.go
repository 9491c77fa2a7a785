package etcdtest

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/offramp/offramp/plan"
)

// standing is what one member says of itself.
type standing struct {
	*server
	*pb.StatusResponse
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
	standings, members := c.refresh(), c.lastMembers()
	var term uint64
	for _, s := range standings {
		term = max(term, s.RaftTerm)
	}
	for _, s := range standings {
		listed := slices.ContainsFunc(members, func(m plan.Member) bool { return m.ID == s.id })
		if listed && s.RaftTerm == term && plan.MemberID(s.Leader) == s.id {
			return s.id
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

// refresh asks every member that can answer how it stands, and takes the membership
// from the one that has applied the most.
func (c *Cluster) refresh() []standing {
	// This is reached only if a member is frozen in mid-call, or the machine stalls.
	const patience = 5 * time.Second
	var (
		standings []standing // Guarded by mu.
		asked     sync.WaitGroup
	)
	c.mu.Lock()
	for _, s := range c.servers {
		if !s.answers() {
			continue
		}
		asked.Add(1)
		go func() {
			defer asked.Done()
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			defer cancel()
			if status, err := s.status(ctx); err == nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				standings = append(standings, standing{s, status})
			}
		}()
	}
	known := c.applied
	c.mu.Unlock()
	asked.Wait()

	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	slices.SortFunc(standings, func(a, b standing) int { return cmp.Compare(b.RaftAppliedIndex, a.RaftAppliedIndex) })
	for _, s := range standings {
		if s.RaftAppliedIndex <= known {
			break
		}
		if members, err := s.members(ctx); err == nil {
			c.mu.Lock()
			if s.RaftAppliedIndex > c.applied {
				c.members, c.applied = members, s.RaftAppliedIndex
			}
			c.mu.Unlock()
			break
		}
	}
	return standings
}

// lastMembers is Members without asking again.
func (c *Cluster) lastMembers() []plan.Member {
	c.mu.Lock()
	defer c.mu.Unlock()
	members := slices.Clone(c.members)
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
