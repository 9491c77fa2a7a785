package membership

import (
	"context"
	"time"

	"github.com/offramp/offramp/internal/kube"
)

// requestSize says how long an answer may take.
type requestSize int

const (
	small requestSize = iota
	large
)

const (
	// waryFor outlasts the health checks of most balancers.
	waryFor = 30 * time.Second
	// waryPause keeps attempts that fail at once from being used up in a moment.
	waryPause = 150 * time.Millisecond
)

// How long each attempt at a request waits. Each is made on a new connection. Small
// requests take milliseconds, and just after a removal many short attempts find a
// working API server sooner than a few long ones.
var (
	smallAttempts = []time.Duration{1500 * time.Millisecond, 5 * time.Second}
	waryAttempts  = []time.Duration{400 * time.Millisecond, 600 * time.Millisecond, 800 * time.Millisecond, time.Second, time.Second, 3 * time.Second}
	largeAttempts = []time.Duration{kube.RequestTimeout}
)

// Redial implements [Connection].
func (a *API) Redial() {
	a.mu.Lock()
	a.wary = time.Now().Add(waryFor)
	generation := a.redials
	a.mu.Unlock()
	a.redialSince(generation)
}

// redialSince redials unless another request already has, and reports whether it did.
func (a *API) redialSince(generation int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.redials != generation {
		return false
	}
	if a.dialer != nil {
		a.redials++
		a.dialer.CloseAll()
	}
	return true
}

func (a *API) status() (generation int, wary bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.redials, a.dialer != nil && time.Now().Before(a.wary)
}

// send makes a request that is safe to repeat. Every write here has a precondition.
func send[T any](ctx context.Context, a *API, size requestSize, request func(context.Context) (T, error)) (result T, err error) {
	_, wary := a.status()
	attempts := smallAttempts
	if size == large {
		attempts = largeAttempts
	} else if wary {
		attempts = waryAttempts
	}
	for i, timeout := range attempts {
		generation, _ := a.status()
		timed, cancel := context.WithTimeout(kube.Quiet(ctx), timeout)
		result, err = request(timed)
		quick := timed.Err() == nil
		cancel()
		if err == nil || !transient(err) || ctx.Err() != nil {
			break
		}
		if a.redialSince(generation) && wary && quick && i < len(attempts)-1 {
			select {
			case <-ctx.Done():
			case <-time.After(waryPause):
			}
		}
	}
	return result, err
}
