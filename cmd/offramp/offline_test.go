package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/offramp/offramp/plan"
)

func TestScreen(t *testing.T) {
	t.Parallel()
	k := newTicket(t, "k3s", 3)
	k.kill(3)
	k.dropNode(3)
	got := run(t, "plan", "cp-1", "--from", k.save()).want(4).stdout
	if *update {
		write(t, "testdata/blocked.txt", got)
	}
	if diff := cmp.Diff(read(t, "testdata/blocked.txt"), got); diff != "" {
		t.Errorf("(-update rewrites it) %s", diff)
	}
}

func TestSamples(t *testing.T) {
	t.Parallel()
	const degraded = samples + "etcdctl/unstarted-learner-and-dead-member"
	run(t, "status", "--from", samples+"etcdctl/healthy").want(0, "1 failure to spare", "IGNORED  INDEX.tsv")
	run(t, "plan", "--member", "d43f5adeb0ca6cbc", "--from", degraded).want(0, "IRREVERSIBLE", "NOT CHECKED  Nodes")
	run(t, "plan", "--member", "0xC4CFC2B0705A9C23", "--from", degraded).want(0)
	run(t, "plan", "--member", "a2219e82d6f26621", "--from", degraded).want(4, "WouldLoseQuorum", "offramp remove --member c4cfc2b0705a9c23")
	run(t, "plan", "cp1", "--from", samples+"kubeadm/1-healthy").
		want(3, "etcdctl endpoint health", "/etc/kubernetes/pki/etcd/ca.crt", "holds the lease of kube-controller-manager, kube-scheduler")
	run(t, "status", "--from", samples+"kubeadm/2-unstarted-learner").want(3, "StaleLearner", "10.77.0.14")
	run(t, "plan", "cp5", "--from", samples+"kubeadm/3-member-removed-before-drain").want(3, "cp5 (NotReady, cordoned)", "no member")
	run(t, "status", "--from", samples+"kubeadm/4-drained").want(3, "cp1 (cordoned)")
}

func TestMissingEvidenceIsNeverSafe(t *testing.T) {
	t.Parallel()
	const dir = samples + "etcdctl/healthy/"
	for lacks, files := range map[string][]string{
		"etcdctl endpoint health": {"member-list.table.txt", "endpoint-status.json"},
		"etcdctl endpoint status": {"member-list.json", "endpoint-health.json"},
		"etcdctl member list":     {"member-list.hex.json", "endpoint-health.json"},
		"etcdctl alarm list":      {"endpoint-status.json", "endpoint-health.json"},
	} {
		got := run(t, "plan", "--member", "c4cfc2b0705a9c23", "-o", "json", "--from", dir+files[0], "--from", dir+files[1]).want(3).json()
		if got.Reason != plan.EvidenceMissing || got.HostMayStop || !slices.ContainsFunc(got.Commands, func(c string) bool { return strings.HasPrefix(c, lacks) }) {
			t.Errorf("%v: want %s among the commands, got %+v", files, lacks, got)
		}
	}
	// Its two folders were saved at different times.
	run(t, "plan", "--member", "c4cfc2b0705a9c23", "--from", samples+"etcdctl").want(3, "EvidenceConflicts", "!offramp remove")
}

func TestJSONKeys(t *testing.T) {
	t.Parallel()
	run(t, "plan", "node/cp-1", "-o", "json", "--from", newTicket(t, "kubeadm", 3).save()).want(0,
		`"verdict": "Proceed"`, `"reason": "Safe"`, `"message": "`, `"remedy": "`, `"hostMayStop": false`,
		`"kind": "MoveLeader"`, `"member": "a1"`, `"to": "a2"`, `!"record"`)
}

func TestScaleTo(t *testing.T) {
	t.Parallel()
	k := newTicket(t, "kubeadm", 5)
	k.kill(4)
	got := run(t, "plan", "--scale-to", "3", "-o", "json", "--from", k.save()).want(0).json()
	if want := []string{"offramp remove cp-4", "offramp remove cp-2"}; !slices.Equal(got.Commands, want) {
		t.Errorf("got %q, want %q", got.Commands, want)
	}
	run(t, "plan", "--scale-to", "5", "--from", k.save()).want(0, "NothingToDo")
}

func TestPolicyAndDrainFlags(t *testing.T) {
	t.Parallel()
	k := newTicket(t, "kubeadm", 3)
	k.kubeadmConfig("controlPlaneEndpoint: 192.0.2.2:6443")
	k.pod(3, "cache", "volumes: [{name: scratch, emptyDir: {}}]")
	dir := k.save()
	run(t, "plan", "cp-1", "--from", dir, "--min-voters", "3").want(4, "BelowMinVoters")
	run(t, "plan", "cp-1", "--from", dir, "--replace-first", "3").want(3, "AwaitingReplacement")
	run(t, "plan", "cp-2", "--from", dir, "--allow-endpoint-host").want(0, "offramp remove --allow-endpoint-host cp-2")
	run(t, "plan", "cp-3", "--from", dir).want(4, "apps/cache", "--delete-emptydir-data")
	run(t, "plan", "cp-3", "--from", dir, "--delete-emptydir-data").want(0)
	run(t, "plan", "cp-3", "--from", dir, "--skip-drain").want(0, "offramp remove --skip-drain cp-3")

	nodes := filepath.Join(newTicket(t, "k3s", 2).save(), "nodes.json")
	run(t, "plan", "cp-2", "--from", nodes).want(3, "EvidenceMissing", "/var/lib/rancher/k3s/server/tls/etcd/server-ca.crt")
	run(t, "plan", "cp-2", "--from", nodes, "--nodes-only").want(4)
	run(t, "plan", "cp-2", "--from", nodes, "--nodes-only", "--allow-blind-two-to-one").want(0, "WeakEvidence")
}

func TestManyBlockersFitTheScreen(t *testing.T) {
	t.Parallel()
	k := newTicket(t, "kubeadm", 3)
	k.kill(3)
	for i := range 40 {
		k.pod(3, fmt.Sprint("cache-", i), "volumes: [{name: scratch, emptyDir: {}}]")
	}
	run(t, "plan", "cp-3", "--from", k.save()).want(0, "apps/cache-0", "39 more like it", "!apps/cache-1")
}

func TestSavedStateReadsBack(t *testing.T) {
	t.Parallel()
	k := newTicket(t, "rke2", 3)
	k.machine(1, "")
	k.machine(2, deleting)
	k.machine(3, "")
	dir := k.save()
	status := run(t, "status", "-o", "json", "--from", dir).want(0)
	if got := status.json(); len(got.Matches) != 3 || len(got.Findings) == 0 {
		t.Errorf("got %+v", got)
	}
	want := run(t, "plan", "cp-1", "-o", "json", "--from", dir).want(4).json()
	cmd := prepare("plan", "cp-1", "-o", "json", "--from", "-")
	cmd.Stdin = strings.NewReader(status.stdout)
	got := finish(t, cmd).want(4).json()
	got.NotChecked, want.NotChecked = nil, nil
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	newer := write(t, filepath.Join(dir, "newer.json"), strings.ReplaceAll(status.stdout, `"version": 2`, `"version": 3`))
	run(t, "status", "--from", newer).want(2, "format version 3")
}

func TestMachinesOfSeveralClusters(t *testing.T) {
	t.Parallel()
	k := newTicket(t, "kubeadm", 3)
	for n := 1; n <= 3; n++ {
		k.machine(n, "")
	}
	k.add(`apiVersion: cluster.x-k8s.io/v1beta1
kind: Machine
metadata: {name: other-1, namespace: test, labels: {cluster.x-k8s.io/control-plane: ""}}
spec: {clusterName: test, bootstrap: {}}
status: {nodeRef: {name: cp-1}, addresses: [{type: InternalIP, address: 198.51.100.1}]}`)
	dir := k.save()
	run(t, "plan", "cp-1", "--from", dir).want(0, "kubectl delete machine machine-1", "!other-1")
	run(t, "status", "--from", filepath.Join(dir, "more.yaml")).want(2, "prod/prod and test/test")
}

func TestTableOfNodes(t *testing.T) {
	t.Parallel()
	etcd := filepath.Join(newTicket(t, "k3s", 3).save(), "etcd.txt")
	table := "NAME STATUS ROLES AGE VERSION INTERNAL-IP EXTERNAL-IP OS-IMAGE KERNEL-VERSION CONTAINER-RUNTIME\n"
	for _, n := range []string{"1", "2", "3"} {
		table += "cp-" + n + " Ready control-plane,etcd,master 9d v1.34.3+k3s1 192.0.2." + n + " <none> Ubuntu 24.04 LTS 6.8.0 containerd://2.1\n"
	}
	nodes := write(t, filepath.Join(t.TempDir(), "nodes"), table+"w-1 Ready <none> 9d v1.34.3+k3s1 192.0.2.9 <none> Ubuntu 6.8.0 containerd://2.1\n")
	run(t, "plan", "cp-2", "--from", etcd, "--from", nodes).want(0, "k3s", "name + peer address", "what a table of Nodes leaves out")
	run(t, "plan", "w-1", "--from", etcd, "--from", nodes).want(4, "NotControlPlane")
}

func TestClusterTextStaysText(t *testing.T) {
	t.Parallel()
	const name = "cp-3;$(reboot) 'x'\x1b[2J\u009b\u202e\nPROCEED"
	k := newTicket(t, "kubeadm", 3)
	k.node(3).Name = name
	k.member(3).Name = "etcd-3"
	dir := k.save()
	for _, args := range [][]string{{"status"}, {"plan", name}, {"plan", "cp-33"}, {"plan", name, "-o", "json"}} {
		got := run(t, append(args, "--from", dir)...)
		if all := got.stdout + got.stderr; strings.ContainsAny(all, "\x1b\u009b\u202e") || strings.Contains(all, "\nPROCEED") || !strings.Contains(all, "reboot") {
			t.Errorf("%q: %s", args, got)
		}
	}
	run(t, "plan", name, "--from", dir).want(0, `offramp remove 'cp-3;$(reboot) '\''x'\''\x1b[2J`)
	run(t, "plan", "cp-1", "--from", dir, "--token", "hunter2", "--proxy-url", "http://me:hunter2@proxy", "--context", "my prod").
		want(0, `--context='my prod'`, `--token="$TOKEN"`, "!hunter2")
}

func TestBadUsageAndInput(t *testing.T) {
	t.Parallel()
	dir := newTicket(t, "kubeadm", 3).save()
	file := func(name, text string) string { return write(t, filepath.Join(t.TempDir(), name), text) }
	cut := file("cut.json", read(t, samples+"etcdctl/healthy/member-list.json")[:200])
	insecure := file("config", `{"current-context":"c","contexts":[{"name":"c","context":{"cluster":"c"}}],
		"clusters":[{"name":"c","cluster":{"server":"https://127.0.0.1:0","insecure-skip-tls-verify":true}}]}`)
	for says, args := range map[string][]string{
		"Did you mean this? status":         {"statsu"},
		"unknown flag: --from":              {"remove", "cp-1", "--from", dir},
		"give one NODE, --member":           {"plan", "--from", dir},
		"give one NODE or --member":         {"remove", "cp-1", "--member", "a1"},
		"give one NODE or":                  {"abort", ""},
		"accepts 1 arg":                     {"drain"},
		"is not an etcd ID":                 {"plan", "--member", "17122539358216495143", "--from", dir},
		"at least 1":                        {"plan", "--scale-to", "0", "--from", dir},
		"one of kubeadm, k3s, rke2":         {"status", "--distro", "talos"},
		"missing unit":                      {"remove", "cp-1", "--timeout", "30"},
		"must not be negative":              {"sweep", "--grace", "-1s"},
		"negative count":                    {"plan", "cp-1", "--min-voters", "-1", "--from", dir},
		"--stop-command is empty":           {"remove", "cp-1", "--yes", "--stop-command", ""},
		"pod selector":                      {"drain", "cp-1", "--pod-selector", "a b"},
		"not a Node's name":                 {"drain", "a/b"},
		"no kubeconfig was found":           {"sweep"},
		"give --from":                       {"status"},
		"does not verify":                   {"status", "--kubeconfig", insecure},
		"reading the kubeconfig":            {"abort", "cp-1", "--kubeconfig", filepath.Join(nowhere, "config")},
		"holds no PEM":                      {"status", "--etcd-endpoints", "https://127.0.0.1:0", "--etcd-cacert", cut},
		"ask for both":                      {"status", "--etcd-endpoints", "http://127.0.0.1:0", "--etcd-route", "port-forward"},
		"takes no --etcd-endpoints":         {"status", "--from", dir, "--etcd-endpoints", "http://127.0.0.1:0"},
		"only on k3s and RKE2":              {"status", "--from", dir, "--nodes-only"},
		"nearest names are cp-1":            {"plan", "cp-10", "--from", dir},
		"nowhere: no such file":             {"status", "--from", nowhere},
		"cut.json: line 1: the JSON is tru": {"status", "--from", dir, "--from", filepath.Dir(cut)},
		"notes.txt: it holds no output":     {"status", "--from", dir, "--from", file("notes.txt", "Call the on-call.\n")},
		"empty.txt: it is empty":            {"status", "--from", file("empty.txt", "")},
		"snapshot.db: it is not text":       {"status", "--from", file("snapshot.db", "\x00\x00\x00\x00")},
		"it holds no output of etcdctl":     {"status", "--from", filepath.Dir(file("a/notes.txt", "Call the on-call.\n"))},
	} {
		t.Run(says, func(t *testing.T) {
			t.Parallel()
			if got := run(t, append(args, "-o", "json")...).want(2, "error: ").json(); !strings.Contains(got.Error, says) || got.Verdict != "" {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestHelpAndCompletion(t *testing.T) {
	t.Parallel()
	for _, verb := range []string{"status", "plan", "remove", "drain", "sweep", "abort"} {
		run(t, verb, "--help").want(0, "Examples:\n  offramp "+verb)
	}
	run(t, "--version").want(0, "offramp version ")
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		run(t, "completion", shell).want(0, "__complete")
	}
	run(t, "__complete", "status", "--distro", "").want(0, "kubeadm\nk3s\nrke2\n")

	as := func(name string, args ...string) result {
		cmd := prepare()
		cmd.Path = filepath.Join(t.TempDir(), name)
		cmd.Args = append([]string{cmd.Path}, args...)
		if err := os.Symlink(binary, cmd.Path); err != nil {
			t.Fatal(err)
		}
		return finish(t, cmd)
	}
	as("kubectl-offramp", "plan", "--help").want(0, "kubectl offramp plan NODE", "  kubectl offramp plan cp-1")
	as("kubectl-offramp", "plan", "cp-1", "--from", newTicket(t, "kubeadm", 3).save()).want(0, "kubectl offramp remove cp-1")
	as("kubectl_complete-offramp", "rem").want(0, "remove\t")
}
