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
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/offramp/offramp/internal/testing/kubetest"
)

// uptime is what a host has from one boot to the next power cut.
type uptime struct {
	init   *kubetest.Process
	cgroup *os.File
	// cutPower takes the link away first, so that no peer is told. It may be called twice.
	cutPower func() error
}

// Reboot cuts the host's power and boots it again, and returns once systemd has started
// the enabled units. /etc, /var/lib and /var/log survive. The boot ID changes.
func (h *Host) Reboot(ctx context.Context) error {
	if h.isStopped() {
		return fmt.Errorf("%s has been destroyed", h.Name)
	}
	if err := h.up.Load().cutPower(); err != nil {
		return err
	}
	return h.powerOn(ctx)
}

func (h *Host) powerOn(ctx context.Context) error {
	path := filepath.Join(hub.cgroup, h.Name)
	if err := os.Mkdir(path, 0o755); err != nil {
		return err
	}
	cgroup, err := os.Open(path)
	if err != nil {
		return err
	}
	up, first := &uptime{cgroup: cgroup}, hostRole.command(strconv.Itoa(h.number))
	first.SysProcAttr = up.inCgroup()
	first.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS |
		syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC | syscall.CLONE_NEWCGROUP
	hold, err := first.StdinPipe()
	if err != nil {
		return err
	}
	if up.init, err = kubetest.StartProcess(first, h.log("init")); err != nil {
		return err
	}
	up.cutPower = sync.OnceValue(func() error {
		err := errors.Join(h.withdrawShell(), ip(exec.Command("ip"), "link delete "+h.Name))
		up.init.Stop()
		return errors.Join(err, removeCgroup(path))
	})
	h.up.Store(up)

	err = errors.Join(h.plugIn(up.init.Pid()), hold.Close())
	if err == nil {
		err = h.awaitSystemd(ctx, up.init)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("booting %s: %w\n%s", h.Name, err, up.init.Tail()), up.cutPower())
	}
	return h.offerShell(up)
}

// plugIn gives the host the same hardware address each time, which its peers may have cached.
func (h *Host) plugIn(init int) error {
	err := ip(exec.Command("ip"),
		fmt.Sprintf("link add %s type veth peer name eth0 address 02:00:00:00:01:%02x netns %d", h.Name, h.number, init),
		fmt.Sprintf("link set %s master %s up", h.Name, bridge))
	if err != nil {
		return err
	}
	return ip(exec.Command("nsenter", "--target", strconv.Itoa(init), "--net", "ip"),
		"link set lo up", "address add "+h.Address+"/24 dev eth0", "link set eth0 up")
}

func (h *Host) awaitSystemd(ctx context.Context, init *kubetest.Process) error {
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, kubetest.Patience, true, func(ctx context.Context) (bool, error) {
		select {
		case <-init.Exited():
			return false, errors.New("process 1 has ended")
		default:
		}
		if _, err := os.Stat(h.file("/run/systemd/private")); err != nil {
			return false, nil
		}
		out, _ := h.Command(ctx, "systemctl", "is-system-running").Output() // It fails for all but "running".
		state := strings.TrimSpace(string(out))
		return state == "running" || state == "degraded", nil
	})
}

func (up *uptime) inCgroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(up.cgroup.Fd())}
}
