//go:build kubeadm && linux

package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"
)

// namespaces are nsenter's flags for all that a host has of its own.
var namespaces = []string{"--pid", "--net", "--mount", "--uts", "--ipc", "--cgroup"}

// Host is one machine on the hub's bridge.
type Host struct {
	// Name is also that of its Node and its etcd member.
	Name    string
	Address string

	number  int
	up      atomic.Pointer[uptime]
	stopped atomic.Bool
}

var hostsMade atomic.Int32

func newHost(number int) *Host {
	return &Host{Name: fmt.Sprint("cp", number), Address: fmt.Sprint(subnet, 10+number), number: number}
}

// StartHost boots a host with a new name and address, which is in no cluster. Its
// containerd runs and has the images. Its kubelet keeps failing until kubeadm configures it.
func StartHost(ctx context.Context) (*Host, error) {
	if hub.cgroup == "" {
		return nil, errors.New("TestMain must call harness.Main")
	}
	h := newHost(int(hostsMade.Add(1)))
	if err := h.powerOn(ctx); err != nil {
		return nil, err
	}
	if _, err := output(h.Command(ctx, "ctr", "--namespace", "k8s.io", "images", "import", imagesFile)); err != nil {
		return nil, errors.Join(err, h.Stop())
	}
	return h, nil
}

// Stop destroys the host. It begins with a power cut: no peer is told. It may be called twice.
func (h *Host) Stop() error {
	h.stopped.Store(true)
	return errors.Join(h.up.Load().cutPower(), os.RemoveAll(h.disk()))
}

// Command returns a command that runs as root on the host, in a bare environment.
// kubectl, etcdctl and offramp are on its PATH.
func (h *Host) Command(ctx context.Context, args ...string) *exec.Cmd {
	up := h.up.Load()
	cmd := exec.CommandContext(ctx, "nsenter", slices.Concat([]string{"--target", strconv.Itoa(up.init.Pid())}, namespaces, args)...)
	// Cancelling kills only nsenter. What it started lives on until the host stops.
	cmd.SysProcAttr, cmd.WaitDelay = up.inCgroup(), time.Second
	return cmd
}

// Server returns the URL of the host's own API server.
func (h *Host) Server() string { return "https://" + h.Address + apiPort }

func (h *Host) isStopped() bool { return h.stopped.Load() }

// file returns the path by which the hub reaches a file of the host.
func (h *Host) file(path string) string {
	return fmt.Sprintf("/proc/%d/root%s", h.up.Load().init.Pid(), path)
}

// disk is the hub's folder for what the host keeps through a power cut.
func (h *Host) disk() string { return filepath.Join("/run/disks", h.Name) }

func (h *Host) log(program string) string { return filepath.Join(logDir, h.Name+"-"+program+".log") }
