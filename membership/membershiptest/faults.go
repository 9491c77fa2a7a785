package membershiptest

import (
	"context"
	"time"

	"github.com/offramp/offramp/plan"
)

func (c *Cluster) fault(name string, f func(*host)) {
	c.with(name, func(h *host) {
		c.faults++
		f(h)
	})
}

// Kill ends a host's etcd as a crash does. Its peers notice at once.
func (c *Cluster) Kill(name string) {
	c.fault(name, func(h *host) {
		c.etcd.Kill(h.member)
		h.halted, h.killed = true, true
	})
}

// Freeze makes a host's etcd answer nobody. etcd's own quorum check goes on counting it.
func (c *Cluster) Freeze(name string) {
	c.fault(name, func(h *host) {
		c.etcd.Freeze(h.member)
		h.halted = true
	})
}

// Partition silently cuts a host's etcd off from its peers. Clients still reach it.
func (c *Cluster) Partition(name string) {
	c.fault(name, func(h *host) {
		c.etcd.Partition(h.member)
		h.halted = true
	})
}

// Cut silently drops what the members of two hosts send each other. Both go on hearing
// the rest. Healing either host mends it.
func (c *Cluster) Cut(a, b string) {
	c.fault(a, func(h *host) {
		links, ok := c.etcd.(interface{ Cut(a, b plan.MemberID) })
		if !ok {
			panic("membershiptest: this etcd cannot cut one link")
		}
		links.Cut(h.member, c.host(b).member)
	})
}

// Firewall closes a host's etcd to removers, and to nobody else.
func (c *Cluster) Firewall(name string) { c.fault(name, func(h *host) { h.firewalled = true }) }

// KillAPIServer makes a host's API server crash again and again, which cuts off its
// kubelet. Its address stays published for 20 seconds, and its pod says Ready for 45.
func (c *Cluster) KillAPIServer(name string) { c.fault(name, func(h *host) { h.apiDead = true }) }

// KillKubelet stops a host's kubelet. Its Node goes on saying Ready for 45 seconds.
func (c *Cluster) KillKubelet(name string) { c.fault(name, func(h *host) { h.kubeletDead = true }) }

// Destroy takes a host away for good, telling neither etcd nor Kubernetes.
func (c *Cluster) Destroy(name string) { c.fault(name, c.powerOff) }

// Heal ends every fault of a host that is not off for good, restarting its server if need be.
func (c *Cluster) Heal(ctx context.Context, name string) (err error) {
	c.fault(name, func(h *host) {
		if h.off {
			return
		}
		c.etcd.Heal(h.member)
		if m, listed := find(c.etcd.Members(), h.member); listed && h.killed {
			err = c.etcd.Start(ctx, h.member, m.Name)
		}
		h.halted, h.killed, h.kubeletDead, h.apiDead, h.firewalled, h.idle = false, false, false, false, false, false
	})
	return err
}

// RaiseAlarm raises an alarm for a host's member, which stops all writes to the cluster.
func (c *Cluster) RaiseAlarm(ctx context.Context, name string, kind plan.AlarmKind) (err error) {
	c.fault(name, func(h *host) {
		c.alarmed, err = true, c.etcd.RaiseAlarm(ctx, plan.Alarm{Member: h.member, Kind: kind})
	})
	return err
}

// StopController stops the distro's member controller, or starts it again.
func (c *Cluster) StopController(stopped bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.controller.stopped = stopped
}

// DelayNextRemoval makes the next removal by ID time out, and commit after the given time.
func (c *Cluster) DelayNextRemoval(by time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lateBy = by
}

// CrashAfter crashes the process that makes the nth write from now, once that write
// has taken effect. Zero calls the crash off. See [ErrCrashed].
func (c *Cluster) CrashAfter(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.crashIn = n
}

// Intercept has f called before each call that a process makes. It may inject faults,
// or block to let another process run.
func (c *Cluster) Intercept(f func(Call)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.intercept = f
}
