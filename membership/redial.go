package membership

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/kube"
)

// callKind says how long an answer may take.
type callKind int

const (
	smallRead callKind = iota
	// A largeRead lists every Node.
	largeRead
	// A write is small, but may have to wait for admission webhooks.
	write
)

const (
	// waryFor outlasts the health checks of most balancers.
	waryFor = 30 * time.Second
	// waryPause keeps attempts that fail at once from being used up in a moment.
	waryPause = 100 * time.Millisecond
	// dialTrips is the round trips that a call on a new connection takes, and one to spare.
	dialTrips = 4
)

// How long each attempt at a call waits, beyond what the distance takes. Each is
// made on a new connection. Small calls take milliseconds, and just after a removal
// many short attempts find a working API server sooner than a few long ones.
var (
	smallAttempts = []time.Duration{1500 * time.Millisecond, 5 * time.Second}
	waryAttempts  = []time.Duration{400 * time.Millisecond, 600 * time.Millisecond, 800 * time.Millisecond, time.Second, time.Second, 3 * time.Second}
	largeAttempts = []time.Duration{kube.RequestTimeout / 2, kube.RequestTimeout}
)

// generation is the connections opened since the last redial.
type generation struct {
	// dropped ends when they are closed, and with it the calls on them. Left to
	// itself, client-go would sleep for a second and then try again.
	dropped context.Context
	drop    context.CancelCauseFunc
}

func newGeneration() generation {
	dropped, drop := context.WithCancelCause(context.Background())
	return generation{dropped, drop}
}

// Redial implements [Cluster].
func (a *API) Redial() {
	a.mu.Lock()
	a.waryUntil = time.Now().Add(waryFor)
	current := a.generation
	a.mu.Unlock()
	a.redial(current, errors.New("the connection was dropped, to be dialled again"))
}

// redial does nothing if that generation has been dropped already, so calls that fail together redial once.
func (a *API) redial(failed generation, why error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.dialer != nil && failed.dropped.Err() == nil {
		failed.drop(why)
		a.dialer.CloseAll()
		a.generation = newGeneration()
	}
}

// attempts returns the timeout of each attempt at a call, and the pause between them.
func (a *API) attempts(kind callKind) (timeouts []time.Duration, pause time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// A timeout in the configuration says how slow its owner expects the server to be.
	var last time.Duration
	if a.config != nil {
		last = a.config.Timeout
	}
	switch {
	case kind == largeRead:
		timeouts = largeAttempts
	case a.dialer != nil && time.Now().Before(a.waryUntil):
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

// attempt makes one call on the present generation.
func (a *API) attempt(ctx context.Context, kind callKind, timeout time.Duration, call func(context.Context) error) (used generation, err error) {
	a.mu.Lock()
	used, timeout = a.generation, timeout+dialTrips*a.roundTrip
	if kind == write {
		timeout += a.lastWrite
	}
	a.mu.Unlock()
	ctx, cancel := context.WithTimeout(kube.Quiet(ctx), timeout)
	defer cancel()
	defer context.AfterFunc(used.dropped, cancel)()

	began := time.Now()
	if err = call(ctx); err == nil {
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

// send makes a call, and repeats it on a new connection while it fails in a way that may pass.
// A write that did arrive does no harm twice, because every write here has a precondition.
func send[T any](ctx context.Context, a *API, kind callKind, call func(context.Context) (T, error)) (result T, err error) {
	// A person may be logging in, which no attempt's timeout allows for.
	if a.logIn != nil {
		if err := a.logIn(ctx); err != nil {
			return result, err
		}
	}
	timeouts, pause := a.attempts(kind)
	for {
		var used generation
		used, err = a.attempt(ctx, kind, timeouts[0], func(ctx context.Context) (err error) {
			result, err = call(ctx)
			return err
		})
		if err == nil || !transient(err) || ctx.Err() != nil {
			return result, err
		}
		if errors.Is(err, context.Canceled) && used.dropped.Err() != nil {
			err = context.Cause(used.dropped) // Another call's failure cut this one short.
		}
		a.redial(used, err)
		if timeouts = timeouts[1:]; len(timeouts) == 0 {
			return result, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}
