// Package tool finds the programs that this repository's tests run.
package tool

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Find returns the path of a program such as "etcd-3.6". It looks in the folder
// $OFFRAMP_TOOLS or, if that is unset, in .bin beside the nearest go.mod.
func Find(name string) (string, error) {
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
