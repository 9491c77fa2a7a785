//go:build e2e

package drain_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/testing/kubetest"
)

type contender struct {
	name  string
	runs  int
	drain func() error

	times    []time.Duration
	requests []int
}

// BenchmarkDrain drains the same workloads with kubectl, this package, the
// floor and, if $OFFRAMP_BIN names it, the command. Run it with -benchtime 1x.
func BenchmarkDrain(b *testing.B) {
	const far, start = 50 * time.Millisecond, 500 * time.Millisecond
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for i, c := range []struct {
		name      string
		workload  kubetest.Workload
		roundTrip time.Duration
		runs      int
	}{
		{"10 pods", kubetest.Workload{Pods: 10}, 0, 9},
		{"47 pods", kubetest.Workload{Pods: 47}, 0, 7},
		{"110 pods", kubetest.Workload{Pods: 110}, 0, 7},
		{"250 pods", kubetest.Workload{Pods: 250}, 0, 5},
		{"6 pods, budget of 1", kubetest.Workload{Pods: 6, MaxUnavailable: 1, ReadyAfter: start}, 0, 3},
		{"23 pods, budget of 6", kubetest.Workload{Pods: 23, MaxUnavailable: 6, ReadyAfter: start}, 0, 3},
		{"10 pods, 50 ms away", kubetest.Workload{Pods: 10}, far, 5},
		{"73 pods, 50 ms away", kubetest.Workload{Pods: 73}, far, 5},
	} {
		s, w := newScene(b), c.workload
		w.Namespace, w.Spare = s.name, s.pool
		all := s.contenders(w, c.roundTrip, c.runs)
		for run := range c.runs {
			// They take turns to go first, so that drift favours none.
			for turn := range all {
				if who := all[(turn+run)%len(all)]; run < who.runs {
					s.measure(w, who)
				}
			}
		}
		printRow(table, c.name, all, i == 0)
	}
	fmt.Println("\nMedian time (median requests). kubectl runs once, the others 3 to 9 times.")
	must(0, table.Flush())
}

// contenders returns kubectl, the floor, then ours.
func (s *scene) contenders(w kubetest.Workload, roundTrip time.Duration, runs int) []*contender {
	config := cluster.Counted
	if roundTrip > 0 {
		config = kubetest.Distant(s, config, roundTrip)
	}
	dir := s.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	s.check(kubetest.WriteKubeconfig(config, kubeconfig))
	command := func(path string) func() error {
		return func() error {
			cmd := exec.CommandContext(s.ctx, path, "drain", s.name, "--force", "--ignore-daemonsets", "--kubeconfig", kubeconfig)
			cmd.Env = append(os.Environ(), "KUBECACHEDIR="+dir)
			if out, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, out)
			}
			return nil
		}
	}
	kubectl, err := kubetest.Binary("kubectl")
	s.check(err)
	// Nobody pays for kubectl's discovery cache or for the library's connection.
	s.check(exec.CommandContext(s.ctx, kubectl, "get", "nodes", "--kubeconfig", kubeconfig, "--cache-dir", dir).Run())
	s.ok(must(kube.Client(config)).Discovery().ServerVersion())

	all := []*contender{
		{name: "kubectl", runs: 1, drain: command(kubectl)},
		{name: "floor", runs: runs, drain: func() error { return kubetest.Floor(s.ctx, must(kube.Client(config)), w, s.name) }},
		{name: "offramp", runs: runs, drain: func() error {
			_, err := must(drain.New(config, force)).Run(s.ctx, s.target)
			return err
		}},
	}
	if path := os.Getenv("OFFRAMP_BIN"); path != "" {
		all = append(all, &contender{name: "command", runs: runs, drain: command(path)})
	}
	return all
}

func (s *scene) measure(w kubetest.Workload, c *contender) {
	s.check(w.Deploy(s.ctx, s, s.name))
	before, began := must(cluster.Requests()), time.Now()
	if err := c.drain(); err != nil {
		s.Fatalf("%s: %v", c.name, err)
	}
	c.times = append(c.times, time.Since(began))
	s.wantOnNode()
	s.check(w.Remove(s.ctx, s, s.name))
	c.requests = append(c.requests, must(cluster.Requests())-before)
}

func printRow(table io.Writer, name string, all []*contender, first bool) {
	header, row := "workload", name
	for _, c := range all {
		header += "\t" + c.name
		row += fmt.Sprintf("\t%.3f s (%d)", median(c.times).Seconds(), median(c.requests))
	}
	kubectl, floor := median(all[0].times).Seconds(), median(all[1].times).Seconds()
	for _, c := range all[2:] {
		took := median(c.times).Seconds()
		header += fmt.Sprintf("\tkubectl/%s\t%[1]s/floor", c.name)
		row += fmt.Sprintf("\t%.1fx\t%.2fx", kubectl/took, took/floor)
	}
	if first {
		fmt.Fprintln(table, header)
	}
	fmt.Fprintln(table, row)
}

func median[T int | time.Duration](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
