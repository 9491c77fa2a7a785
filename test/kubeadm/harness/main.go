//go:build kubeadm && linux

// Package harness runs real kubeadm control planes (systemd, kubelet, containerd,
// stacked etcd) in Linux namespaces. It needs root, but no registry or network. systemd
// must be installed, but need not run the machine.
//
// The test binary runs itself in four roles, each the child of the one before:
//
//	launcher  what "go test" starts; it only waits
//	keeper    outlives the launcher, to end the hub and remove the cgroups
//	hub       runs the tests, as process 1 of new PID, mount and network namespaces
//	host      process 1 of one machine, in namespaces nested in the hub's; it becomes systemd
//
// When the hub ends the kernel ends every process below it, and with them go all
// mounts, links and files. The hub has no route out.
//
// Logs are lost with the rest, unless $OFFRAMP_LOGS names a folder for them. Each
// service of a host writes to /var/log/NAME.log, which is HOST/NAME.log there.
//
// There is no kube-proxy, DNS, pod traffic between hosts, volume, resource limit,
// journal or D-Bus daemon, and etcd's data is in memory.
package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// role is the name under which the test binary runs itself.
type role string

const (
	keeperRole role = "offramp-kubeadm-keeper"
	hubRole    role = "offramp-kubeadm-hub"
	hostRole   role = "offramp-kubeadm-host"
)

// Main must be the whole of TestMain. It runs the tests in the hub, and exits.
func Main(m *testing.M) {
	var code int
	var err error
	switch role(os.Args[0]) {
	case keeperRole:
		code, err = keep()
	case hubRole:
		if err = enterHub(); err == nil {
			code = m.Run()
		}
	case hostRole:
		err = boot(os.Args[1])
	default:
		code, err = launch()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "kubeadm harness:", err)
		code = 1
	}
	os.Exit(code)
}

func (r role) command(args ...string) *exec.Cmd {
	return &exec.Cmd{Path: "/proc/self/exe", Args: append([]string{string(r)}, args...), Stdout: os.Stdout, Stderr: os.Stderr}
}

// exitCode passes on the status of a child that has already said what went wrong.
func exitCode(err error) (int, error) {
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}

// output runs cmd, and puts what it printed into any error.
func output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, out)
	}
	return string(out), err
}
