//go:build e2e && linux

package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/testing/kubetest"
)

func (l *lab) boot(node, id string) {
	_, err := l.Client.CoreV1().Nodes().Patch(l.t.Context(), node, types.MergePatchType,
		fmt.Appendf(nil, `{"status": {"nodeInfo": {"bootID": %q}}}`, id), metav1.PatchOptions{}, "status")
	must(l.t, err)
}

func downForAWhile(t *testing.T, l *lab) {
	l.run("reboot", "--all", "--yes").want(2, "give --reboot-command")
	l.run("reboot", "--all", "--yes", "--reboot-command=true").want(2, "no Node that gives a boot ID")
	l.run("suspend", "cp-22", "--yes").want(2, "nearest names are cp-2")
	l.run("suspend", "cp-2").want(2, "give --yes")
	l.run("plan", "cp-2", "--down").want(0, "MayGoDown")
	l.has(3, "cp-1 cp-2 cp-3")

	for _, node := range []string{"cp-1", "cp-2", "cp-3"} {
		l.boot(node, "first")
	}
	l.run("suspend", "cp-2", "--yes").want(0, "may go down", "--rebooted cp-2")
	l.has(3, "cp-1 cp-2* cp-3")
	saved := write(t, filepath.Join(t.TempDir(), "state.json"), l.run("status", "-o", "json").want(0, "Suspended").stdout)
	run(t, "plan", "cp-3", "--down", "--from", saved).want(3, "SurvivorRestarting")
	l.run("plan", "cp-3").want(3, "SurvivorRestarting")
	l.run("drain", "cp-3", "--dry-run").want(0, "DO NOT", "is suspended")
	l.run("resume", "cp-2", "--rebooted", "--timeout=1s").want(3, "new boot ID")

	l.etcd.Kill(l.id("cp-2"))
	l.boot("cp-2", "second")
	l.run("resume", "cp-2", "--rebooted", "--timeout=2s").want(3, "NotBack", "!new boot ID")
	l.run("plan", "cp-3", "--down").want(3, "SurvivorRestarting")
	must(t, l.etcd.Start(t.Context(), l.id("cp-2"), "cp-2"))
	l.run("resume", "cp-2", "--rebooted").want(0, "cp-2 is back")
	l.has(3, "cp-1 cp-2 cp-3")

	l.run("reboot", "cp-3", "--yes", "--reboot-command=false").want(1, "still suspended")
	l.has(3, "cp-1 cp-2 cp-3*")
	kubectl, err := kubetest.Binary("kubectl")
	must(t, err)
	order := filepath.Join(t.TempDir(), "order")
	reboot := fmt.Sprintf(`--reboot-command=echo "$OFFRAMP_NODE" >>%s; %s --kubeconfig %s patch node "$OFFRAMP_NODE" --subresource status -p '{"status": {"nodeInfo": {"bootID": "third"}}}'; exit 255`,
		order, kubectl, l.Kubeconfig)
	l.run("reboot", "--all", "--yes", reboot).want(0)
	if got := strings.Fields(read(t, order)); got[0] != "cp-3" || !slices.Equal(slices.Sorted(slices.Values(got)), []string{"cp-1", "cp-2", "cp-3"}) {
		t.Errorf("rebooted %v, though cp-3 was suspended already", got)
	}
	l.has(3, "cp-1 cp-2 cp-3")
}

func noVoterToSpare(_ *testing.T, l *lab) {
	l.run("suspend", "cp-2", "--yes").want(4, "NoSpareVoter", "--allow-outage")
	l.run("drain", "cp-2", "--dry-run").want(0, "DO NOT", "NoSpareVoter")
	l.has(2, "cp-1 cp-2")
	l.run("suspend", "cp-2", "--yes", "--allow-outage").want(0, "will not work")
	l.has(2, "cp-1 cp-2*")
	l.run("resume", "cp-2").want(0)
	l.has(2, "cp-1 cp-2")
}
