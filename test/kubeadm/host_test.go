//go:build kubeadm && linux

package kubeadm

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/plan"
	"github.com/offramp/offramp/test/kubeadm/harness"
)

const exitUsage = 2

func TestOnlyAKubeconfig(t *testing.T) {
	s := newScene(t, 3)
	target, survivor := s.newest(), s.Hosts()[0]

	// A pod that came and went would have left events.
	events := func() int {
		list, err := s.kube(survivor).CoreV1().Events(metav1.NamespaceSystem).List(s.ctx, metav1.ListOptions{})
		s.check(err)
		return strings.Count(list.String(), "offramp-")
	}
	before := events()
	s.run(s.withKubeconfig("status"), exitUsage)
	s.run(s.withKubeconfig("plan", target.Name), exitUsage)
	s.wantText(s.run(s.fromHub("plan", target.Name), exitDone), "stop the API server")
	if s.wantNoHostPods(); events() != before {
		t.Error("a command that only reads ran a pod unasked")
	}

	status := s.withKubeconfig("status", "--host-access=pod", "-v=6")
	out, err := status.CombinedOutput()
	key := strings.Fields(s.sh(survivor, "grep -v -- ----- /etc/kubernetes/pki/apiserver-etcd-client.key"))
	if err != nil || bytes.Contains(out, []byte("PRIVATE KEY")) || bytes.Contains(out, []byte(key[0])) {
		t.Errorf("status failed (%v), or printed a key", err)
	}
	s.wantText(string(out), "3 voters, 3 healthy")
	s.wantNoHostPods()

	w := s.deploy(target, survivor)
	s.giveEverything(target)
	clients := s.startClients(survivor)
	s.run(s.withKubeconfig("remove", target.Name, "--yes", "--stop-services"), exitDone)
	clients.awaitWorking()
	report := clients.stop()
	if t.Log(report); len(report.errors) > 0 || len(report.twoLeaders) > 0 {
		t.Error("the clients noticed")
	}
	s.wantNoHostPods()
	s.awaitSh(target, `ps -eo comm= | grep -cE '^(kube|etcd|pause)' || true`, "0")
	s.wantSh(target, traces, "")
	s.check(target.Reboot(s.ctx))
	s.wantSh(target, "systemctl is-active kubelet || true", "inactive")
	s.check(target.Stop())
	s.wantMovedWithinBudget(w)
	s.wantSettled()
}

// The survivor is all that is left to prove quorum with, once the tunnel to the target has closed.
func TestTwoToOneWithOnlyAKubeconfig(t *testing.T) {
	s := newScene(t, 2)
	for len(s.Hosts()) > 1 {
		target := s.newest()
		s.aimAt(target)
		s.wantText(s.run(s.withKubeconfig("remove", target.Name, "--yes"), exitWait), "may be stopped")
		s.awaitSh(target, traces, "")
		s.wantSh(target, programs, "kubelet")
		s.check(target.Stop())
		s.run(s.withKubeconfig("remove", target.Name, "--yes", "--host-stopped"), exitDone)
	}
	s.wantNoHostPods()
	s.wantSettled()
}

func TestAWrongHostIsRefused(t *testing.T) {
	s := newScene(t, 3)
	target, other := s.newest(), s.Hosts()[0]
	s.wantText(s.run(s.withKubeconfig("status", "--host-shell", overShell), exitDone), "3 voters, 3 healthy")

	for _, wrong := range []*exec.Cmd{
		s.fromHub("remove", target.Name, "--yes", "--host-shell", harness.OnHost+" "+other.Name),
		other.Command(s.ctx, "offramp", "remove", target.Name, "--yes", "--host-access=local"),
	} {
		s.wantPlan(s.runForPlan(wrong, exitBlocked), plan.Blocked, plan.WrongHost)
	}
	// The certificate may come from whichever server the shell proves to be on.
	s.run(s.withKubeconfig("status", "--host-shell", harness.OnHost+" "+target.Name), exitDone)
	s.run(s.withKubeconfig("status", "--host-access=local"), exitUsage)
	for _, h := range []*harness.Host{target, other} {
		s.wantSh(h, manifests, allPods)
		s.wantSh(h, traces, "")
	}
	s.wantSettled()
}

// The Nodes are made to look like those of k3s, which has no etcd pod to forward to.
func TestARelayAndADataDir(t *testing.T) {
	s := newScene(t, 3)
	mark := func(args, role string) {
		patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"k3s.io/node-args": %s}, "labels": {"node-role.kubernetes.io/etcd": %s}}}`, args, role)
		for _, h := range s.Hosts() {
			_, err := s.kube(h).CoreV1().Nodes().Patch(s.ctx, h.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			s.check(err)
		}
	}
	for _, h := range s.Hosts() {
		s.sh(h, `to='/opt/a $(b)/server/tls/etcd'; mkdir -p "$to"; cd /etc/kubernetes/pki/etcd
			cp ca.crt "$to/server-ca.crt"; cp healthcheck-client.crt "$to/server-client.crt"; cp healthcheck-client.key "$to/server-client.key"`)
	}
	mark(strconv.Quote(`["server", "--data-dir", "/opt/a $(b)"]`), `"true"`)
	defer mark("null", "null")

	s.wantText(s.run(s.withKubeconfig("status", "--host-access=pod"), exitDone), "k3s", "3 voters, 3 healthy")
	s.wantText(s.run(s.withKubeconfig("status", "--host-shell", overShell), exitDone), "k3s", "3 voters, 3 healthy")
	s.wantNoHostPods()
}

// The library is stepped as a controller would. A survivor's etcd freezes while the target's API server stops.
func TestARefusalAfterTheHandOverIsUndone(t *testing.T) {
	s := newScene(t, 3)
	target, frozen := s.newest(), s.Hosts()[1]
	s.makeLeader(s.Hosts()[0])
	s.Balancer.Prefer(s.Hosts()[0])
	pod, err := host.NewPod(s.Config, host.PodOptions{})
	s.check(err)
	r, err := offramp.Open(s.ctx, s.Config, offramp.Options{})
	s.check(err)
	s.check(r.ReachEtcd(s.ctx, pod))
	signal := func(name string) { s.sh(frozen, "kill -"+name+" $(pgrep -x etcd)") }
	r.Host, r.Progress = pod, func(p plan.Plan) {
		if step, _ := p.Next(); step.Kind == plan.StopAPIServer {
			signal("STOP")
		}
	}
	request := plan.Request{Host: target.Name, StopServices: true}
	p, err := r.Step(s.ctx, request)
	if s.check(err); p.HostMayStop || p.Verdict == plan.Proceed {
		t.Fatalf("got %s", p)
	}
	s.wantSh(target, programs, "kubelet")
	s.wantBack(target)

	signal("CONT")
	for r.Progress = nil; p.Verdict != plan.Done; time.Sleep(min(p.RetryAfter, time.Second)) {
		p, err = r.Step(s.ctx, request)
		s.check(err)
	}
	s.check(errors.Join(r.Close(), pod.Close(), target.Stop()))
	s.wantNoHostPods()
	s.wantSettled()
}

// The scripts of a removal that drains nothing, by the order in which they are run.
const (
	checkScript = iota + 1
	controllersScript
	apiServerScript
	lastScript
)

// killAt returns a shell prefix that kills offramp at its nth script: before that starts, or once it has ended.
func (s *scene) killAt(n int, before bool) string {
	count := filepath.Join(s.TempDir(), "count")
	kill, run := fmt.Sprintf(`[ "$(wc -l <%s)" != %d ] || { kill -9 $PPID; exit; }`, count, n), overShell+` "$@"`
	if before {
		kill, run = run, kill
	}
	return fmt.Sprintf(`f() { echo >>%s; %s; %s; }; f`, count, run, kill)
}

// killWhen runs a removal through a pod, and kills it once the host has hidden a manifest.
func (s *scene) killWhen(target *harness.Host, hidden string) {
	cmd := s.withKubeconfig("remove", target.Name, "--yes")
	s.check(cmd.Start())
	s.sh(target, `until [ -e /etc/kubernetes/manifests/.offramp-`+hidden+`.yaml ]; do sleep 0.01; done`)
	s.check(cmd.Process.Kill())
	_ = cmd.Wait() // It was killed.
}

func (s *scene) isMember(h *harness.Host) bool {
	return slices.ContainsFunc(s.members(s.Hosts()[0]), func(m *etcdserverpb.Member) bool { return m.Name == h.Name })
}

// wantBack waits for a host to be as it was, with an API server that works.
func (s *scene) wantBack(h *harness.Host) {
	s.Helper()
	began := time.Now()
	s.awaitSh(h, manifests, allPods)
	s.awaitSh(h, traces, "")
	s.awaitSh(h, programs, allPrograms)
	client := s.kube(h).Discovery().RESTClient()
	kubetest.Eventually(s, func() error { return client.Get().AbsPath("/readyz").Timeout(time.Second).Do(s.ctx).Error() })
	if s.Logf("%s is back after %.0f s", h.Name, time.Since(began).Seconds()); !s.isMember(h) {
		s.Fatal("its member has gone")
	}
}

const killed = -1

func TestTheHostPutsThingsBack(t *testing.T) {
	remove := func(s *scene, target *harness.Host, prefix string) {
		s.run(s.fromHub("remove", target.Name, "--yes", "--host-shell", prefix), killed)
	}
	for _, c := range []struct {
		name      string
		interrupt func(*scene, *harness.Host)
	}{
		{"killed while the controllers stop", func(s *scene, target *harness.Host) {
			s.killWhen(target, "kube-scheduler")
			s.awaitSh(target, programs, "kube-apiserver kubelet")
		}},
		{"killed while the API server stops", func(s *scene, target *harness.Host) {
			s.killWhen(target, "kube-apiserver")
			s.awaitSh(target, programs, "kubelet")
		}},
		{"killed after the controllers, and aborted", func(s *scene, target *harness.Host) {
			remove(s, target, s.killAt(controllersScript, false))
			s.wantSh(target, programs, "kube-apiserver kubelet")
			s.run(s.fromHub("abort", target.Name, "--host-shell", overShell), exitDone)
			s.wantSh(target, manifests, allPods)
		}},
		{"killed after the API server, and then a power cut", func(s *scene, target *harness.Host) {
			remove(s, target, s.killAt(apiServerScript, false))
			s.wantSh(target, programs, "kubelet")
			s.check(target.Reboot(s.ctx))
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t, 3)
			target := s.newest()
			s.aimAt(target)
			c.interrupt(s, target)
			s.wantBack(target)
			s.run(s.withKubeconfig("abort", target.Name), exitDone)
		})
	}
	// The record allows for an aborted removal for a minute, so the cluster is settled by finishing it.
	s := newScene(t, 3)
	target := s.newest()
	s.run(s.withKubeconfig("remove", target.Name, "--yes", "--stop-services"), exitDone)
	s.check(target.Stop())
	s.wantNoHostPods()
	s.wantSettled()
}

func TestOnceTheMemberHasGoneTheRemovalFinishes(t *testing.T) {
	s := newScene(t, 3)
	target := s.newest()
	s.aimAt(target)
	remove := func(want int, flags ...string) {
		s.run(s.fromHub(append([]string{"remove", target.Name, "--yes"}, flags...)...), want)
	}
	// Nobody tells the host, which goes by what its own etcd has said.
	remove(killed, "--host-shell", s.killAt(lastScript, true))
	if s.isMember(target) {
		t.Fatal("the member is still there")
	}
	s.awaitSh(target, traces, "")
	s.wantSh(target, programs, "kubelet")
	s.wantSh(target, "ls /etc/kubernetes/manifests", "etcd.yaml")

	remove(killed, "--host-shell", s.killAt(1, false))
	s.wantSh(target, programs, "kubelet")
	remove(killed, "--stop-services", "--host-shell", s.killAt(1, false))
	s.wantSh(target, programs, "")
	remove(exitDone, "--stop-services", "--host-shell", overShell)
	s.check(target.Stop())
	s.wantSettled()
}
