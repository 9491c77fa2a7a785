package realtest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/offramp/offramp/membership/membershiptest"
)

// ForTest is [Start] for a test. The context ends before a hung test would.
func ForTest(t *testing.T, options membershiptest.Options) (context.Context, *Cluster) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	c, err := Start(ctx, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return ctx, c
}

// slots bound the clusters of one test binary. A starved etcd holds one election after
// another, and the race detector, which the short run is for, makes each several times dearer.
var slots = sync.OnceValue(func() chan struct{} {
	if testing.Short() {
		return make(chan struct{}, 2)
	}
	return make(chan struct{}, 6)
})

// Together runs subtests side by side. They mostly wait on etcd's timers, so the
// limit that t.Parallel sets, one for each core, would waste minutes.
func Together(t *testing.T, tests map[string]func(*testing.T)) {
	t.Helper()
	var wg sync.WaitGroup
	for name, test := range tests {
		wg.Add(1)
		go func() {
			defer wg.Done()
			slots() <- struct{}{}
			defer func() { <-slots() }()
			t.Run(name, test)
		}()
	}
	wg.Wait()
}
