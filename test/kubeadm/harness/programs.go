//go:build kubeadm && linux

package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/internal/testing/tool"
)

const (
	systemPath = "/usr/sbin:/usr/bin:/sbin:/bin"
	cniDir     = "/usr/lib/cni"
)

// debianPackages names a program from each package that the harness needs.
var debianPackages = map[string]string{
	"containerd":                  "containerd",
	"containernetworking-plugins": "bridge",
	"iproute2":                    "ip",
	"iptables":                    "iptables",
	"runc":                        "runc",
	"systemd":                     "systemctl",
	"util-linux":                  "nsenter",
}

// staticPods are also the names of their programs.
var staticPods = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}

// findPrograms returns the paths of the programs that are not the system's, by name.
// Its error names everything that is missing.
func findPrograms() (map[string]string, error) {
	var problems []error
	if os.Geteuid() != 0 {
		problems = append(problems, errors.New("making namespaces needs root"))
	}
	if missing := missingPackages(filepath.SplitList(systemPath), cniDir); len(missing) > 0 {
		problems = append(problems, fmt.Errorf("packages are missing; run: apt-get install %s", strings.Join(missing, " ")))
	}
	programs := map[string]string{}
	for _, name := range append([]string{"etcdctl", "kubeadm", "kubectl", "kubelet", "offramp"}, staticPods...) {
		path, err := findProgram(name)
		programs[name], problems = path, append(problems, err)
	}
	return programs, errors.Join(problems...)
}

func findProgram(name string) (string, error) {
	switch name {
	case "etcd":
		return tool.Find("etcd-3.6")
	case "etcdctl":
		return tool.Find(name)
	case "offramp":
		if path := os.Getenv("OFFRAMP_BIN"); path != "" {
			return exec.LookPath(path)
		}
		return tool.Find(name)
	}
	return kubetest.Binary(name)
}

func missingPackages(path []string, plugins string) (missing []string) {
	for name, program := range debianPackages {
		dirs := path
		if name == "containernetworking-plugins" {
			dirs = []string{plugins}
		}
		installed := slices.ContainsFunc(dirs, func(dir string) bool {
			_, err := exec.LookPath(filepath.Join(dir, program))
			return err == nil
		})
		if !installed {
			missing = append(missing, name)
		}
	}
	slices.Sort(missing)
	return missing
}
