//go:build kubeadm && linux

package harness

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"k8s.io/apimachinery/pkg/util/uuid"
)

// bootIDFile stands in for the kernel's, which does not change when a host boots.
const bootIDFile = "/run/boot_id"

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

// boot is process 1 of a host. It gives the host files of its own, and then becomes systemd.
func boot(number string) error {
	n, err := strconv.Atoi(number)
	if err != nil || os.Getpid() != 1 {
		return errors.New("a host must have a number, and be process 1 of new namespaces")
	}
	h := newHost(n)
	if err := syscall.Sethostname([]byte(h.Name)); err != nil {
		return err
	}
	for _, step := range []func() error{h.mountFiles, mountKernel, mountDevices, installUnits} {
		if err := step(); err != nil {
			return err
		}
	}
	// The kubelet and containerd pass mounts on to containers.
	if err := mountAll(mount{target: "/", flags: syscall.MS_SHARED | syscall.MS_REC}); err != nil {
		return err
	}
	// The hub closes this once the host has its address.
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	return becomeSystemd()
}

// mountFiles puts all that a host writes into memory, and makes the machine's root read-only.
func (h *Host) mountFiles() error {
	_, err := os.Stat(h.disk())
	firstBoot := errors.Is(err, fs.ErrNotExist)
	logs, state := filepath.Join(logDir, h.Name), h.disk()+"/var/lib"
	// The working directory keeps the hub's folder in reach once /run is covered.
	errs := []error{os.MkdirAll(logs, 0o755), os.MkdirAll(state, 0o755), os.Chdir(sharedDir)}
	mounts := []mount{readOnly("/"), bind(logs, "/var/log"), bind(state, "/var/lib")}
	for _, dir := range []string{"/etc", "/usr/libexec"} {
		upper, work := h.disk()+"/upper"+dir, h.disk()+"/work"+dir
		errs = append(errs, os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755))
		mounts = append(mounts, mount{"overlay", dir, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", dir, upper, work)})
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := mountAll(append(mounts, tmpfs("/run"), bind(".", sharedDir), tmpfs("/opt"), tmpfs("/tmp"))...); err != nil || !firstBoot {
		return err
	}
	return h.configure()
}

// configure fills in the /etc of a new host.
func (h *Host) configure() error {
	// The machine may be a node itself, and its files may be links that lead out of the overlay.
	for _, path := range []string{"cni", "containerd", "kubernetes", "systemd", "hostname", "hosts", "machine-id", "resolv.conf"} {
		if err := os.RemoveAll("/etc/" + path); err != nil {
			return err
		}
	}
	return errors.Join(
		os.MkdirAll("/etc/kubernetes/manifests", 0o755),
		writeFile("/etc/hostname", []byte(h.Name+"\n")),
		writeFile("/etc/hosts", []byte("127.0.0.1 localhost\n")),
		writeFile("/etc/machine-id", fmt.Appendf(nil, "%032x\n", h.Name)),
		writeFile("/etc/resolv.conf", nil),
		render("/etc/containerd/config.toml", "containerd.toml", struct{ Image, CNIDir string }{Image, cniDir}),
		render("/etc/cni/net.d/pods.conflist", "pods.conflist", struct{ Number int }{h.number}),
		writeBaseSpec(),
		enableServices())
}

// writeBaseSpec has each container, which gets a /proc of its own, shown the host's boot ID too.
func writeBaseSpec() error {
	usual, err := exec.Command("ctr", "oci", "spec").Output()
	if err != nil {
		return fmt.Errorf("asking ctr for its default spec: %w", err)
	}
	hooks := fmt.Sprintf(`{"hooks": {"createContainer": [{"path": "/bin/mount", "args": ["mount", "--bind", %q, "proc/sys/kernel/random/boot_id"]}]},`, bootIDFile)
	return writeFile("/etc/containerd/spec.json", bytes.Replace(usual, []byte("{"), []byte(hooks), 1))
}

// mountDevices leaves a host none of the machine's disks or consoles, nor its kernel's log.
func mountDevices() error {
	const dev = "/run/dev"
	mounts := []mount{tmpfs(dev), tmpfs(dev + "/shm"), {"devpts", dev + "/pts", "devpts", 0, "newinstance,ptmxmode=666"}}
	for _, name := range []string{"full", "null", "random", "tty", "urandom", "zero"} {
		mounts = append(mounts, bind("/dev/"+name, dev+"/"+name))
	}
	if err := mountAll(append(mounts, mount{source: dev, target: "/dev", flags: syscall.MS_MOVE})...); err != nil {
		return err
	}
	// The kubelet must be able to open /dev/kmsg, and systemd writes there, from the top at each boot.
	const log = "/var/log/systemd.log"
	return errors.Join(os.Symlink("pts/ptmx", "/dev/ptmx"), writeFile(log, nil), os.Symlink(log, "/dev/kmsg"))
}

// mountKernel leaves a host able to change only its own cgroups and network settings.
func mountKernel() error {
	mounts := []mount{
		{"proc", "/proc", "proc", 0, ""},
		{"sysfs", "/sys", "sysfs", syscall.MS_RDONLY, ""},
		{"cgroup2", "/sys/fs/cgroup", "cgroup2", 0, ""},
		bind("/proc/sys/net", "/proc/sys/net"), bind("/proc/sys", "/proc/sys"), readOnly("/proc/sys"),
	}
	if err := writeFile(bootIDFile, []byte(uuid.NewUUID()+"\n")); err != nil {
		return err
	}
	mounts = append(mounts, bind(bootIDFile, "/proc/sys/kernel/random/boot_id"))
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
