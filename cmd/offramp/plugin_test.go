//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestTimeoutEndsTheWaitForACredentialPlugin(t *testing.T) {
	t.Parallel()
	// The plugin waits for as long as its file exists. It closes its output, or we would wait for that.
	dir := t.TempDir()
	waiting := write(t, filepath.Join(dir, "waiting"), "")
	defer os.Remove(waiting)
	kubeconfig := write(t, filepath.Join(dir, "kubeconfig"), fmt.Sprintf(`
apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]
users:
- name: u
  user:
    exec:
      apiVersion: client.authentication.k8s.io/v1
      interactiveMode: Never
      command: sh
      args: [-c, 'exec 2>&-; while [ -e %s ]; do sleep 0.2; done']
`, waiting))
	flags := []string{"cp-1", "--kubeconfig", kubeconfig, "--host-root", dir, "--timeout=1s"}
	run(t, append([]string{"remove", "--yes", "--nodes-only"}, flags...)...).want(3, "credential plugin")
	run(t, "plan", "cp-1", "--kubeconfig", kubeconfig, "--request-timeout=1s", "--etcd-endpoints=http://127.0.0.1:1").want(3, "NOT CHECKED  Nodes")
	run(t, append([]string{"drain"}, flags...)...).want(1, "credential plugin")
}
