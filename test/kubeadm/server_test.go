//go:build kubeadm && linux

package kubeadm

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/adapters/k3s"
	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/adapters/rke2"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/plan"
	"github.com/offramp/offramp/test/kubeadm/harness"
)

// These tests run the adapters' scripts under real systemd, on a host that is in no cluster.
// k3s, RKE2 and kube-vip are stand-ins: programs that only sleep, under those names.

// server is such a host.
type server struct {
	*scene
	*harness.Host
	adapter membership.Scripter
	node    *corev1.Node
	// stopsItself goes into each step.
	stopsItself bool
}

const dataDir = "/opt/data dir"

func newServer(t *testing.T, adapter membership.Adapter) server {
	t.Parallel()
	s := server{scene: &scene{TB: t, ctx: t.Context()}, adapter: adapter.(membership.Scripter), node: &corev1.Node{}}
	var err error
	s.Host, err = harness.StartHost(s.ctx)
	s.check(err)
	t.Cleanup(func() { s.check(s.Stop()) })
	s.node.Annotations = map[string]string{adapter.Name() + ".io/node-args": fmt.Sprintf(`["server", "--data-dir=%s"]`, dataDir)}
	s.node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: s.Address}}
	s.node.Status.NodeInfo = corev1.NodeSystemInfo{
		MachineID: s.sh(s.Host, "cat /etc/machine-id"), BootID: s.sh(s.Host, "cat /proc/sys/kernel/random/boot_id"),
	}
	return s
}

// install starts a service that is set up as the distros' own are.
func (s server) install(unit, command string) {
	s.sh(s.Host, fmt.Sprintf(`mkdir -p '%s/server/db/etcd'
		printf '%%s\n' '[Service]' 'ExecStart=%s' Restart=always RestartSec=0.1 KillMode=process '[Install]' WantedBy=multi-user.target >/etc/systemd/system/%s
		systemctl enable --now --quiet %[3]s`, dataDir, command, unit))
}

func (s server) try(kind plan.StepKind) (host.Facts, error) {
	script, _ := s.adapter.Script(plan.Step{Kind: kind, StopsItself: s.stopsItself}, s.node)
	return host.Run(s.ctx, host.Prefix(overShell), s.node, script)
}

func (s server) take(kind plan.StepKind) host.Facts {
	s.Helper()
	facts, err := s.try(kind)
	s.check(err)
	return facts
}

const (
	k3sUnit  = "k3s-blue.service"
	k3sState = "systemctl is-active " + k3sUnit + " || true"
	k3sExits = `kill "$(systemctl show --value --property MainPID ` + k3sUnit + `)"; sleep 1`
)

func newK3s(t *testing.T) server {
	s := newServer(t, k3s.New())
	s.install(k3sUnit, "/bin/sleep 1000")
	return s
}

func TestAHeldServerComesBackIfItsMemberStays(t *testing.T) {
	s := newK3s(t)
	s.sh(s.Host, fmt.Sprintf("touch -d yesterday '%s/server/db/etcd/tombstone'", dataDir))
	s.sh(s.Host, k3sExits)
	s.wantSh(s.Host, k3sState, "active")

	began := time.Now()
	s.take(plan.HoldService)
	s.wantSh(s.Host, k3sState, "active")
	s.sh(s.Host, k3sExits)
	s.wantSh(s.Host, k3sState, "inactive")
	s.awaitSh(s.Host, k3sState, "active")
	if held := time.Since(began); held < plan.HoldTime {
		t.Errorf("it was held for only %s", held)
	}
	s.awaitSh(s.Host, traces, "")
	s.sh(s.Host, k3sExits)
	s.wantSh(s.Host, k3sState, "active")
}

func TestAHeldServerStopsItselfIfItsMemberGoes(t *testing.T) {
	s := newK3s(t)
	const enabled = "systemctl is-enabled " + k3sUnit + " || true"
	for _, want := range []string{"enabled", "disabled"} {
		s.stopsItself = want == "disabled"
		s.sh(s.Host, "systemctl start "+k3sUnit)
		s.take(plan.HoldService)
		s.sh(s.Host, fmt.Sprintf("touch '%s/server/db/etcd/tombstone'", dataDir))
		s.awaitSh(s.Host, traces, "")
		s.take(plan.RestoreHost)
		s.wantSh(s.Host, k3sState, "inactive")
		s.wantSh(s.Host, enabled, want)
	}
}

func TestAServerIsStoppedAndThenDisabled(t *testing.T) {
	s := newK3s(t)
	s.sh(s.Host, `for space in k8s.io other; do
		ctr --namespace $space images import /run/offramp/images.tar
		ctr --namespace $space run --detach --null-io --cpu-shares 0 `+harness.Image+` in-$space
	done`)
	const containers = "ps -eo comm= | grep -cx pause"
	s.sh(s.Host, "cp /bin/sleep /opt/kube-vip; systemd-run --quiet /opt/kube-vip 1000")
	s.take(plan.HoldService)
	s.wantSh(s.Host, standIns, "kube-vip")
	s.take(plan.KeepStopped)
	s.awaitSh(s.Host, standIns, "")
	s.wantSh(s.Host, k3sState+"; systemctl is-enabled "+k3sUnit+"; "+containers+"; "+traces, "inactive\nenabled\n2")

	s.take(plan.StopServices)
	s.take(plan.StopServices)
	s.wantSh(s.Host, containers, "1")
	s.check(s.Reboot(s.ctx))
	s.wantSh(s.Host, k3sState, "inactive")
}

func TestAHostWithoutTheDistroIsLeftAlone(t *testing.T) {
	s := newServer(t, k3s.New())
	for _, kind := range []plan.StepKind{plan.CheckHost, plan.HoldService, plan.StopServices} {
		if _, err := s.try(kind); !errors.Is(err, host.ErrRefused) || !strings.Contains(err.Error(), "no systemd unit named k3s.service") {
			t.Errorf("%s: got %v", kind, err)
		}
	}
	s.wantSh(s.Host, traces, "")
}

// staticPods stands in for a kubelet: it runs a program for as long as some manifest names it, and logs each end.
const staticPods = `cd /opt; while :; do
	for name in kube-controller-manager kube-scheduler kube-vip kube-apiserver; do
		if grep -qs "$name" "$1"/*; then
			[ -e $name.pid ] || { cp /bin/sleep $name; ./$name 1000 & echo $! >$name.pid; }
		elif [ -e $name.pid ]; then
			kill "$(cat $name.pid)"; wait "$(cat $name.pid)"; rm $name.pid; echo $name >>ended
		fi
	done
	sleep 0.2
done`

func (s server) runStaticPods(unit, folder string) {
	s.sh(s.Host, fmt.Sprintf(`mkdir -p '%s'; cd '%[1]s'
		echo '{"labels": {"component":"kube-apiserver"}}' >kube-apiserver.yaml
		echo '    component: kube-scheduler' | tee kube-scheduler.yaml >kube-scheduler.yaml.bak
		echo '    component: kube-controller-manager' >kube-controller-manager.yaml
		echo '    image: ghcr.io/kube-vip/kube-vip:v1' >vip.yaml
		echo '    component: etcd' >etcd.yaml
		cat >/opt/kubelet <<'END'
%s
END`, folder, staticPods))
	s.install(unit, fmt.Sprintf(`/bin/sh /opt/kubelet "%s"`, folder))
	s.awaitSh(s.Host, standIns, allStandIns)
}

const (
	standIns    = `ps -eo comm= | grep ^kube- | sort | xargs`
	allStandIns = "kube-apiserver kube-controller kube-scheduler kube-vip"
)

func TestRKE2sStaticPodsLeaveInOrderAndComeBack(t *testing.T) {
	s := newServer(t, rke2.New())
	s.runStaticPods("rke2-server.service", dataDir+"/agent/pod-manifests")
	s.take(plan.HoldService)
	if facts := s.take(plan.StopControllers); !facts.Has("exited kube-scheduler") || !facts.Has("exited kube-controller-manager") || !facts.Has("hostname "+s.Name) {
		t.Errorf("the script reported %q", facts)
	}
	s.wantSh(s.Host, standIns, "kube-apiserver kube-vip")
	if facts := s.take(plan.StopControllers); len(facts.Values("exited")) > 0 {
		t.Errorf("the script reported %q of programs that it never saw", facts)
	}
	s.take(plan.StopAPIServer)
	s.wantSh(s.Host, standIns, "")
	s.awaitSh(s.Host, "tail -n +3 /opt/ended | xargs", "kube-vip kube-apiserver")

	s.take(plan.RestoreHost)
	s.awaitSh(s.Host, standIns, allStandIns)
	s.wantSh(s.Host, fmt.Sprintf("ls -A '%s/agent/pod-manifests' | wc -l; %s", dataDir, traces), "6")
}

// A hosted control plane runs the same programs as workloads.
func TestOnlyTheHostsOwnProgramsCount(t *testing.T) {
	s := newServer(t, kubeadm.New())
	s.sh(s.Host, `systemctl stop kubelet; mkdir /opt/guest; cd /opt/guest
		for name in kube-apiserver kube-controller-manager; do
			cp /bin/sleep $name; systemd-run --quiet unshare --net /opt/guest/$name 1000
		done
		cp /bin/sleep kube-controllers; systemd-run --quiet /opt/guest/kube-controllers 1000`)
	const guests = "kube-apiserver kube-controller kube-controller"
	s.awaitSh(s.Host, standIns, guests)
	if facts := s.take(plan.StopControllers); len(facts.Values("exited")) > 0 {
		t.Errorf("the script reported %q", facts)
	}
	s.take(plan.StopAPIServer)
	s.take(plan.KeepStopped)
	s.wantSh(s.Host, standIns, guests)
}

func TestADaemonSetsKubeVIPIsKeptDownForAWhile(t *testing.T) {
	s := newServer(t, kubeadm.New())
	s.sh(s.Host, "cp /bin/sleep /opt/kube-vip")
	s.install("vip.service", `/bin/sh -c "sleep 0.5; echo >>/opt/starts; exec /opt/kube-vip 1000"`)
	s.awaitSh(s.Host, standIns, "kube-vip")
	s.take(plan.StopAPIServer)
	s.wantSh(s.Host, `[ "$(wc -l </opt/starts)" -gt 2 ] && echo "ended again"`, "ended again")
}

func TestOnlyEtcdsOwnWordShowsARemoval(t *testing.T) {
	s := newServer(t, kubeadm.New())
	const log = "/var/log/pods/kube-system_etcd-x_1/etcd/0.log"
	const words = "the member has been permanently removed from the cluster"
	const hidden = "ls -A /etc/kubernetes/manifests"
	s.sh(s.Host, "mkdir -p $(dirname "+log+"); echo 'component: kube-apiserver' >/etc/kubernetes/manifests/api.yaml")
	for line, want := range map[string]string{
		`{"msg":"apply request took too long","request":"key:\"/registry/roles/` + words + `\""}`: "api.yaml",
		`{"level":"warn","msg":"server error","error":"` + words + `"}`:                           ".offramp-api.yaml",
	} {
		s.take(plan.StopAPIServer)
		s.sh(s.Host, "printf '%s\\n' '"+line+"' >"+log)
		s.take(plan.RestoreHost)
		s.wantSh(s.Host, hidden, want)
		s.sh(s.Host, "touch -d yesterday "+log)
	}
}
