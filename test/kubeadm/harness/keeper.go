//go:build kubeadm && linux

package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/offramp/offramp/internal/testing/kubetest"
)

const (
	// cgroupVariable tells the hub under which cgroup its hosts go.
	cgroupVariable = "OFFRAMP_KUBEADM_CGROUP"
	cgroupPattern  = "offramp-kubeadm-*"
)

// launch runs the keeper in a session of its own, out of reach of a signal to our
// process group. However we end, its standard input closes.
func launch() (int, error) {
	if _, err := findPrograms(); err != nil {
		return 0, err
	}
	keeper := keeperRole.command(os.Args[1:]...)
	keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if _, err := keeper.StdinPipe(); err != nil {
		return 0, err
	}
	return exitCode(keeper.Run())
}

// keep runs the hub until it or the launcher ends, and then removes the cgroups,
// which alone do not go with the namespaces.
func keep() (code int, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	ctx, orphaned := context.WithCancel(ctx)
	go func() {
		defer orphaned()
		_, _ = io.Copy(io.Discard, os.Stdin) // An error means the same as the end.
	}()

	cgroup, err := newCgroup()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, removeCgroup(cgroup.Name()), cgroup.Close()) }()

	hub := hubRole.command(os.Args[1:]...)
	hub.Env = append(os.Environ(), cgroupVariable+"="+cgroup.Name())
	hub.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET,
		// Unlike a clone, this also makes every mount private.
		Unshareflags: syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
	}
	runtime.LockOSThread() // The death signal follows the thread that forked.
	if err := hub.Start(); err != nil {
		return 0, fmt.Errorf("making namespaces: %w", err)
	}
	context.AfterFunc(ctx, func() { _ = hub.Process.Kill() }) // It may have ended already.
	if err := hub.Wait(); ctx.Err() == nil {
		return exitCode(err)
	}
	return 1, nil
}

// newCgroup makes a child of our own cgroup, and locks it for as long as it is open.
// One that is not locked was left by a keeper that was itself killed, and is removed.
func newCgroup() (*os.File, error) {
	parent, err := ownCgroup()
	if err != nil {
		return nil, err
	}
	turn, err := lock(parent, syscall.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer turn.Close()
	others, _ := filepath.Glob(filepath.Join(parent, cgroupPattern)) // The pattern is valid.
	for _, other := range others {
		if stale, err := lock(other, syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			if err := errors.Join(removeCgroup(other), stale.Close()); err != nil {
				return nil, err
			}
		}
	}
	path, err := os.MkdirTemp(parent, cgroupPattern)
	if err != nil {
		return nil, fmt.Errorf("making a cgroup: %w", err)
	}
	return lock(path, syscall.LOCK_EX)
}

func ownCgroup() (string, error) {
	mount, err := output(exec.Command("findmnt", "--first-only", "--noheadings", "--types", "cgroup2", "--output", "TARGET"))
	if err != nil {
		return "", fmt.Errorf("cgroup2 must be mounted: %w", err)
	}
	memberships, err := os.ReadFile("/proc/self/cgroup")
	_, own, _ := strings.Cut("\n"+string(memberships), "\n0::")
	return filepath.Join(strings.TrimSpace(mount), strings.TrimSpace(own)), err
}

func lock(path string, how int) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// removeCgroup removes a tree of cgroups, each once its last process has gone.
func removeCgroup(path string) error {
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := removeCgroup(filepath.Join(path, entry.Name())); err != nil {
				return err
			}
		}
	}
	_ = wait.PollUntilContextTimeout(context.Background(), 20*time.Millisecond, kubetest.Patience, true, func(context.Context) (bool, error) {
		err = os.Remove(path)
		return !errors.Is(err, syscall.EBUSY), nil
	})
	return err
}
