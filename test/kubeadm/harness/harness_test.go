//go:build kubeadm && linux

package harness

import (
	"bufio"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/offramp/offramp/internal/testing/kubetest"
)

// hubVariable makes this test binary run its tests in a hub. Otherwise it stays
// outside the namespaces, to see what the machine sees.
const hubVariable = "OFFRAMP_KUBEADM_IN_HUB"

func TestMain(m *testing.M) {
	if os.Getenv(hubVariable) != "" || role(os.Args[0]) == hostRole {
		Main(m)
	}
	os.Exit(m.Run())
}

// againInHub returns the command that runs this one test in a hub.
func againInHub(t *testing.T) *exec.Cmd {
	launcher := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	launcher.Env = append(os.Environ(), hubVariable+"=1")
	launcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return launcher
}

func TestMissingPackagesAreNamed(t *testing.T) {
	dir := t.TempDir()
	// iproute2 also has a program called bridge.
	for _, name := range []string{"bridge", "ip", "iptables", "nsenter", "containerd", "systemctl"} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := missingPackages([]string{dir}, t.TempDir()), []string{"containernetworking-plugins", "runc"}; !slices.Equal(got, want) {
		t.Errorf("missing %v, want %v", got, want)
	}
}

func TestNothingOutlivesAKilledTest(t *testing.T) {
	if hub.cgroup != "" {
		runContainerForEver(t)
	}
	before := machine(t)
	launcher := againInHub(t)
	launcher.Stderr = os.Stderr
	out, err := launcher.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := launcher.Start(); err != nil {
		t.Fatal(err)
	}
	var cgroup, said string
	for lines, found := bufio.NewScanner(out), false; !found; said += lines.Text() + "\n" {
		if !lines.Scan() {
			t.Fatalf("the host did not start:\n%s", said)
		}
		cgroup, found = strings.CutPrefix(lines.Text(), "running in ")
	}
	processes := processesIn(t, cgroup)
	if len(processes) < 4 {
		t.Errorf("%d processes are in %s, want at least init, containerd, a shim and a container", len(processes), cgroup)
	}
	if during := machine(t); during != before {
		t.Errorf("the machine has changed from\n%s\nto\n%s", before, during)
	}

	if err := syscall.Kill(-launcher.Process.Pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	_ = launcher.Wait() // It was killed.
	kubetest.Eventually(t, func() error {
		if _, err := os.Stat(cgroup); err == nil {
			return fmt.Errorf("%s remains", cgroup)
		}
		for _, p := range processes {
			if p.Signal(syscall.Signal(0)) == nil {
				return fmt.Errorf("process %d remains", p.Pid)
			}
		}
		return nil
	})
}

func runContainerForEver(t *testing.T) {
	h, err := StartHost(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if _, err := output(h.Command(t.Context(), "ctr", "--namespace", "k8s.io", "run", "--detach", "--null-io", "--cpu-shares", "0", Image, "pause")); err != nil {
		t.Fatal(err)
	}
	fmt.Println("running in", hub.cgroup)
	<-h.up.Load().init.Exited()
	t.Fatal("the host has stopped")
}

// machine describes what a host must not change.
func machine(t *testing.T) string {
	paths := []string{"/proc/self/mountinfo", "/proc/net/route", "/proc/sys/kernel/hostname", "/etc/hosts", "/etc/resolv.conf",
		"/proc/sys/kernel/core_pattern", "/proc/sys/fs/file-max", "/proc/sys/fs/nr_open"}
	for key := range kubeletSysctls {
		paths = append(paths, "/proc/sys/"+key)
	}
	slices.Sort(paths)
	var all strings.Builder
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		all.Write(data)
	}
	for _, path := range []string{sharedDir, "/etc/kubernetes", "/run/containerd", "/var/lib/containerd", "/opt/containerd",
		"/run/systemd/private", "/dev/char", adminDir + "/multi-user.target.wants/kubelet.service"} {
		_, err := os.Stat(path)
		fmt.Fprintln(&all, path, err)
	}
	return all.String()
}

func processesIn(t *testing.T, cgroup string) (processes []*os.Process) {
	err := filepath.WalkDir(cgroup, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != "cgroup.procs" {
			return err
		}
		pids, err := os.ReadFile(path)
		for field := range strings.FieldsSeq(string(pids)) {
			pid, _ := strconv.Atoi(field) // The kernel wrote it.
			p, _ := os.FindProcess(pid)   // This cannot fail on Linux.
			processes = append(processes, p)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return processes
}
