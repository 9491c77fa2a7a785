//go:build e2e && linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/offramp/offramp/internal/testing/capitest"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/internal/testing/relay"
	"github.com/offramp/offramp/internal/testing/tool"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

// TestLive runs its scenes one after another on one API server. Their etcd clusters
// all start first, since each refuses removals for its first five seconds.
func TestLive(t *testing.T) {
	t.Parallel()
	scenes := []struct {
		name, distro string
		servers      int
		play         func(*testing.T, *lab)
	}{
		{"refusals", "kubeadm", 3, refusals},
		{"drain", "kubeadm", 1, drainAlone},
		{"on a control-plane host", "k3s", 3, onAHost},
		{"interrupted and resumed", "kubeadm", 3, interruptedAndResumed},
		{"stop command", "kubeadm", 3, stopCommand},
		{"no host access", "kubeadm", 3, noHostAccess},
		{"down for a while", "k3s", 3, downForAWhile},
		{"no voter to spare", "kubeadm", 2, noVoterToSpare},
		{"leftovers", "kubeadm", 3, leftovers},
		{"returns during the stop command", "rke2", 2, returnsDuringStopCommand},
		{"returns during the prompt", "rke2", 2, returnsDuringPrompt},
		{"frozen", "kubeadm", 3, frozen},
		{"a worker has a dead server's address", "kubeadm", 3, addressGoesToAWorker},
		{"another cluster's etcd", "kubeadm", 3, anotherClustersEtcd},
		{"etcd on the hosts, called external", "kubeadm", 3, etcdOnTheHosts},
		{"two prompts", "kubeadm", 3, twoPrompts},
		{"a rebuilt host", "kubeadm", 3, rebuiltHost},
		{"a drain that takes its time", "kubeadm", 3, longDrain},
		{"upgraded in mid-drain", "kubeadm", 3, upgradedInMidDrain},
	}
	var clusters []*etcdtest.Cluster
	for _, scene := range scenes {
		clusters = append(clusters, startEtcd(t, scene.distro, scene.servers))
	}
	api := kubetest.New(t, kubetest.Options{Kubelet: true})
	for i, scene := range scenes {
		t.Run(scene.name, func(t *testing.T) {
			defer clusters[i].Close()
			scene.play(t, newLab(t, api, scene.distro, clusters[i]))
		})
	}
}

func refusals(t *testing.T, l *lab) {
	l.run("status").want(0, "3 voters, 3 healthy", "kubeadm", l.id("cp-2").String(), " cp-2 ", "!\x1b", "!NOT CHECKED")
	state := write(t, filepath.Join(t.TempDir(), "state.json"), l.run("status", "-o", "json").want(0).stdout)
	if live, saved := l.run("plan", "cp-2", "-o", "json").want(0).json(), run(t, "plan", "cp-2", "-o", "json", "--from", state).want(0).json(); !slices.Equal(live.Steps, saved.Steps) {
		t.Errorf("live, the steps are %v; from the saved state, %v", live.Steps, saved.Steps)
	}
	l.run("plan", "--scale-to", "1").want(0, "takes 2 removals")
	run(t, "__complete", "remove", "--kubeconfig", l.Kubeconfig, "cp").want(0, "cp-1\ncp-2\ncp-3\n")

	l.run("remove", "cp-2").want(2, "IRREVERSIBLE", "give --yes")
	l.startOnTerminal("remove", "cp-2").await("[y/N]").enter("\n").wait().want(1, "not confirmed", "\x1b[1;32mPROCEED")
	l.run("remove", "cp-22", "--yes").want(2, "nearest names are cp-2")
	l.run("remove", "cp-2", "--yes", "--min-voters", "3").want(4, "BelowMinVoters")
	l.addPod("cp-2", "bare")
	l.run("remove", "cp-2", "--yes").want(4, "default/bare", "--force")
	l.patch("cp-3", `{"metadata":{"annotations":{"cluster.x-k8s.io/machine":"prod-x7k2p"}}}`)
	l.run("remove", "cp-3", "--yes").want(4, "kubectl delete machine prod-x7k2p")
	l.run("remove", "--member", l.id("cp-3").String(), "--yes").want(4, "OwnedByMachine")

	run(t, "remove", "cp-1", "--yes", "--kubeconfig", l.Kubeconfig).want(2, "no way to reach etcd")
	run(t, "sweep", "--apply", "--kubeconfig", l.Kubeconfig).want(2, "no way to reach etcd")
	l.run("status", "--etcd-cacert", startEtcd(t, "kubeadm", 1).Credentials().CAFile).want(3, "EtcdUnreachable", "certificate")
	l.run("status", "--as", "nobody").want(0, "3 voters, 3 healthy", "forbidden")
	l.has(3, "cp-1 cp-2 cp-3")
}

func drainAlone(t *testing.T, l *lab) {
	l.addPod("cp-1", "bare")
	l.run("drain", "cp-11").want(2, "nearest names are cp-1")
	l.run("drain", "cp-1", "--force", "--dry-run=server").want(0, "default/bare  Evict")
	l.has(1, "cp-1")
	if got := l.run("drain", "cp-1", "-o", "json").want(4).json(); got.Reason != "UnmanagedPod" {
		t.Errorf("got %+v", got)
	}

	l.Kubelet.Cut("cp-1")
	l.run("drain", "cp-1", "--force", "--grace-period=600", "--timeout=2s").want(3, "default/bare")
	l.Kubelet.Restore("cp-1")
	l.run("drain", "node/cp-1", "--force", "--ignore-daemonsets").want(0, "cp-1 is drained")
	l.has(1, "cp-1*")
	l.run("abort", "cp-1").want(0)
	l.has(1, "cp-1")
}

// onAHost gives no flag but the one that stands for the host's root.
func onAHost(t *testing.T, l *lab) {
	root, c := t.TempDir(), l.etcd.Credentials()
	for path, source := range map[string]string{
		"etc/rancher/k3s/k3s.yaml":                              l.Kubeconfig,
		"var/lib/rancher/k3s/server/tls/etcd/server-ca.crt":     c.CAFile,
		"var/lib/rancher/k3s/server/tls/etcd/server-client.crt": c.CertFile,
		"var/lib/rancher/k3s/server/tls/etcd/server-client.key": c.KeyFile,
	} {
		write(t, filepath.Join(root, path), read(t, source))
	}
	local, err := relay.Start(relay.Options{Listen: "127.0.0.1:2379", Target: l.address("cp-1") + ":2379"})
	if err != nil {
		t.Fatalf("this test must be the one that listens where a host's own etcd does: %v", err)
	}
	defer local.Close()
	l.flags = []string{"--host-root", root, "--probe-timeout=10s"}
	l.run("status").want(0, "k3s", "3 voters, 3 healthy", "name + peer address")

	must(t, l.APIServer.Signal(syscall.SIGSTOP))
	down := l.run("status", "--request-timeout=1s")
	must(t, l.APIServer.Signal(syscall.SIGCONT))
	down.want(0, "k3s", "3 voters, 3 healthy", "did not answer within 1s", "NOT CHECKED  Nodes")

	l.etcd.Kill(l.id("cp-1"))
	kubetest.Eventually(t, func() error {
		if got := l.run("status"); got.status != 0 || !strings.Contains(got.stdout, "3 voters, 2 healthy") {
			return errors.New(got.String())
		}
		return nil
	})
}

func interruptedAndResumed(t *testing.T, l *lab) {
	l.lead("cp-1")
	l.addPod("cp-1", "slow")
	l.Kubelet.Cut("cp-1")
	remove := []string{"remove", "cp-1", "--yes", "--force", "--grace-period=10m"}

	first := l.start(remove...).await("waiting for Pod default/slow")
	must(t, first.cmd.Process.Signal(os.Interrupt))
	first.wait().want(1, "interrupted")
	l.has(3, "cp-1* cp-2 cp-3")
	l.run("status").want(0, "the removal of cp-1 is under way")
	l.run("abort", "cp-1").want(0, "called off")
	l.has(3, "cp-1 cp-2 cp-3")

	if got := l.run(append(remove, "--timeout=2s", "-o", "json")...).want(3).json(); got.Verdict != plan.Wait || got.HostMayStop {
		t.Errorf("after the timeout: %+v", got)
	}
	l.Kubelet.Restore("cp-1")
	if got := l.run(append(remove, "-o", "json")...).want(3, "move leadership").json(); got.Reason != plan.HostNotStopped || !got.HostMayStop {
		t.Errorf("once the member is gone: %+v", got)
	}
	l.has(2, "cp-1* cp-2 cp-3")
	l.run("abort", "cp-1").want(0, "no longer an etcd member")
	l.run("remove", "cp-1", "--yes", "--host-stopped").want(0, "DONE")
	l.has(2, "cp-2 cp-3")
}

func stopCommand(t *testing.T, l *lab) {
	address, log := l.address("cp-3"), filepath.Join(t.TempDir(), "stopped")
	l.run("remove", "cp-3", "--yes", "--stop-command", "echo no route to host; exit 255").want(1, "no route to host", "exit status 255", "Node is kept")
	l.has(2, "cp-1 cp-2 cp-3*")
	l.run("remove", "cp-3", "--yes", "--stop-command", "sleep 600", "--timeout=1s").want(3)
	l.run("remove", "cp-3", "--yes", "--stop-command", "sleep 600", "--wait-deadline=1s").want(1, "did not finish within 1s")
	l.has(2, "cp-1 cp-2 cp-3*")

	got := l.run("remove", "cp-3", "--yes", "-o", "json", "--stop-command", `echo "$OFFRAMP_NODE $OFFRAMP_ADDRESS" | tee -a `+log).want(0).json()
	if stopped := read(t, log); got.Verdict != plan.Done || stopped != "cp-3 "+address+"\n" {
		t.Errorf("got %+v, having stopped %q", got, stopped)
	}
	l.has(2, "cp-1 cp-2")
}

func leftovers(t *testing.T, l *lab) {
	l.run("sweep").want(0, "NothingToDo")
	stale := l.addLearner(l.etcd.NewAddress())
	l.run("sweep", "--grace=0").want(3, "remove", "--member "+stale.String(), "sweep")
	l.run("sweep", "--apply").want(3, "GracePeriod")
	l.has(4, "cp-1 cp-2 cp-3")
	if got := l.run("sweep", "--apply", "--grace=1s", "--timeout=0", "-o", "json").want(0, "remove member "+stale.String()).json(); got.Verdict != plan.Done {
		t.Errorf("got %+v", got)
	}
	l.has(3, "cp-1 cp-2 cp-3")

	l.run("remove", "--member", l.addLearner(l.etcd.NewAddress()).String(), "--yes").want(0, "DONE")
	l.has(3, "cp-1 cp-2 cp-3")
}

// comesBack has the removed server try to join again, which the placeholder must prevent. Then
// the distro evicts that. Whichever gets in first, the placeholder must end up in the server's way.
func comesBack(t *testing.T, l *lab, address string) {
	if _, err := l.etcd.AddLearner(t.Context(), address); !errors.Is(err, rpctypes.ErrTooManyLearners) {
		t.Fatalf("the server's join gave %v", err)
	}
	l.run("status").want(0, "offramp's placeholder", "keeps cp-2 from joining again")
	members := l.etcd.Members()
	evicted := members[slices.IndexFunc(members, plan.Member.IsPlaceholder)].ID
	must(t, l.etcd.Remove(t.Context(), evicted))
	_, _ = l.etcd.AddLearner(t.Context(), address)
	kubetest.Eventually(t, func() error {
		if !slices.ContainsFunc(l.etcd.Members(), func(m plan.Member) bool { return m.IsPlaceholder() && m.ID != evicted }) {
			return fmt.Errorf("the members are %v", l.etcd.Members())
		}
		return nil
	})
}

func returnsDuringStopCommand(t *testing.T, l *lab) {
	l.run("remove", "cp-2", "--yes").want(2, "give --stop-services or --stop-command")
	l.has(2, "cp-1 cp-2")

	address, off := l.address("cp-2"), filepath.Join(t.TempDir(), "off")
	remove := l.start("remove", "cp-2", "--yes", "--stop-command", "echo powering down; until [ -e "+off+" ]; do sleep 0.1; done").await("powering down")
	comesBack(t, l, address)
	l.has(2, "cp-1 cp-2*")
	write(t, off, "")
	if got := remove.wait().want(0, "add a placeholder", "DONE"); strings.Count(got.stdout, "powering down") != 1 {
		t.Errorf("the stop command did not run exactly once: %s", got)
	}
	l.has(1, "cp-1")
}

func returnsDuringPrompt(t *testing.T, l *lab) {
	address := l.address("cp-2")
	l.startOnTerminal("remove", "cp-2").await("[y/N]").enter("y\n").await(`Type "stopped"`).enter("\x03").wait().want(1, "Nothing is watching")

	remove := l.startOnTerminal("remove", "cp-2", "--yes").await(`Type "stopped"`).enter("y\n")
	comesBack(t, l, address)
	l.has(2, "cp-1 cp-2*")
	remove.enter("stopped\n").wait().want(0, "remove the placeholder", "DONE")
	l.has(1, "cp-1")
}

// frozen is the case in which etcd's own check lets the fatal removal through.
func frozen(_ *testing.T, l *lab) {
	l.lead("cp-1")
	l.etcd.Freeze(l.id("cp-3"))
	l.flags = append(l.flags, "--probe-timeout=3s")
	l.run("status").want(0, "unreachable", "no failure to spare", "stop or restart cp-1 or cp-2")
	l.run("remove", "cp-2", "--yes").want(4, "WouldLoseQuorum", "nothing was changed")
	l.has(3, "cp-1 cp-2 cp-3")
}

// TestFromALaptop has nothing but a kubeconfig and certificates, for a k3s cluster
// whose API server stores into the etcd that is being changed.
func TestFromALaptop(t *testing.T) {
	t.Parallel()
	w := capitest.NewWorkload(t, capitest.K3s)
	kubeconfig := "--kubeconfig=" + w.Kubeconfig
	l := &lab{Cluster: w.Cluster, t: t, distro: "k3s", etcd: w.Etcd, flags: append(certificateFlags(w.Etcd), kubeconfig)}
	l.run("status").want(0, "k3s", "3 voters, 3 healthy")
	l.run("status", "--etcd-proxy", "app=missing").want(3, "EtcdUnreachable")
	run(t, "plan", "cp-3", kubeconfig, "--nodes-only").want(0, "WeakEvidence")

	w.Lead("cp-3")
	l.run("remove", "cp-3", "--yes").want(3, "move leadership", "annotate cp-3", "--host-stopped cp-3")
	w.TurnOff("cp-3")
	l.run("remove", "cp-3", "--yes", "--host-stopped").want(0)
	l.has(2, "cp-1 cp-2")
	run(t, "remove", "cp-2", "--yes", kubeconfig, "--nodes-only", "--stop-command", "true").want(4)
	if destroyed := w.Destroyed(); len(destroyed) > 0 {
		t.Errorf("%v were turned off as voters", destroyed)
	}

	w.TurnOff("cp-2")
	l.flags = append(l.flags, "--etcd-endpoints", w.Address("cp-1"), "--probe-timeout=3s", "--distro=k3s")
	l.run("status").want(4, "QuorumLost", "k3s server --cluster-reset")
	l.run("remove", "cp-2", "--yes").want(4, "QuorumLost", "nothing was changed")
}

// BenchmarkFrozenMember is how long it takes to learn that one member of three is
// frozen, with default timeouts.
func BenchmarkFrozenMember(b *testing.B) {
	etcdctl, err := tool.Find("etcdctl")
	must(b, err)
	l := newLab(b, kubetest.New(b, kubetest.Options{}), "kubeadm", startEtcd(b, "kubeadm", 3))
	l.flags = slices.DeleteFunc(l.flags, func(flag string) bool { return strings.HasPrefix(flag, "--probe-timeout") })
	l.lead("cp-1")
	l.etcd.Freeze(l.id("cp-3"))
	status := func(b *testing.B) {
		for b.Loop() {
			run(b, l.args("status")...).want(0, "3 voters, 2 healthy")
		}
	}
	b.Run("etcdctl", func(b *testing.B) {
		c := l.etcd.Credentials()
		for b.Loop() {
			finish(b, exec.Command(etcdctl, "endpoint", "health", "--endpoints", strings.Join(l.etcd.Endpoints(), ","),
				"--cacert", c.CAFile, "--cert", c.CertFile, "--key", c.KeyFile)).want(1, "is unhealthy")
		}
	})
	b.Run("offramp", status)
	must(b, l.APIServer.Signal(syscall.SIGSTOP))
	b.Run("offramp with the API server frozen too", status)
	must(b, l.APIServer.Signal(syscall.SIGCONT))
}
