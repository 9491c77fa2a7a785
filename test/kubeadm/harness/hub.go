//go:build kubeadm && linux

package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// These are on a tmpfs that only the hub and its hosts see.
const (
	sharedDir  = "/run/offramp"
	binDir     = sharedDir + "/bin"
	logDir     = sharedDir + "/logs"
	patchDir   = sharedDir + "/patches"
	imagesFile = sharedDir + "/images.tar"
)

const hubPath = binDir + ":" + systemPath

const (
	bridge     = "hub0"
	subnet     = "172.30.0."
	hubAddress = subnet + "1"
)

// hub is set once the process is in its namespaces. Without it no host starts.
var hub struct {
	cgroup string
	// version is that of Kubernetes.
	version string
}

// enterHub furnishes the hub's namespaces. From then on the PATH leads to kubectl,
// etcdctl, offramp and [OnHost], and nothing of the caller's kubeconfig or proxies is left
// in the environment.
func enterHub() error {
	if os.Getpid() != 1 {
		return errors.New("the hub must be process 1 of new namespaces")
	}
	programs, err := findPrograms()
	if err != nil {
		return err
	}
	mounts := []mount{{"proc", "/proc", "proc", 0, ""}, tmpfs("/run"), tmpfs(logDir)}
	for name, path := range programs {
		mounts = append(mounts, bind(path, filepath.Join(binDir, name)))
	}
	if kept := os.Getenv("OFFRAMP_LOGS"); kept != "" {
		if err := os.MkdirAll(kept, 0o700); err != nil {
			return err
		}
		mounts = append(mounts, bind(kept, logDir))
	}
	if err := mountAll(mounts...); err != nil {
		return err
	}
	if err := buildPause(); err != nil {
		return err
	}

	cgroup := os.Getenv(cgroupVariable)
	os.Clearenv()
	if err := errors.Join(os.Setenv("PATH", hubPath), os.Setenv("HOME", "/run"), os.Setenv("TMPDIR", "/run")); err != nil {
		return err
	}
	version, err := output(exec.Command("kubeadm", "version", "--output", "short"))
	if err != nil {
		return err
	}
	hub.cgroup, hub.version = cgroup, strings.TrimSpace(version)
	if err := errors.Join(writeImages(), writePatches(), installOnHost()); err != nil {
		return err
	}
	return ip(exec.Command("ip"),
		"link set lo up",
		"link add "+bridge+" address 02:00:00:00:00:01 type bridge", // Or it changes as hosts come and go.
		"address add "+hubAddress+"/24 dev "+bridge,
		"link set "+bridge+" up")
}

// ip gives a batch of requests to cmd, which runs ip in some network namespace.
func ip(cmd *exec.Cmd, requests ...string) error {
	cmd.Args, cmd.Stdin = append(cmd.Args, "-batch", "-"), strings.NewReader(strings.Join(requests, "\n")+"\n")
	_, err := output(cmd)
	return err
}

// mount holds the arguments of mount(2).
type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func tmpfs(target string) mount { return mount{"tmpfs", target, "tmpfs", 0, "mode=755"} }

func bind(source, target string) mount {
	return mount{source, target, "", syscall.MS_BIND | syscall.MS_REC, ""}
}

func readOnly(target string) mount {
	return mount{"", target, "", syscall.MS_BIND | syscall.MS_REMOUNT | syscall.MS_RDONLY, ""}
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		err := m.makeTarget()
		if err == nil {
			err = syscall.Mount(m.source, m.target, m.kind, m.flags, m.options)
		}
		if err != nil {
			return fmt.Errorf("mounting %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

// makeTarget makes a mount point, but only under /run, which is ours.
func (m mount) makeTarget() error {
	if !strings.HasPrefix(m.target, "/run/") {
		return nil
	}
	if source, err := os.Stat(m.source); err == nil && !source.IsDir() {
		return writeFile(m.target, nil)
	}
	return os.MkdirAll(m.target, 0o755)
}

func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}
