//go:build kubeadm && linux

package kubeadm

import (
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/offramp/offramp/test/kubeadm/harness"
)

// removalWay is a procedure that takes a host out of the cluster.
type removalWay string

const (
	byOfframp removalWay = "offramp"
	byReset   removalWay = "reset"
	byEtcdctl removalWay = "etcdctl"
)

// procedures return once the Node is deleted.
var procedures = map[removalWay]func(s *scene, target, survivor *harness.Host){
	byOfframp: (*scene).removeByOfframp,
	byReset:   (*scene).removeByReset,
	byEtcdctl: (*scene).removeByEtcdctl,
}

var (
	removalRuns = flag.Int("runs", 5, "how often BenchmarkRemoval tries each way")
	removalWays = flag.String("ways", string(byOfframp+","+byReset+","+byEtcdctl), "the ways that BenchmarkRemoval compares")
)

// stopDelay is how long a host runs on after etcdctl has removed its member. Its API
// server hangs until then, so this choice is what bounds that way's gaps.
const stopDelay = 25 * time.Second

// removalRun is what one removal cost.
type removalRun struct {
	clientsReport
	took time.Duration
}

// BenchmarkRemoval measures what the API's clients see while one host of three is removed.
// The host has no workload, but leads everything and takes all traffic. Run it with
// -benchtime 1x, and put -runs or -ways after the package.
func BenchmarkRemoval(b *testing.B) {
	var chosen []removalWay
	for name := range strings.SplitSeq(*removalWays, ",") {
		if chosen = append(chosen, removalWay(name)); procedures[removalWay(name)] == nil {
			b.Fatalf("%q is not among the ways %s", name, flag.Lookup("ways").DefValue)
		}
	}
	if *removalRuns < 1 {
		b.Fatal("-runs must be at least 1")
	}

	runs := map[removalWay][]removalRun{}
	for round := range *removalRuns {
		for turn := range chosen {
			// Each round starts with another way, so that drift favours none.
			way, began := chosen[(round+turn)%len(chosen)], time.Now()
			run := newScene(b, 3).measureRemoval(way) // Each scene has its own deadline.
			runs[way] = append(runs[way], run)
			fmt.Printf("%s, run %d (%.0f s with its set-up): out in %.2f s; %s\n", way, round+1, time.Since(began).Seconds(), run.took.Seconds(), run.clientsReport)
		}
	}
	if err := printRemovals(os.Stdout, chosen, runs); err != nil {
		b.Fatal(err)
	}
}

func (s *scene) measureRemoval(way removalWay) removalRun {
	target, survivor := s.newest(), s.Hosts()[0]
	s.giveEverything(target)
	s.kubectlFromHub("get", "nodes") // Nobody pays for kubectl's discovery cache.
	clients := s.startClients(survivor)

	began := time.Now()
	procedures[way](s, target, survivor)
	took := time.Since(began)
	clients.awaitWorking()
	report := clients.stop()

	s.check(target.Stop())
	if s.wantSettled(); s.Failed() {
		s.FailNow()
	}
	return removalRun{report, took}
}

func (s *scene) removeByOfframp(target, _ *harness.Host) {
	s.mustSucceed(exec.CommandContext(s.ctx, "offramp", "remove", target.Name, "--yes", "--stop-services", "--kubeconfig", harness.Kubeconfig))
}

func (s *scene) removeByReset(target, _ *harness.Host) {
	s.kubectlFromHub("drain", target.Name, "--ignore-daemonsets")
	s.mustSucceed(target.Command(s.ctx, "kubeadm", "reset", "--force"))
	s.kubectlFromHub("delete", "node", target.Name)
}

func (s *scene) removeByEtcdctl(target, survivor *harness.Host) {
	id, _ := s.status(target)
	s.mustSucceed(exec.CommandContext(s.ctx, "etcdctl", "member", "remove", id.String(), "--endpoints", "https://"+survivor.Address+":2379",
		"--cacert", harness.EtcdCACert, "--cert", harness.EtcdCert, "--key", harness.EtcdKey))
	time.Sleep(stopDelay)
	// Unlike a power cut, this closes the clients' connections. A container may end by itself first.
	s.mustSucceed(target.Command(s.ctx, "sh", "-ec", `systemctl stop kubelet
		for task in $(ctr -n k8s.io tasks list --quiet); do ctr -n k8s.io tasks kill --signal KILL "$task" || true; done
		systemctl stop containerd`))
	s.kubectlFromHub("delete", "node", target.Name)
}

func (s *scene) kubectlFromHub(args ...string) {
	s.Helper()
	s.mustSucceed(exec.CommandContext(s.ctx, "kubectl", append(args, "--kubeconfig", harness.Kubeconfig)...))
}

func (s *scene) mustSucceed(cmd *exec.Cmd) {
	s.Helper()
	if out, err := cmd.CombinedOutput(); err != nil {
		fmt.Printf("%s", out) // A benchmark's log may be cut short.
		s.Fatalf("%s: %v", cmd, err)
	}
}

// removalFigure is a row of the table.
type removalFigure struct {
	name string
	// isTime is false for a count, of which a ratio says little.
	isTime bool
	of     func(removalRun) float64
}

func removalFigures() []removalFigure {
	gap := func(name string, p probe) removalFigure {
		return removalFigure{name, true, func(r removalRun) float64 { return r.gaps[p].Seconds() }}
	}
	return []removalFigure{
		gap("longest gap, kept connection", probeKept),
		gap("longest gap, fresh connections", probeFresh),
		gap("longest gap, watch", probeWatch),
		gap("controller manager idle", probeControllers),
		gap("scheduler idle", probeScheduler),
		{"errors returned", false, func(r removalRun) float64 { return float64(len(r.errors)) }},
		{"two leaders", false, func(r removalRun) float64 { return float64(len(r.twoLeaders)) }},
		{"until the node is out", true, func(r removalRun) float64 { return r.took.Seconds() }},
	}
}

func (f removalFigure) summarise(runs []removalRun) (median, worst float64) {
	var values []float64
	for _, run := range runs {
		values = append(values, f.of(run))
	}
	slices.Sort(values)
	n := len(values)
	return (values[(n-1)/2] + values[n/2]) / 2, values[n-1]
}

func printRemovals(out io.Writer, chosen []removalWay, runs map[removalWay][]removalRun) error {
	fmt.Fprintf(out, `
Removing one host of three, which leads everything and takes all traffic: median (worst) of %d runs.
%s is kubectl drain, kubeadm reset and kubectl delete node. %s is etcdctl member remove, with
the host's programs killed %s later: that stop bounds its gaps, and is part of its time.
A call is given up after %s and counts as an error, so a gap of just over that may be one lost
write. The watch can see nothing while the writer of its object waits.
`, *removalRuns, byReset, byEtcdctl, stopDelay, callTimeout)
	compared := len(runs[byOfframp]) > 0 && len(runs[byReset]) > 0
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, way := range chosen {
		fmt.Fprint(table, "\t", way)
	}
	if compared {
		fmt.Fprint(table, "\t", byReset+"/"+byOfframp)
	}
	for _, figure := range removalFigures() {
		fmt.Fprint(table, "\n", figure.name)
		for _, way := range chosen {
			if median, worst := figure.summarise(runs[way]); figure.isTime {
				fmt.Fprintf(table, "\t%.2f s (%.2f)", median, worst)
			} else {
				fmt.Fprintf(table, "\t%g (%g)", median, worst)
			}
		}
		if compared {
			fmt.Fprint(table, "\t", figure.ratio(runs[byReset], runs[byOfframp]))
		}
	}
	fmt.Fprintln(table)
	return table.Flush()
}

func (f removalFigure) ratio(theirs, ours []removalRun) string {
	if !f.isTime {
		return "-"
	}
	theirMedian, theirWorst := f.summarise(theirs)
	ourMedian, ourWorst := f.summarise(ours)
	return fmt.Sprintf("%.1fx (%.1fx)", theirMedian/ourMedian, theirWorst/ourWorst)
}
