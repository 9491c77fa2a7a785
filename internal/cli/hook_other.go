//go:build !unix

package cli

import "os/exec"

// endGently leaves a cancelled command to be killed, as there is no SIGTERM here.
func endGently(*exec.Cmd, bool) {}
