package host

import (
	"fmt"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// A host is known by two IDs, as neither will do alone. Virtual machines cloned from one
// image share a machine ID, and containers that serve as hosts share a boot ID.
const (
	bootIDFile    = "/proc/sys/kernel/random/boot_id"
	machineIDFile = "/etc/machine-id"
)

func checkIdentifiable(node *corev1.Node) error {
	if node.Status.NodeInfo.BootID == "" {
		return refusedf("the Node gives no boot ID, so nothing could prove which host it is")
	}
	return nil
}

// checkGreeting takes a shell's user ID, boot ID and machine ID.
func checkGreeting(greeting string, node *corev1.Node) error {
	user, ids, _ := strings.Cut(greeting, " ")
	boot, machine, _ := strings.Cut(ids, " ")
	if err := checkIDs(boot, machine, node); err != nil {
		return err
	}
	if user != "0" {
		return refusedf("the shell is not root's")
	}
	return nil
}

func checkIDs(boot, machine string, node *corev1.Node) error {
	switch info := node.Status.NodeInfo; {
	case info.MachineID != "" && machine != info.MachineID:
		return Refused(fmt.Errorf("%w: its machine ID is not the Node's", ErrWrongHost))
	case info.BootID == "" || boot != info.BootID:
		return Refused(fmt.Errorf("%w, or has just restarted: its boot ID is not the Node's", ErrWrongHost))
	}
	return nil
}

// IsHere reports whether this machine is the Node's host, and so whether [Local] leads to it.
func IsHere(node *corev1.Node) bool {
	read := func(path string) string {
		data, _ := os.ReadFile(path) // What is missing matches nothing.
		return strings.TrimSpace(string(data))
	}
	return checkIDs(read(bootIDFile), read(machineIDFile), node) == nil
}
