//go:build kubeadm && linux

package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/offramp/offramp/internal/testing/kubetest"
)

// Host is one machine on the hub's bridge.
type Host struct {
	// Name is also that of its Node and its etcd member.
	Name    string
	Address string

	number int
	cgroup *os.File
	init   *kubetest.Process
	// Stop cuts the host's link and then kills all that runs on it, as a power cut
	// does: no peer is told. It may be called twice.
	Stop func() error
}

var hostsMade atomic.Int32

// startHost boots a host with a new name and address, and starts containerd on it.
func startHost(ctx context.Context) (_ *Host, err error) {
	if hub.cgroup == "" {
		return nil, errors.New("TestMain must call harness.Main")
	}
	n := int(hostsMade.Add(1))
	h := &Host{Name: fmt.Sprint("cp", n), Address: fmt.Sprint(subnet, 10+n), number: n}
	cgroup := filepath.Join(hub.cgroup, h.Name)
	if err := os.Mkdir(cgroup, 0o755); err != nil {
		return nil, err
	}
	if h.cgroup, err = os.Open(cgroup); err != nil {
		return nil, err
	}
	first := hostRole.command(h.Name)
	first.SysProcAttr = h.inCgroup()
	first.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS |
		syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC | syscall.CLONE_NEWCGROUP
	if h.init, err = kubetest.StartProcess(first, h.log("init")); err != nil {
		return nil, err
	}
	h.Stop = sync.OnceValue(func() error {
		err := ip(exec.Command("ip"), "link delete "+h.Name)
		h.init.Stop()
		return err
	})
	defer func() {
		if err != nil {
			h.init.Stop()
		}
	}()

	if err := h.awaitFile(ctx, h.init, bootedFile); err != nil {
		return nil, err
	}
	err = ip(exec.Command("ip"),
		fmt.Sprintf("link add %s type veth peer name eth0 netns %d", h.Name, h.init.Pid()),
		fmt.Sprintf("link set %s master %s up", h.Name, bridge))
	if err != nil {
		return nil, err
	}
	if err := ip(h.Command(ctx, "ip"), "link set lo up", "address add "+h.Address+"/24 dev eth0", "link set eth0 up"); err != nil {
		return nil, err
	}
	return h, h.startContainerd(ctx)
}

// Command returns a command that runs as root on the host, in a bare environment.
// kubectl and offramp are on its PATH.
func (h *Host) Command(ctx context.Context, args ...string) *exec.Cmd {
	enter := []string{"--target", strconv.Itoa(h.init.Pid()), "--pid", "--net", "--mount", "--uts", "--ipc", "--cgroup"}
	cmd := exec.CommandContext(ctx, "nsenter", append(enter, args...)...)
	// Cancelling kills only nsenter. What it started lives on until the host stops.
	cmd.SysProcAttr, cmd.WaitDelay = h.inCgroup(), time.Second
	return cmd
}

// Server returns the URL of the host's own API server.
func (h *Host) Server() string { return "https://" + h.Address + apiPort }

func (h *Host) inCgroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(h.cgroup.Fd())}
}

// file returns the path by which the hub reaches a file of the host.
func (h *Host) file(path string) string { return fmt.Sprintf("/proc/%d/root%s", h.init.Pid(), path) }

func (h *Host) log(program string) string { return filepath.Join(logDir, h.Name+"-"+program+".log") }

// awaitFile waits for a process to make a file on the host.
func (h *Host) awaitFile(ctx context.Context, maker *kubetest.Process, path string) error {
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, kubetest.Patience, true, func(context.Context) (bool, error) {
		select {
		case <-maker.Exited():
			return false, errors.New("the process has ended")
		default:
			_, err := os.Stat(h.file(path))
			return err == nil, nil
		}
	})
	if err != nil {
		return fmt.Errorf("waiting for %s on %s: %w\n%s", path, h.Name, err, maker.Tail())
	}
	return nil
}

func (h *Host) startContainerd(ctx context.Context) error {
	err := errors.Join(
		render(h.file("/etc/containerd/config.toml"), "containerd.toml", struct{ Image, CNIDir string }{Image, cniDir}),
		render(h.file("/etc/cni/net.d/pods.conflist"), "pods.conflist", struct{ Number int }{h.number}))
	if err != nil {
		return err
	}
	containerd, err := kubetest.StartProcess(h.Command(context.Background(), "containerd"), h.log("containerd"))
	if err != nil {
		return err
	}
	if err := h.awaitFile(ctx, containerd, "/run/containerd/containerd.sock"); err != nil {
		return err
	}
	_, err = output(h.Command(ctx, "ctr", "--namespace", "k8s.io", "images", "import", imagesFile))
	return err
}

// superviseKubelet stands in for the kubelet's systemd unit until the host stops: it
// runs the kubelet whenever kubeadm has written what that needs.
func (h *Host) superviseKubelet() {
	const (
		config     = "/var/lib/kubelet/config.yaml"
		kubeconfig = "/etc/kubernetes/kubelet.conf"
		bootstrap  = "/etc/kubernetes/bootstrap-kubelet.conf"
	)
	exists := func(path string) bool {
		_, err := os.Stat(h.file(path))
		return err == nil
	}
	for {
		select {
		case <-h.init.Exited():
			return
		case <-time.After(200 * time.Millisecond):
		}
		// The file reads KUBELET_KUBEADM_ARGS="FLAG FLAG".
		env, _ := os.ReadFile(h.file("/var/lib/kubelet/kubeadm-flags.env"))
		quoted := strings.Split(string(env), `"`)
		if len(quoted) < 3 || !exists(config) || !exists(kubeconfig) && !exists(bootstrap) {
			continue
		}
		args := append([]string{"kubelet", "--config", config, "--kubeconfig", kubeconfig, "--bootstrap-kubeconfig", bootstrap}, strings.Fields(quoted[1])...)
		if kubelet, err := kubetest.StartProcess(h.Command(context.Background(), args...), h.log("kubelet")); err == nil {
			<-kubelet.Exited()
		}
	}
}
