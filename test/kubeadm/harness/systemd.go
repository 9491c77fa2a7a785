//go:build kubeadm && linux

package harness

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

const (
	systemd = "/lib/systemd/systemd"
	// unitDir holds what packages would install, and adminDir what systemctl changes.
	unitDir  = "/lib/systemd/system"
	adminDir = "/etc/systemd/system"
)

// services are enabled on a new host.
var services = []string{"containerd.service", "kubelet.service"}

// targets are empty. They exist for other units to refer to.
var targets = []string{"sysinit", "basic", "local-fs", "network", "network-online", "timers", "multi-user", "shutdown"}

// installUnits covers the machine's units, generators and presets, which would set up
// its devices and its kernel, and installs ours.
func installUnits() error {
	for _, lib := range []string{"/lib", "/usr/lib", "/usr/local/lib"} {
		paths, _ := filepath.Glob(lib + "/systemd/system*") // The pattern is valid.
		for _, path := range paths {
			if info, err := os.Stat(path); err != nil || !info.IsDir() {
				continue
			}
			if err := mountAll(tmpfs(path)); err != nil {
				return err
			}
		}
	}
	errs := []error{
		render(unitDir+"/service.d/log.conf", "every-service.conf", struct{}{}),
		os.Symlink("multi-user.target", unitDir+"/default.target"),
	}
	for _, name := range targets {
		errs = append(errs, writeFile(filepath.Join(unitDir, name+".target"), []byte("[Unit]\n"))) // An empty file would mask it.
	}
	for _, name := range services {
		errs = append(errs, render(filepath.Join(unitDir, name), name, struct{ BinDir string }{binDir}))
	}
	return errors.Join(errs...)
}

func enableServices() error {
	const wants = adminDir + "/multi-user.target.wants"
	errs := []error{os.MkdirAll(wants, 0o755)}
	for _, name := range services {
		errs = append(errs, os.Symlink(filepath.Join(unitDir, name), filepath.Join(wants, name)))
	}
	return errors.Join(errs...)
}

// becomeSystemd returns only if it fails. Told that it is in a container, systemd leaves
// the clock, the console and the kernel's modules alone.
func becomeSystemd() error {
	return syscall.Exec(systemd, []string{systemd, "--log-target=kmsg"}, []string{"container=offramp"})
}
