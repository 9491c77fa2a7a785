package etcdtest

import (
	"bytes"
	"time"

	"github.com/offramp/offramp/internal/testing/relay"
	"github.com/offramp/offramp/plan"
)

// fault is what is wrong with a running member. It has at most one.
type fault int

const (
	sound fault = iota
	partitioned
	frozen
)

// Kill ends a member as a crash does: its sockets close, and it does not hand over
// leadership. [Cluster.Start] brings it back. Like the other faults, it does nothing
// to a member that is not running.
func (c *Cluster) Kill(id plan.MemberID) {
	s := c.server(id)
	if s == nil {
		return
	}
	c.refresh()
	s.kill()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.applyFaults()
}

// Freeze makes a member answer nobody while its sockets stay open, so that etcd's own
// quorum check goes on counting it: for five seconds in some releases, and for minutes
// in others.
func (c *Cluster) Freeze(id plan.MemberID) {
	c.refresh()
	c.setFault(id, frozen)
}

// Partition silently cuts a member off from its peers. Clients still reach it.
func (c *Cluster) Partition(id plan.MemberID) { c.setFault(id, partitioned) }

// Heal ends a freeze or a partition. What was sent meanwhile then arrives, as over TCP.
func (c *Cluster) Heal(id plan.MemberID) { c.setFault(id, sound) }

func (c *Cluster) setFault(id plan.MemberID, f fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.servers[id]
	if s == nil || s.exited() || s.fault == f {
		return
	}
	if s.fault = f; f == sound {
		c.connected = time.Now()
	}
	c.applyFaults()
}

// applyFaults makes every relay and process agree with the faults. A member is cut
// off at its own peer port, and as a caller at those of the others.
func (c *Cluster) applyFaults() {
	var cut []string
	for id, s := range c.servers {
		if s.fault != sound && !s.exited() {
			cut = append(cut, id.String())
		}
	}
	for _, s := range c.servers {
		if s.exited() {
			continue
		}
		s.peers.Hold(cut...)
		pause(s.peers, s.fault != sound)
		if s.clients != nil {
			pause(s.clients, s.fault == frozen)
		}
		if p := s.process.Load(); p != nil {
			suspend(p, s.fault == frozen)
		}
	}
}

func pause(r *relay.Relay, paused bool) {
	if paused {
		r.Pause()
	} else {
		r.Resume()
	}
}

// raftSender reads the member ID that etcd puts on every request for raft messages.
// The source address would not do, since all members dial from 127.0.0.1.
func raftSender(request []byte) string {
	_, rest, _ := bytes.Cut(request, []byte("\r\nX-Server-From: "))
	id, _, _ := bytes.Cut(rest, []byte("\r\n"))
	return string(id)
}
