//go:build soak

package soak

import (
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/offramp/offramp/internal/testing/tool"
)

// mostFailures is how many clusters may fail before no more are started.
const mostFailures = 5

// campaign is what the clusters of one run share.
type campaign struct {
	seed     int
	binaries map[string]string
	// wanted is the number of removals that have yet to begin.
	wanted   atomic.Int64
	failures atomic.Int64

	mu     sync.Mutex
	counts map[topic]map[string]int
}

// topic is one line of the final report.
type topic string

const (
	byVersion topic = "removals by etcd"
	byTiming  topic = "removals by timing"
	byDistro  topic = "removals by distro"
	bySize    topic = "removals by voters"
	byTarget  topic = "removals by target"
	faults    topic = "faults"
	races     topic = "racing removers"
	crashes   topic = "removers killed after"
	refusals  topic = "refusals"
	waits     topic = "still waiting when healed"
	hazards   topic = "hazards met"
	writes    topic = "writes"
	clusters  topic = "clusters"
)

var topics = []topic{byVersion, byTiming, byDistro, bySize, byTarget, faults, races, crashes, refusals, waits, hazards, writes, clusters}

func TestSoak(t *testing.T) {
	c := &campaign{seed: setting(t, "SEED", 1), binaries: map[string]string{}, counts: map[topic]map[string]int{}}
	for _, version := range versions {
		path, err := tool.Find("etcd-" + version)
		if err != nil {
			t.Fatal(err)
		}
		c.binaries[version] = path
	}
	removals := setting(t, "REMOVALS", 20)
	c.wanted.Store(int64(removals))
	began := time.Now()
	defer func() { fmt.Printf("seed %d, %s\n%s", c.seed, time.Since(began).Round(time.Second), c) }()

	run := func(ctx context.Context, number int) *site {
		s := c.newSite(number)
		if err := s.run(ctx); err != nil {
			c.failures.Add(1)
			t.Errorf("%s: %v\nrepeat with OFFRAMP_SOAK_SEED=%d OFFRAMP_SOAK_CLUSTER=%d\n%s", s, err, c.seed, number, &s.journal)
		}
		return s
	}
	if only := setting(t, "CLUSTER", -1); only >= 0 {
		if s := run(t.Context(), only); !t.Failed() {
			t.Logf("%s\n%s", s, &s.journal)
		}
		return
	}

	// Running out of time should still give the counts, and clean up.
	if deadline, ok := t.Deadline(); ok {
		defer time.AfterFunc(time.Until(deadline)-2*time.Minute, func() { c.wanted.Store(math.MinInt32) }).Stop()
	}
	more := func() bool { return c.wanted.Load() > 0 && c.failures.Load() < mostFailures }
	runLanes(t.Context(), max(setting(t, "LANES", 2*kinds), 1), more, func(ctx context.Context, number int) { run(ctx, number) })
	if done := c.total(byVersion); done < removals && !t.Failed() {
		t.Errorf("%d removals finished, want %d", done, removals)
	}
}

func setting(t *testing.T, name string, fallback int) int {
	text := os.Getenv("OFFRAMP_SOAK_" + name)
	if text == "" {
		return fallback
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		t.Fatalf("OFFRAMP_SOAK_%s is %q, want a whole number", name, text)
	}
	return n
}

func (c *campaign) count(about topic, kind string, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts[about] == nil {
		c.counts[about] = map[string]int{}
	}
	c.counts[about][kind] += n
}

// total and String are for when the lanes have ended.
func (c *campaign) total(about topic) (sum int) {
	for _, n := range c.counts[about] {
		sum += n
	}
	return sum
}

func (c *campaign) String() string {
	var text strings.Builder
	for _, about := range topics {
		var parts []string
		for _, kind := range slices.Sorted(maps.Keys(c.counts[about])) {
			parts = append(parts, fmt.Sprintf("%s %d", kind, c.counts[about][kind]))
		}
		fmt.Fprintf(&text, "%-26s %7d  %s\n", about, c.total(about), strings.Join(parts, ", "))
	}
	return text.String()
}

// journal is the story of one cluster, for when it fails.
type journal struct {
	mu    sync.Mutex
	began time.Time
	text  strings.Builder
}

func (j *journal) note(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	fmt.Fprintf(&j.text, "%7.2fs %s\n", time.Since(j.began).Seconds(), fmt.Sprintf(format, args...))
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}
