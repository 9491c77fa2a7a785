package membershiptest

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// tickEvery is the longest that the model's controllers lag behind the clock.
	tickEvery = 500 * time.Millisecond
	// reaction is how long a controller takes to see a change.
	reaction = 10 * time.Millisecond
	// realSpeedup shortens waits over a real etcd, whose own timers cannot be skipped.
	realSpeedup = 5
)

type clock struct {
	// real says that it runs by itself. Otherwise it stands at start, plus what was skipped.
	real    bool
	start   time.Time
	skipped atomic.Int64

	// followed is the latest time of the test's own clock that has been caught up with.
	following sync.Mutex
	followed  time.Time
}

func newClock(options Options) *clock {
	k := &clock{real: options.Etcd != nil, start: time.Now().Truncate(time.Second)}
	if options.Now != nil {
		k.start = options.Now()
	}
	k.start = k.start.UTC().Round(0)
	k.followed = k.start
	return k
}

func (k *clock) now() time.Time {
	base := k.start
	if k.real {
		base = time.Now().UTC()
	}
	return base.Add(time.Duration(k.skipped.Load()))
}

// catchUp lets as much time pass as has on the test's own clock.
func (c *Cluster) catchUp() {
	if c.options.Now == nil {
		return
	}
	c.clock.following.Lock()
	defer c.clock.following.Unlock()
	if now := c.options.Now(); now.After(c.clock.followed) {
		c.Advance(now.Sub(c.clock.followed))
		c.clock.followed = now
	}
}

func (k *clock) skip(d time.Duration) { k.skipped.Add(int64(d)) }

// Now returns the cluster's time.
func (c *Cluster) Now() time.Time { return c.clock.now() }

// Advance moves the clock on at once, and lets the cluster do what it would in that time.
func (c *Cluster) Advance(d time.Duration) {
	for ; d > 0; d -= tickEvery {
		c.clock.skip(min(d, tickEvery))
		c.tick()
	}
}

// wait lets up to d pass, until done reports true.
func (c *Cluster) wait(ctx context.Context, d time.Duration, done func() bool) {
	for slice := reaction; d > 0 && ctx.Err() == nil; slice = tickEvery {
		slice = min(slice, d)
		d -= slice
		if c.clock.real {
			time.Sleep(slice / realSpeedup)
			slice -= slice / realSpeedup
		}
		if c.Advance(slice); done() {
			return
		}
	}
}
