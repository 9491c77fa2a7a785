//go:build unix

package cli

import (
	"os/exec"
	"syscall"
)

// endGently has a cancelled command sent SIGTERM, with its children if it may have a
// process group of its own.
func endGently(cmd *exec.Cmd, ownGroup bool) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: ownGroup}
	cmd.Cancel = func() error {
		if ownGroup {
			return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM)
		}
		return cmd.Process.Signal(syscall.SIGTERM)
	}
}
