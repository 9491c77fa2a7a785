//go:build soak

package soak

import (
	"context"
	"slices"
	"time"
)

// A cluster spends most of its time waiting, so many more run than there are cores. But
// an etcd that is starved of the processor holds one election after another, and then no
// removal ends. So their number follows the load, sensed by how late a timer fires.
const (
	// fewestLanes run however busy the machine is.
	fewestLanes = 3
	roomyLag    = 3 * time.Millisecond
	strainedLag = 15 * time.Millisecond

	sampleEvery = 20 * time.Millisecond
	startEvery  = 250 * time.Millisecond
	giveUpEvery = 2 * time.Second
)

// runLanes starts numbered jobs while more reports true, and returns when all have
// ended. On an overloaded machine it cancels the newest.
func runLanes(ctx context.Context, most int, more func() bool, job func(context.Context, int)) {
	type lane struct {
		number int
		cancel context.CancelFunc
	}
	var (
		lanes        []lane // Those that have not been cancelled.
		running      int
		lag          time.Duration
		lastDecision time.Time
	)
	ended := make(chan int)
	for next := 0; running > 0 || more(); {
		due := time.Now().Add(sampleEvery)
		select {
		case number := <-ended:
			lanes = slices.DeleteFunc(lanes, func(l lane) bool { return l.number == number })
			running--
			continue
		case <-time.After(sampleEvery):
			lag += (time.Since(due) - lag) / 32
		}
		switch idle := time.Since(lastDecision); {
		case idle > giveUpEvery && lag > strainedLag && len(lanes) > fewestLanes:
			lanes[len(lanes)-1].cancel()
			lanes = lanes[:len(lanes)-1]
		case idle > startEvery && running < most && (lag < roomyLag || running < fewestLanes) && more():
			ctx, cancel := context.WithCancel(ctx)
			lanes = append(lanes, lane{next, cancel})
			go func(number int) {
				defer cancel()
				job(ctx, number)
				ended <- number
			}(next)
			next++
			running++
		default:
			continue
		}
		lastDecision = time.Now()
	}
}
