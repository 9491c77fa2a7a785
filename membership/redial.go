package membership

import (
	"context"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/kube"
)

// requestKind says how long an answer may take.
type requestKind int

const (
	small requestKind = iota
	large
	// A write is small, but may have to wait for admission webhooks.
	write
)

const (
	// waryFor outlasts the health checks of most balancers.
	waryFor = 30 * time.Second
	// waryPause keeps attempts that fail at once from being used up in a moment.
	waryPause = 100 * time.Millisecond
	// dialTrips is the round trips that a request on a new connection takes, and one to spare.
	dialTrips = 4
)

// How long each attempt at a request waits, beyond what the distance takes. Each is
// made on a new connection. Small requests take milliseconds, and just after a removal
// many short attempts find a working API server sooner than a few long ones.
var (
	smallAttempts = []time.Duration{1500 * time.Millisecond, 5 * time.Second}
	waryAttempts  = []time.Duration{400 * time.Millisecond, 600 * time.Millisecond, 800 * time.Millisecond, time.Second, time.Second, 3 * time.Second}
	largeAttempts = []time.Duration{kube.RequestTimeout / 2, kube.RequestTimeout}
)

// line is the connections between two redials.
type line struct {
	// dropped ends when they are closed, and with it the requests on them. Left to
	// itself, client-go would sleep for a second and then try again.
	dropped context.Context
	drop    context.CancelFunc
}

func newLine() line {
	dropped, drop := context.WithCancel(context.Background())
	return line{dropped, drop}
}

// Redial implements [Connection].
func (a *API) Redial() {
	a.mu.Lock()
	a.wary = time.Now().Add(waryFor)
	current := a.line
	a.mu.Unlock()
	a.redial(current)
}

// redial does nothing if the line has been dropped already, so requests that fail together redial once.
func (a *API) redial(failed line) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.dialer != nil && failed.dropped.Err() == nil {
		failed.drop()
		a.dialer.CloseAll()
		a.line = newLine()
	}
}

func (a *API) attempts(kind requestKind) (timeouts []time.Duration, pause time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// A timeout in the configuration says how slow its owner expects the server to be.
	var last time.Duration
	if a.config != nil {
		last = a.config.Timeout
	}
	switch {
	case kind == large:
		timeouts = largeAttempts
	case a.dialer != nil && time.Now().Before(a.wary):
		timeouts, pause = waryAttempts, waryPause
	case kind == write:
		timeouts, last = smallAttempts, max(last, kube.RequestTimeout)
	default:
		timeouts = smallAttempts
	}
	if last > slices.Max(timeouts) {
		timeouts = slices.Concat(timeouts, []time.Duration{last})
	}
	return timeouts, pause
}

// attempt makes one request on the present line.
func (a *API) attempt(ctx context.Context, kind requestKind, timeout time.Duration, request func(context.Context) error) (used line, err error) {
	a.mu.Lock()
	used, timeout = a.line, timeout+dialTrips*a.roundTrip
	if kind == write {
		timeout += a.lastWrite
	}
	a.mu.Unlock()
	ctx, cancel := context.WithTimeout(kube.Quiet(ctx), timeout)
	defer cancel()
	defer context.AfterFunc(used.dropped, cancel)()

	began := time.Now()
	if err = request(ctx); err == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		if took := min(time.Since(began), time.Second); a.roundTrip == 0 || took < a.roundTrip {
			a.roundTrip = took
		}
		if kind == write {
			a.lastWrite = time.Since(began)
		}
	}
	return used, err
}

// send makes a request that is safe to repeat. Every write here has a precondition.
func send[T any](ctx context.Context, a *API, kind requestKind, request func(context.Context) (T, error)) (result T, err error) {
	// A person may be logging in, which no attempt's timeout allows for.
	if a.logIn != nil {
		if err := a.logIn(ctx); err != nil {
			return result, err
		}
	}
	timeouts, pause := a.attempts(kind)
	for {
		var used line
		used, err = a.attempt(ctx, kind, timeouts[0], func(ctx context.Context) (err error) {
			result, err = request(ctx)
			return err
		})
		if err == nil || !transient(err) || ctx.Err() != nil {
			return result, err
		}
		a.redial(used)
		if timeouts = timeouts[1:]; len(timeouts) == 0 {
			return result, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}
