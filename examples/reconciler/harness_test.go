//go:build e2e

package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/internal/testing/capitest"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

// asReconciler makes the test binary run main, so that a test can kill it.
const asReconciler = "OFFRAMP_TEST_RUN_RECONCILER"

var stopShared = func() {}

// shared is the management cluster of every test, each of which has a namespace and a
// reconciler of its own.
var shared = sync.OnceValues(func() (*capitest.Management, error) {
	m, err := startManagement()
	if err != nil {
		return nil, err
	}
	stopShared = m.Stop
	return m, m.StartManager()
})

// sharedWithKCP adds KCP, which leaves alone the Clusters that do not name it.
var sharedWithKCP = sync.OnceValues(func() (*capitest.Management, error) {
	m, err := shared()
	if err != nil {
		return nil, err
	}
	return m, m.StartKCPManager()
})

func TestMain(m *testing.M) {
	if os.Getenv(asReconciler) != "" {
		main()
		return
	}
	_ = flag.Set("test.parallel", "4") // The tests mostly wait. The command line overrides this.
	code := m.Run()
	stopShared()
	os.Exit(code)
}

// startManagement also applies the published manifests, as a user would.
func startManagement() (*capitest.Management, error) {
	kubectl, err := kubetest.Binary("kubectl")
	if err != nil {
		return nil, err
	}
	m, err := capitest.StartManagement()
	if err != nil {
		return nil, err
	}
	apply := exec.Command(kubectl, "--kubeconfig", m.Kubeconfig, "--cache-dir", m.Dir, "--warnings-as-errors", "apply", "-k", "deploy")
	if output, err := apply.CombinedOutput(); err != nil {
		m.Stop()
		return nil, fmt.Errorf("%s: %w\n%s", apply, err, output)
	}
	return m, nil
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// process is a running reconciler.
type process struct {
	*kubetest.Process
	metrics, health, log string
}

// launch runs a reconciler as the published ServiceAccount. The test fails if it is ever refused.
func launch(t testing.TB, m *capitest.Management, namespace string, flags ...string) *process {
	t.Helper()
	token, err := m.Client.CoreV1().ServiceAccounts("offramp-system").CreateToken(t.Context(), "offramp-reconciler", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	check(t, err)
	config, dir := rest.AnonymousClientConfig(m.Config), t.TempDir()
	config.BearerToken = token.Status.Token
	kubeconfig, log := filepath.Join(dir, "kubeconfig"), filepath.Join(dir, "log")
	check(t, kubetest.WriteKubeconfig(config, kubeconfig))

	address := func() string {
		port, err := kubetest.FreePort()
		check(t, err)
		return "127.0.0.1:" + strconv.Itoa(port)
	}
	p := &process{metrics: address(), health: address(), log: log}
	self, err := os.Executable()
	check(t, err)
	cmd := exec.Command(self, append([]string{
		"--kubeconfig=" + kubeconfig, "--namespace=" + namespace, "--leader-election-namespace=offramp-system",
		"--metrics-address=" + p.metrics, "--health-address=" + p.health,
	}, flags...)...)
	cmd.Env = append(os.Environ(), asReconciler+"=1")
	p.Process, err = kubetest.StartProcess(cmd, log)
	check(t, err)
	t.Cleanup(func() {
		p.Stop()
		text, _ := os.ReadFile(log)
		for _, bad := range []string{"forbidden", "panic", "DATA RACE", token.Status.Token, "PRIVATE KEY"} {
			if strings.Contains(string(text), bad) {
				t.Errorf("the reconciler's log contains %.20q", bad)
			}
		}
		if t.Failed() || os.Getenv("OFFRAMP_TEST_LOGS") != "" {
			t.Logf("reconciler:\n%s", text[max(len(text)-20000, 0):])
		}
	})
	return p
}

func fetch(url string) (string, error) {
	response, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", url, response.Status)
	}
	return string(body), err
}

// metric sums the series whose lines begin with prefix.
func (p *process) metric(prefix string) (sum float64, err error) {
	text, err := fetch("http://" + p.metrics + "/metrics")
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
			value, _ := strconv.ParseFloat(fields[len(fields)-1], 64)
			sum += value
		}
	}
	return sum, err
}

func (p *process) awaitMetric(t testing.TB, prefix string, want float64) {
	t.Helper()
	kubetest.Eventually(t, func() error {
		if got, err := p.metric(prefix); err != nil || got != want {
			return fmt.Errorf("%s is %v, want %v (error: %w)", prefix, got, want, err)
		}
		return nil
	})
}

// scene is one workload cluster under the real Machine controller and a reconciler.
type scene struct {
	*capitest.Cluster
	t          testing.TB
	management *capitest.Management
	reconciler *process
	writer     *etcdtest.Writer
}

type setting struct {
	distro capitest.Distro
	capitest.ClusterOptions
	flags, apiServerFlags []string
}

// stage returns once the reconciler has hooked every Machine.
func stage(t testing.TB, setting setting) *scene {
	t.Helper()
	go shared() //nolint:errcheck // It starts beside the workload, and is checked below.
	workload := capitest.NewWorkload(t, setting.distro, setting.apiServerFlags...)
	m, err := shared()
	check(t, err)
	setting.Namespace, setting.Name = m.Namespace(t), "edge"

	s := &scene{t: t, management: m, reconciler: launch(t, m, setting.Namespace, setting.flags...)}
	s.Cluster = m.Manage(t, workload, setting.ClusterOptions)
	s.awaitHook("cp-1", "cp-2", "cp-3")
	s.writer = s.Etcd.StartWriter(etcdtest.WriterOptions{Rate: 10})
	t.Cleanup(func() { s.writer.Stop() })
	return s
}

func (s *scene) awaitHook(servers ...string) {
	s.t.Helper()
	for _, server := range servers {
		s.Await(server, "the hook", func(m *clusterv1.Machine) bool { return hook.Holds(m) })
	}
}

func (s *scene) awaitRelease(server string) capitest.Sighting {
	s.t.Helper()
	return s.Await(server, "the hook's release", func(m *clusterv1.Machine) bool { return m.DeletionTimestamp != nil && !hook.Holds(m) })
}

func atPreTerminate(m *clusterv1.Machine) bool {
	c := meta.FindStatusCondition(m.Status.Conditions, clusterv1.MachineDeletingCondition)
	return c != nil && c.Reason == clusterv1.MachineDeletingWaitingForPreTerminateHookReason
}

// awaitReason waits until a Machine that has reached its hook gives one of the reasons.
func (s *scene) awaitReason(server string, reasons ...plan.Reason) {
	s.t.Helper()
	s.Await(server, fmt.Sprint("one of ", reasons), func(m *clusterv1.Machine) bool {
		c := meta.FindStatusCondition(m.Status.Conditions, capi.ConditionType)
		return c != nil && slices.Contains(reasons, plan.Reason(c.Reason)) && (atPreTerminate(m) || reasons[0] == plan.Draining)
	})
}

func (s *scene) awaitEvent(object, reason string) {
	s.t.Helper()
	kubetest.Eventually(s.t, func() error {
		events, err := s.management.Client.CoreV1().Events(s.Object.Namespace).List(s.t.Context(), metav1.ListOptions{})
		if err == nil && !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return e.InvolvedObject.Name == object && e.Reason == reason }) {
			return fmt.Errorf("%s has no Event %s", object, reason)
		}
		return err
	})
}

func (s *scene) hasMembers(servers ...string) error {
	if got := s.WithMembers(); !slices.Equal(got, servers) {
		return fmt.Errorf("the members are those of %v, want %v", got, servers)
	}
	return nil
}

func (s *scene) awaitMembers(servers ...string) {
	s.t.Helper()
	kubetest.Eventually(s.t, func() error { return s.hasMembers(servers...) })
}

// survives checks that exactly these servers have a member and a Node, that no voter
// was destroyed, and that the cluster takes writes and has lost none.
func (s *scene) survives(servers ...string) {
	s.t.Helper()
	check(s.t, s.hasMembers(servers...))
	if destroyed := s.Destroyed(); len(destroyed) > 0 {
		s.t.Errorf("%v were destroyed while they were voters", destroyed)
	}
	s.writer.Stop()
	kubetest.Eventually(s.t, func() error {
		ctx, cancel := context.WithTimeout(s.t.Context(), 10*time.Second)
		defer cancel()
		if err := s.Etcd.Put(ctx, "alive", "yes"); err != nil {
			return err
		}
		nodes, err := s.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		if err == nil && !slices.EqualFunc(nodes.Items, servers, func(n corev1.Node, name string) bool { return n.Name == name }) {
			return fmt.Errorf("%d Nodes remain, want %v", len(nodes.Items), servers)
		}
		return err
	})
	kubetest.Eventually(s.t, func() error { return s.writer.Verify(s.t.Context()) }) // An election can fail the read.
}

// annotate sets an annotation on a server's Machine, or with "null" removes it.
func (s *scene) annotate(server, key, json string) {
	s.t.Helper()
	s.Patch(server, fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, key, json))
}

func (s *scene) member(server string) plan.MemberID {
	m, _ := s.Member(server)
	return m.ID
}
