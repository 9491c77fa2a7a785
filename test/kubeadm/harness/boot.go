//go:build kubeadm && linux

package harness

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

// bootedFile appears on a host once its mounts are in place.
const bootedFile = "/run/booted"

// kubeletSysctls are machine-wide, and the kubelet will not run with other values.
// It is shown plain files in their place.
var kubeletSysctls = map[string]string{
	"kernel/keys/root_maxbytes": "25000000",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
}

// boot is process 1 of a host. It gives the host files of its own, and then only
// collects orphans.
func boot(name string) error {
	if os.Getpid() != 1 {
		return errors.New("a host must be process 1 of new namespaces")
	}
	signal.Ignore(syscall.SIGCHLD) // The kernel then reaps for us.
	if err := syscall.Sethostname([]byte(name)); err != nil {
		return err
	}
	if err := mountFiles(name); err != nil {
		return err
	}
	if err := mountKernel(); err != nil {
		return err
	}
	// The kubelet and containerd pass mounts on to containers.
	if err := mountAll(mount{target: "/", flags: syscall.MS_SHARED | syscall.MS_REC}); err != nil {
		return err
	}
	if err := writeFile(bootedFile, nil); err != nil {
		return err
	}
	for {
		time.Sleep(time.Hour)
	}
}

// mountFiles puts all that a host writes into memory, and makes the machine's root read-only.
func mountFiles(name string) error {
	// The working directory keeps the hub's folder in reach once /run is covered.
	logs := filepath.Join(logDir, name)
	if err := errors.Join(os.MkdirAll(logs, 0o755), os.Chdir(sharedDir)); err != nil {
		return err
	}
	err := mountAll(readOnly("/"), tmpfs("/run"), bind(".", sharedDir), bind(logs, "/var/log"), tmpfs("/var/lib"), tmpfs("/opt"), tmpfs("/tmp"))
	if err != nil {
		return err
	}
	for _, dir := range []string{"/etc", "/usr/libexec"} {
		upper, work := "/run/upper"+dir, "/run/work"+dir
		if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755)); err != nil {
			return err
		}
		if err := mountAll(mount{"overlay", dir, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", dir, upper, work)}); err != nil {
			return err
		}
	}
	// The machine may be a node itself, and its files may be links that lead out of the overlay.
	for _, path := range []string{"cni", "containerd", "kubernetes", "hosts", "machine-id", "resolv.conf"} {
		if err := os.RemoveAll("/etc/" + path); err != nil {
			return err
		}
	}
	return errors.Join(
		os.MkdirAll("/etc/kubernetes/manifests", 0o755),
		writeFile("/etc/hosts", []byte("127.0.0.1 localhost\n")),
		writeFile("/etc/machine-id", fmt.Appendf(nil, "%032x\n", name)),
		writeFile("/etc/resolv.conf", nil))
}

// mountKernel leaves a host able to change only its own cgroups and network settings.
func mountKernel() error {
	mounts := []mount{
		{"proc", "/proc", "proc", 0, ""},
		{"sysfs", "/sys", "sysfs", syscall.MS_RDONLY, ""},
		{"cgroup2", "/sys/fs/cgroup", "cgroup2", 0, ""},
		bind("/proc/sys/net", "/proc/sys/net"), bind("/proc/sys", "/proc/sys"), readOnly("/proc/sys"),
	}
	for key, value := range kubeletSysctls {
		if err := writeFile("/run/sysctl/"+key, []byte(value+"\n")); err != nil {
			return err
		}
		mounts = append(mounts, bind("/run/sysctl/"+key, "/proc/sys/"+key))
	}
	// Covered but still listed, the machine's cgroup mounts would mislead the kubelet.
	if err := syscall.Unmount("/sys", syscall.MNT_DETACH); err != nil {
		return fmt.Errorf("unmounting /sys: %w", err)
	}
	return mountAll(mounts...)
}
