//go:build e2e

package bench

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

const endpointCommands = "etcdctl endpoint status, health"

// An observer gets ready, and returns the part that is timed. That part fails unless
// it finds the given number of the three members frozen.
var observers = []struct {
	name    string
	prepare func(a access, frozen int) func() error
}{
	{endpointCommands, func(a access, frozen int) func() error {
		status := min(frozen, 1)
		return func() error {
			return errors.Join(a.runEtcdctl(status, a.endpoints, "endpoint", "status"), a.runEtcdctl(status, a.endpoints, "endpoint", "health"))
		}
	}},
	{library, func(a access, frozen int) func() error {
		remover, hangUp := a.connected()
		a.Cleanup(hangUp)
		return func() error { return a.observe(remover, frozen) }
	}},
	{"library, connecting first", func(a access, frozen int) func() error {
		return func() error {
			remover, hangUp, err := a.connect()
			if err != nil {
				return err
			}
			defer hangUp()
			return a.observe(remover, frozen)
		}
	}},
	{"offramp status", func(a access, _ int) func() error {
		return func() error { return a.runOfframp(0, "status") }
	}},
}

func (a access) observe(remover *membership.Remover, frozen int) error {
	state, err := remover.Observe(a.Context())
	if err != nil {
		return err
	}
	report, err := plan.Audit(state, plan.Policy{})
	if err == nil && (!state.HostsKnown || report.Quorum.Healthy != 3-frozen) {
		err = fmt.Errorf("with %d frozen, observed %s: %s", frozen, report.Quorum, report.Message)
	}
	return err
}

// BenchmarkObserve finds out how a cluster of three stands. etcdctl reads no Nodes.
func BenchmarkObserve(b *testing.B) {
	for b.Loop() {
		near, distant := newRigs(b)
		n := near.access(near.startEtcd(1, etcdtest.EtcdTiming)()[0])
		d := distant.access(distant.startEtcd(1, etcdtest.EtcdTiming)()[0])

		n.addWorkers(3, 10)
		printObservations("Observe, all healthy, 10 Nodes", n.measureHealthy(15), d.measureHealthy(5), n.countRequests())
		printObservations("Observe, one member frozen, 10 Nodes", n.measureFrozen(3), d.measureFrozen(3), nil)
		n.addWorkers(10, 5000)
		printObservations("Observe, all healthy, 5,000 Nodes", n.measureHealthy(15), d.measureHealthy(5), n.countRequests())
	}
}

func (r *rig) addWorkers(from, to int) {
	var group errgroup.Group
	group.SetLimit(16)
	for i := from; i < to; i++ {
		group.Go(func() error {
			return r.addNode(fmt.Sprint("worker-", i), fmt.Sprintf("127.0.%d.%d", 1+i/250, 1+i%250), nil)
		})
	}
	must(r, group.Wait())
}

func (a access) measureHealthy(samples int) series[time.Duration] {
	a.register(a.cluster)
	elapsed := series[time.Duration]{}
	var runs []func() error
	for _, observer := range observers {
		runs = append(runs, observer.prepare(a, 0))
	}
	for range samples {
		for i, run := range runs {
			start := time.Now()
			must(a, run())
			elapsed.add(observers[i].name, time.Since(start))
		}
	}
	return elapsed
}

// measureFrozen overlaps its samples, since they do little but wait out a timeout.
func (a access) measureFrozen(samples int) series[time.Duration] {
	a.register(a.cluster)
	var runs []func() error
	for i := range samples * len(observers) {
		runs = append(runs, observers[i%len(observers)].prepare(a, 1))
	}
	members := a.cluster.Members()
	follower := members[0].ID
	if follower == a.cluster.Leader() {
		follower = members[1].ID
	}
	a.cluster.Freeze(follower)

	var (
		group errgroup.Group
		mu    sync.Mutex
	)
	elapsed := series[time.Duration]{}
	for i, run := range runs {
		time.Sleep(100 * time.Millisecond) // So that they do not compete for the processor.
		group.Go(func() error {
			start := time.Now()
			err := run()
			mu.Lock()
			defer mu.Unlock()
			elapsed.add(observers[i%len(observers)].name, time.Since(start))
			return err
		})
	}
	must(a, group.Wait())

	a.cluster.Heal(follower)
	must(a, a.cluster.Settle(a.Context()))
	return elapsed
}

// countRequests returns what the servers themselves counted for one observation.
func (a access) countRequests() map[string]string {
	a.register(a.cluster)
	count := func() (toAPI, toEtcd int) {
		toAPI, err := a.kube.Requests()
		must(a, err)
		for _, endpoint := range a.endpoints {
			toEtcd += a.callsServed(endpoint)
		}
		return toAPI, toEtcd
	}
	requests := map[string]string{}
	for _, observer := range observers {
		run := observer.prepare(a, 0)
		apiBefore, etcdBefore := count()
		must(a, run())
		api, etcd := count()
		requests[observer.name] = fmt.Sprintf("%d + %d", api-apiBefore, etcd-etcdBefore)
	}
	return requests
}

func (a access) callsServed(endpoint string) (calls int) {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: a.cluster.TLS(), DisableKeepAlives: true}}
	response, err := client.Get(endpoint + "/metrics")
	must(a, err)
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		if metric, value, _ := strings.Cut(lines.Text(), "} "); strings.HasPrefix(metric, "grpc_server_started_total{") {
			n, err := strconv.Atoi(value)
			must(a, err)
			calls += n
		}
	}
	must(a, lines.Err())
	return calls
}

func printObservations(title string, near, distant series[time.Duration], requests map[string]string) {
	rows := [][]string{{"", "median", "faster than etcdctl", far.String() + " away", "faster than etcdctl"}}
	// Beside a frozen member the timeout hides the round trips.
	if requests != nil {
		rows[0] = append(rows[0], "round trips", "requests: API + etcd")
	}
	for _, observer := range observers {
		n, d := near.median(observer.name), distant.median(observer.name)
		row := []string{observer.name, ms(n), ratio(near.median(endpointCommands), n), ms(d), ratio(distant.median(endpointCommands), d)}
		if requests != nil {
			row = append(row, roundTrips(n, d), requests[observer.name])
		}
		rows = append(rows, row)
	}
	printTable(title, rows)
}
