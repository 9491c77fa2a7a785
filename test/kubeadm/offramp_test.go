//go:build kubeadm && linux

package kubeadm

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/etcd/portforward"
	"github.com/offramp/offramp/plan"
	"github.com/offramp/offramp/test/kubeadm/harness"
)

// remover is a Remover that notes the steps that it sets out to take.
type remover struct {
	membership.Remover
	steps []plan.Step
}

// remover is wired as in a management cluster: it reaches etcd only by port-forward.
func (s *scene) remover(config *rest.Config) *remover {
	api, err := membership.Connect(config)
	s.check(err)
	s.Cleanup(func() { s.check(api.Close()) })
	adapter := kubeadm.New()
	// A redial leaves these tunnels alone, so they go dead with the host that they pass through.
	tunnel, err := portforward.New(config, portforward.Target{})
	s.check(err)
	members, err := etcd.New(etcd.Config{Tunnel: tunnel, TLS: s.EtcdTLS})
	s.check(err)
	s.Cleanup(func() { s.check(members.Close()) })
	drainer, err := drain.New(api.Config(), drain.Options{})
	s.check(err)

	r := &remover{Remover: membership.Remover{Adapter: adapter, Cluster: api, Etcd: members, Store: api.Store(), Drainer: drainer}}
	began, last := time.Now(), ""
	r.Progress = func(p plan.Plan) {
		line := string(p.Verdict) + " " + string(p.Reason) + ": " + p.Message
		if step, ready := p.Next(); ready {
			r.steps, line = append(r.steps, step), line+"; next: "+step.String()
		}
		if line != last {
			s.Logf("%6.2f s %.200s", time.Since(began).Seconds(), line)
		}
		last = line
	}
	return r
}

// wantSteps requires these steps, in this order, and no others. Any may be repeated.
func (s *scene) wantSteps(r *remover, want ...plan.StepKind) {
	s.Helper()
	var got []plan.StepKind
	for _, step := range r.steps {
		if !slices.Contains(got, step.Kind) {
			got = append(got, step.Kind)
		}
	}
	if !slices.Equal(got, want) {
		s.Errorf("the steps were %v, want %v", got, want)
	}
}

func (s *scene) wantPlan(p plan.Plan, verdict plan.Verdict, reason plan.Reason) {
	s.Helper()
	if p.Verdict != verdict || p.Reason != reason {
		s.Fatalf("got %s %s (%s), want %s %s", p.Verdict, p.Reason, p.Message, verdict, reason)
	}
}

// The command's exit statuses.
const (
	exitDone    = 0
	exitWait    = 3
	exitBlocked = 4
)

// fromHub returns the command as run on a machine outside the cluster.
func (s *scene) fromHub(args ...string) *exec.Cmd {
	return exec.CommandContext(s.ctx, "offramp", append(args, "--kubeconfig", harness.Kubeconfig,
		"--etcd-cacert", harness.EtcdCACert, "--etcd-cert", harness.EtcdCert, "--etcd-key", harness.EtcdKey)...)
}

// run requires an exit status of cmd, and returns its standard output.
func (s *scene) run(cmd *exec.Cmd, want int) string {
	s.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	began := time.Now()
	err := cmd.Run()
	s.Logf("%s (%.2f s)\n%s%s", strings.Join(cmd.Args[slices.Index(cmd.Args, "offramp"):], " "), time.Since(began).Seconds(), &stderr, &stdout)
	if got := cmd.ProcessState.ExitCode(); got != want {
		s.Fatalf("exit status %d (%v), want %d", got, err, want)
	}
	return stdout.String()
}

// runForPlan is run, for a command that prints a plan.
func (s *scene) runForPlan(cmd *exec.Cmd, want int) plan.Plan {
	s.Helper()
	cmd.Args = append(cmd.Args, "-o", "json")
	// These are the fields that scripts may rely on.
	var printed struct {
		Verdict     plan.Verdict `json:"verdict"`
		Reason      plan.Reason  `json:"reason"`
		Message     string       `json:"message"`
		HostMayStop bool         `json:"hostMayStop"`
	}
	s.check(json.Unmarshal([]byte(s.run(cmd, want)), &printed))
	return plan.Plan{Verdict: printed.Verdict, Reason: printed.Reason, Message: printed.Message, HostMayStop: printed.HostMayStop}
}

func (s *scene) wantText(text string, wanted ...string) {
	s.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			s.Errorf("the output lacks %q", want)
		}
	}
}
