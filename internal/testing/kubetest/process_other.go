//go:build !linux

package kubetest

import "os/exec"

// Only Linux has a parent-death signal.
func dieWithParent(*exec.Cmd) {}
