//go:build kubeadm && linux

package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// OnHost is on the hub's PATH, in place of ssh: "on-host ADDRESS_OR_NAME sh" is a root
// shell on that host.
const OnHost = "on-host"

// runningDir tells [OnHost] the process 1 and the cgroup of each host that has power.
const runningDir = "/run/running"

func installOnHost() error {
	path := filepath.Join(binDir, OnHost)
	values := struct{ RunningDir, Path, Namespaces string }{runningDir, hubPath, strings.Join(namespaces, " ")}
	return errors.Join(render(path, "on-host.sh", values), os.Chmod(path, 0o755))
}

func (h *Host) offerShell(up *uptime) error {
	entry := fmt.Appendln(nil, up.init.Pid(), up.cgroup.Name())
	return errors.Join(writeFile(filepath.Join(runningDir, h.Name), entry), writeFile(filepath.Join(runningDir, h.Address), entry))
}

func (h *Host) withdrawShell() error {
	return errors.Join(os.RemoveAll(filepath.Join(runningDir, h.Name)), os.RemoveAll(filepath.Join(runningDir, h.Address)))
}
