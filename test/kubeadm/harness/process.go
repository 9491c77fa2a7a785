//go:build kubeadm && linux

package harness

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Processes returns the hub's IDs for the processes of a program on the host, in
// containers or not. It asks nothing of the host, and takes a few milliseconds.
func (h *Host) Processes(program string) (pids []int) {
	cgroup := "/" + filepath.Base(hub.cgroup) + "/" + h.Name + "/"
	entries, _ := os.ReadDir("/proc") // The hub mounted it.
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && runs(pid, program) {
			if strings.Contains(strings.ReplaceAll(procFile(pid, "cgroup"), "\n", "/"), cgroup) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// runs is false for a process that has exited, even before its parent collects it.
func runs(pid int, program string) bool {
	path, _, _ := strings.Cut(procFile(pid, "cmdline"), "\x00")
	return filepath.Base(path) == program
}

// procFile is empty if the process has gone.
func procFile(pid int, name string) string {
	data, _ := os.ReadFile(filepath.Join("/proc", strconv.Itoa(pid), name))
	return string(data)
}
