package etcdtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Tool finds a program such as "etcd-3.6", for [Options.Binary]. It looks in the folder
// $OFFRAMP_TOOLS or, if that is unset, in .bin beside the nearest go.mod.
func Tool(name string) (string, error) {
	dir := os.Getenv("OFFRAMP_TOOLS")
	if dir == "" {
		root, err := os.Getwd()
		if err != nil {
			return "", err
		}
		for ; root != filepath.Dir(root); root = filepath.Dir(root) {
			if _, err := os.Stat(filepath.Join(root, "go.mod")); err == nil {
				break
			}
		}
		dir = filepath.Join(root, ".bin")
	}
	path, err := filepath.Abs(filepath.Join(dir, name))
	if err == nil {
		_, err = exec.LookPath(path)
	}
	if err != nil {
		return "", fmt.Errorf("finding %s (build it, or set $OFFRAMP_TOOLS to its folder): %w", name, err)
	}
	return path, nil
}
