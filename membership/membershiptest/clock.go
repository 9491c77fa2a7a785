package membershiptest

import (
	"context"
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

var epoch = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

type clock struct {
	real    bool
	skipped atomic.Int64
}

func (k *clock) now() time.Time {
	base := epoch
	if k.real {
		base = time.Now().UTC()
	}
	return base.Add(time.Duration(k.skipped.Load()))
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
