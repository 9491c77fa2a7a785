//go:build kubeadm && linux

package harness

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/offramp/offramp/internal/testing/kubetest"
)

// inHub reports whether the test is in a hub. If it is not, it has now been run in one.
func inHub(t *testing.T) bool {
	if hub.cgroup != "" {
		return true
	}
	_, err := output(againInHub(t))
	check(t, err)
	return false
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shell gives a script to a host by way of OnHost, and compares the words that it prints.
func shell(t *testing.T, host, script, want string) error {
	cmd := exec.CommandContext(t.Context(), OnHost, host, "sh", "-e")
	cmd.Stdin = strings.NewReader(script)
	out, err := output(cmd)
	if got := strings.Join(strings.Fields(out), " "); err == nil && got != want {
		return fmt.Errorf("%s\nprinted %q, want %q", script, got, want)
	}
	return err
}

func TestABareHostRunsOnlyOurUnits(t *testing.T) {
	if !inHub(t) {
		return
	}
	h, err := StartHost(t.Context())
	check(t, err)
	check(t, shell(t, h.Name, "hostname; cat /proc/1/comm; systemctl get-default", h.Name+" systemd multi-user.target"))
	check(t, shell(t, h.Address, "systemctl list-unit-files --type service,socket,timer --no-legend | cut -d' ' -f1", strings.Join(services, " ")))
	check(t, shell(t, h.Name, "echo 'echo ran' >/run/job; systemd-run --quiet --no-block --unit job /bin/sh /run/job", ""))
	kubetest.Eventually(t, func() error { return shell(t, h.Name, "cat /var/log/job.log", "ran") })

	check(t, h.Stop())
	if cmd := exec.CommandContext(t.Context(), OnHost, h.Name, "true"); cmd.Run() == nil || cmd.ProcessState.ExitCode() != 255 {
		t.Errorf("on a stopped host a command ended with %v, want status 255", cmd.ProcessState)
	}
	if h.Reboot(t.Context()) == nil {
		t.Error("a stopped host booted again")
	}
}

func TestARebootKeepsTheDiskAndTheCluster(t *testing.T) {
	if !inHub(t) {
		return
	}
	c, err := Start(t.Context())
	check(t, err)
	h := c.Hosts()[0]
	const folders = "/etc /run /var/lib /var/log"
	check(t, shell(t, h.Name, "for d in "+folders+"; do cp /etc/machine-id $d/mark; done", ""))

	check(t, h.Reboot(t.Context()))
	check(t, shell(t, h.Address, "for d in "+folders+"; do if cmp -s /etc/machine-id $d/mark; then echo $d; fi; done", "/etc /var/lib /var/log"))
	if !slices.Contains(c.Hosts(), h) {
		t.Error("the host has left the cluster")
	}
	check(t, c.AwaitReady(t.Context()))

	check(t, shell(t, h.Name, "systemctl --quiet disable kubelet", ""))
	check(t, h.Reboot(t.Context()))
	check(t, shell(t, h.Name, "systemctl is-active containerd kubelet", "active inactive"))
}
