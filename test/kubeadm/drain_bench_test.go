//go:build kubeadm && linux

package kubeadm

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/test/kubeadm/harness"
)

// The ways to drain, in the order of the table.
const (
	kubectl = iota
	floor
	library
	command
	ways
)

// BenchmarkDrain drains one host of two, whose kubelet stops real containers. Run it
// with -benchtime 1x. Starting and stopping 100 pods takes so long that each way does it once.
func BenchmarkDrain(b *testing.B) {
	s := newScene(b, 2)
	node, client := s.newest().Name, s.kube(s.Hosts()[0])
	// Nobody pays for kubectl's discovery cache or for the library's connection.
	s.check(exec.CommandContext(s.ctx, "kubectl", "get", "nodes", "--kubeconfig", harness.Kubeconfig).Run())
	balanced, err := kube.Client(s.Config)
	s.check(err)
	_, err = balanced.Discovery().ServerVersion()
	s.check(err)

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "workload\tkubectl\tfloor\tlibrary\tcommand\tkubectl/library\tkubectl/command\tlibrary/floor\tcommand/floor")
	for i, row := range []struct {
		name              string
		pods, budget      int
		runs, kubectlRuns int
	}{
		{"10 pods", 10, 0, 5, 3},
		{"100 pods", 100, 0, 1, 1},
		{"6 pods, budget of 1", 6, 1, 3, 1},
	} {
		w := kubetest.Workload{Namespace: fmt.Sprint("bench-", i), Pods: row.pods, MaxUnavailable: row.budget, Image: harness.Image}
		var seconds [ways][]float64
		for turn := range row.runs * ways {
			// Each run starts with another way, so that drift favours none.
			if way := (turn + turn/ways) % ways; way != kubectl || len(seconds[way]) < row.kubectlRuns {
				seconds[way] = append(seconds[way], s.timeDrain(client, w, node, s.drainBy(way, balanced, w, node)).Seconds())
			}
		}
		b.Logf("%s, each run in seconds: %.2f", row.name, seconds)
		fmt.Fprint(table, row.name)
		var median [ways]float64
		for way, all := range seconds {
			slices.Sort(all)
			median[way] = all[len(all)/2]
			fmt.Fprintf(table, "\t%.2f s (%d)", median[way], len(all))
		}
		fmt.Fprintf(table, "\t%.1fx\t%.1fx\t%.2fx\t%.2fx\n", median[kubectl]/median[library], median[kubectl]/median[command],
			median[library]/median[floor], median[command]/median[floor])
	}
	fmt.Println("\nMedian time to drain, with a real kubelet (number of runs).")
	s.check(table.Flush())
}

func (s *scene) drainBy(way int, client kubernetes.Interface, w kubetest.Workload, node string) func() error {
	switch way {
	case floor:
		return func() error { return kubetest.Floor(s.ctx, client, w, node) }
	case library:
		return func() error {
			drainer, err := drain.New(s.Config, drain.Options{EvictUnmanaged: true})
			if err == nil {
				_, err = drainer.Run(s.ctx, drain.Target{Node: node})
			}
			return err
		}
	}
	program := map[int]string{kubectl: "kubectl", command: "offramp"}[way]
	return func() error {
		out, err := exec.CommandContext(s.ctx, program, "drain", node, "--force", "--ignore-daemonsets", "--kubeconfig", harness.Kubeconfig).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%s: %w\n%s", program, err, out)
		}
		return nil
	}
}

func (s *scene) timeDrain(client kubernetes.Interface, w kubetest.Workload, node string, drainNode func() error) time.Duration {
	s.check(w.Deploy(s.ctx, client, node))
	began := time.Now()
	s.check(drainNode())
	took := time.Since(began)
	left, err := client.CoreV1().Pods(w.Namespace).List(s.ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if s.check(err); len(left.Items) > 0 {
		s.Fatalf("the drain left %d pods", len(left.Items))
	}
	s.check(w.Remove(s.ctx, client, node))
	return took
}
