package membershiptest

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/offramp/offramp/plan"
)

// A history is the life of one untidy cluster: a random series of things that happen to
// it and of commands that people give. The commands run through the real adapters, etcd
// client, observation and loop. They are judged only by what becomes of the true world,
// which none of those can see.
type history struct {
	*Cluster
	ctx    context.Context
	random *rand.Rand
	began  time.Time

	// endpoint is how the cluster's API is known, and frontAt is the one host's address that it leads to, if any.
	endpoint, frontAt string
	// reach says where the etcd client starts: "hosts", "every endpoint" or "one endpoint".
	reach  string
	policy plan.Policy
	// neighbour is another cluster, whose hosts have the same names.
	neighbour *Cluster

	// access is the way to hosts that its operators have: "", "pod" or "ssh".
	access string
	guards map[*host]guard
	// stoppedItself are the hosts that a script has stopped, perhaps after its command ended.
	stoppedItself map[*host]bool

	// movedFrom is the address at which a server that has since changed it ran its member.
	movedFrom map[*host]string
	// absent are the hosts that have been told that they may go down, and not resumed, with their members.
	absent map[*host]plan.MemberID

	// given are the commands so far, and prompts those that have been shown and not yet confirmed.
	given, prompts []*command
	referee

	log    []string
	counts map[string]int
}

// TestHistories plays a quick slice. OFFRAMP_HISTORIES sets how many, and
// OFFRAMP_HISTORY replays the one with that seed.
func TestHistories(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // Each history is garbage at once.
	first, n := 0, 1500
	if testing.Short() {
		n = 200
	}
	if wanted, err := strconv.Atoi(os.Getenv("OFFRAMP_HISTORIES")); err == nil {
		n = wanted
	}
	if seed, err := strconv.Atoi(os.Getenv("OFFRAMP_HISTORY")); err == nil {
		first, n = seed, 1
	}

	var mu sync.Mutex
	counts, failed, shortest := map[string]int{}, map[string][]int{}, map[string]*history{}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for seed := first; seed < first+n; seed++ {
		group.Go(func() error {
			h := playHistory(t.Context(), seed)
			mu.Lock()
			defer mu.Unlock()
			for what, times := range h.counts {
				counts[what] += times
			}
			if h.failure != "" {
				if failed[h.failure] = append(failed[h.failure], seed); shortest[h.failure] == nil || len(h.log) < len(shortest[h.failure].log) {
					shortest[h.failure] = h
				}
			}
			return nil
		})
	}
	_ = group.Wait()

	report := fmt.Sprintf("%d histories", n)
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		report += fmt.Sprintf("\n%9d  %s", counts[what], what)
	}
	t.Log(report)
	for _, failure := range slices.Sorted(maps.Keys(failed)) {
		t.Errorf("%s (%d times, first with the seeds %v), as in:\n%s",
			failure, len(failed[failure]), failed[failure][:min(len(failed[failure]), 10)], strings.Join(shortest[failure].log, "\n"))
	}
	for _, what := range []string{countedDead, countedLive, countedDoubt, countedHandOver, countedSuspended, countedResumed} {
		if counts[what] == 0 && n > 1 {
			t.Errorf("%q never came up", what)
		}
	}
}

func playHistory(ctx context.Context, seed int) *history {
	h := &history{ctx: ctx, random: rand.New(rand.NewPCG(uint64(seed), 0)), counts: map[string]int{}}
	h.found(seed)
	for range 3 + h.random.IntN(10) {
		if h.failure != "" || !h.HasQuorum() && h.chance(50) {
			break
		}
		if h.chance(40) {
			h.act()
		} else {
			h.happen()
		}
		h.pass(oneOf(h, 0, time.Second, 6*time.Second, 6*time.Second, 25*time.Second, time.Minute))
	}
	if h.failure == "" {
		h.tidyUp()
	}
	return h
}

// found builds a healthy cluster of a random shape.
func (h *history) found(seed int) {
	name := oneOf(h, "kubeadm", "kubeadm", "kubeadm", "k3s", "k3s", "rke2")
	options := Options{Servers: oneOf(h, 2, 3, 3, 3, 3, 4, 5), Workers: 1, Machines: h.chance(25), Unpublished: h.chance(15), Idles: h.chance(50)}
	if name == "kubeadm" {
		options.StaticPods, options.Colocated = h.chance(85), h.chance(20)
	} else {
		name += oneOf(h, "-clears", "-keeps", "-retries")
		if options.EtcdOnly = h.chance(10); options.EtcdOnly {
			options.APIOnly = 2
		}
	}
	options.Distro, options.Tunnel = Distros()[name], !options.Colocated && h.chance(15)
	options.StopTakes = oneOf(h, 0, 0, 0, 8*time.Second)
	h.Cluster, h.neighbour = build(options), nil
	h.began = h.Now()
	h.reach = oneOf(h, "hosts", "hosts", "every endpoint", "one endpoint")
	h.policy = plan.Policy{MinVoters: oneOf(h, 0, 0, 2, 3), WaitDeadline: 30 * time.Second, Grace: time.Minute}
	if h.endpoint = oneOf(h, "", "", "198.51.100.1", "an address", "a name"); h.endpoint == "an address" || h.endpoint == "a name" {
		h.frontAt = h.hostWhere(func(s *host) bool { return s.machine.APIServer }).address
		if h.endpoint == "an address" {
			h.endpoint = h.frontAt
		} else {
			h.endpoint = apiName
		}
	}
	if options.Distro.program != "" && h.chance(40) {
		h.splitWhenRemoved("cp-1")
	}
	for _, s := range h.hosts {
		s.pods = 2
	}
	h.access, h.guards, h.stoppedItself, h.beforeTick = oneOf(h, "", "", "pod", "ssh"), map[*host]guard{}, map[*host]bool{}, h.runGuards
	h.absent, h.movedFrom = map[*host]plan.MemberID{}, map[*host]string{}
	h.begin()
	h.note("seed %d: %s, etcd from %s, hosts by %q, endpoint %q, at least %d voters; %+v", seed, name, h.reach, h.access, h.endpoint, h.policy.MinVoters, struct {
		Servers, APIOnly                                            int
		Machines, Tunnel, StaticPods, Colocated, Unpublished, Idles bool
	}{options.Servers, options.APIOnly, options.Machines, options.Tunnel, options.StaticPods, options.Colocated, options.Unpublished, options.Idles})
}

func build(options Options) *Cluster {
	c, err := New(options)
	if err != nil {
		panic(err)
	}
	return c
}

func (h *history) chance(percent int) bool { return h.random.IntN(100) < percent }

func oneOf[T any](h *history, from ...T) T { return from[h.random.IntN(len(from))] }

// hostWhere picks a host that passes the test and still bears its name, or nil.
func (h *history) hostWhere(test func(*host) bool) *host {
	fit := slices.DeleteFunc(slices.Clone(h.hosts), func(s *host) bool { return h.host(s.name()) != s || !test(s) })
	if len(fit) == 0 {
		return nil
	}
	// Trouble gathers on few hosts, or a short history would seldom hit the same one twice.
	return fit[min(h.random.IntN(len(fit)), h.random.IntN(len(fit)))]
}

func isServer(s *host) bool { return s.machine.Etcd || s.machine.APIServer }

func (h *history) note(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	repeats := func(earlier string) bool { return line[0] == ' ' && strings.HasSuffix(earlier, line) }
	if h.failure == "" && !slices.ContainsFunc(h.log[max(len(h.log)-2, 0):], repeats) {
		h.log = append(h.log, fmt.Sprintf("%8s %s", h.Now().Sub(h.began).Round(100*time.Millisecond), line))
	}
}

func (h *history) fail(failure string) {
	if h.failure == "" {
		h.note("FAIL: %s", failure)
		h.failure = failure
	}
}

// pass lets time go by.
func (h *history) pass(d time.Duration) {
	for ; d > 0 && h.failure == ""; d -= 2 * time.Second {
		h.Advance(min(d, 2*time.Second))
		h.review()
	}
}
