package proof

import (
	"fmt"
	"iter"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // The heap is tiny, and every case is garbage at once.
	m.Run()
}

// A tally counts outcomes, and keeps the smallest example of each kind of failure.
type tally struct {
	counts   map[string]int
	failures map[string]failure
}

type failure struct {
	times, size int
	example     string
}

func newTally() *tally { return &tally{counts: map[string]int{}, failures: map[string]failure{}} }

func (t *tally) fail(kind string, size int, example func() string) {
	f := failure{times: 1, size: size}
	if old, seen := t.failures[kind]; !seen || size < old.size {
		f.example = example()
	}
	t.note(kind, f)
}

func (t *tally) note(kind string, f failure) {
	if old, seen := t.failures[kind]; seen {
		if f.times += old.times; old.size <= f.size {
			f.size, f.example = old.size, old.example
		}
	}
	t.failures[kind] = f
}

// report logs the counts, and fails the test for each kind of failure and for each
// of the named outcomes that never came up.
func (t *tally) report(tb testing.TB, expected ...string) {
	tb.Helper()
	var text strings.Builder
	for _, outcome := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Fprintf(&text, "\n%9d  %s", t.counts[outcome], outcome)
	}
	tb.Log(text.String())
	for _, kind := range slices.Sorted(maps.Keys(t.failures)) {
		tb.Errorf("%s (%d times), as in:\n%s", kind, t.failures[kind].times, t.failures[kind].example)
	}
	for _, outcome := range expected {
		if t.counts[outcome] == 0 {
			tb.Errorf("no case ended as %q", outcome)
		}
	}
}

// checkAll shares the cases out between the processors.
func checkAll[T any](cases iter.Seq[T], check func(T, *tally)) *tally {
	queue := make(chan T, 64)
	parts := make([]*tally, runtime.GOMAXPROCS(0))
	var workers sync.WaitGroup
	for i := range parts {
		parts[i] = newTally()
		workers.Add(1)
		go func() {
			defer workers.Done()
			for c := range queue {
				check(c, parts[i])
			}
		}()
	}
	for c := range cases {
		queue <- c
	}
	close(queue)
	workers.Wait()

	total := newTally()
	for _, part := range parts {
		for outcome, n := range part.counts {
			total.counts[outcome] += n
		}
		for kind, f := range part.failures {
			total.note(kind, f)
		}
	}
	return total
}
