//go:build linux

package host_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/membership/host"
)

// These tests only read files. Scripts that change a host run in test/kubeadm, on hosts of its own.

// thisNode is a Node whose host is this machine.
func thisNode(t *testing.T) *corev1.Node {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		t.Fatal(err)
	}
	machine, _ := os.ReadFile("/etc/machine-id") // A container may have none.
	node := &corev1.Node{}
	node.Name = "cp-1"
	node.Status.NodeInfo = corev1.NodeSystemInfo{BootID: strings.TrimSpace(string(boot)), MachineID: strings.TrimSpace(string(machine))}
	return node
}

// as is this machine, under a shell that gives that user ID whoever runs the test.
func as(user, shell string) host.Prefix {
	return host.Prefix(`f() { { echo 'id() { echo ` + user + `; }'; cat; } | ` + shell + `; }; f`)
}

var root = as("0", "sh")

// tapped keeps all that is sent to a shell.
type tapped struct {
	host.Access
	sent []string
}

func (a *tapped) Open(ctx context.Context, node *corev1.Node, needs host.Needs) (io.ReadWriteCloser, error) {
	shell, err := a.Access.Open(ctx, node, needs)
	return tap{shell, a}, err
}

type tap struct {
	io.ReadWriteCloser
	*tapped
}

func (t tap) Write(p []byte) (int, error) {
	t.sent = append(t.sent, string(p))
	return t.ReadWriteCloser.Write(p)
}

func write(t *testing.T, name string, content []byte) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFilesArriveWholeAndTheirNamesStayText(t *testing.T) {
	t.Chdir(t.TempDir())
	contents := [][]byte{[]byte("a key\n\n"), {}, bytes.Repeat([]byte{0, 255, '\n'}, 30000), []byte("offramp: exit 1\n")}
	var paths []string
	for i, name := range []string{"$(touch ran)", "a b'c\"d\\", "*", "-x; touch ran"} {
		paths = append(paths, write(t, name, contents[i]))
	}
	for _, shell := range []string{"sh", "bash", "busybox sh"} {
		if _, err := exec.LookPath(strings.Fields(shell)[0]); err != nil {
			continue
		}
		access := &tapped{Access: "echo Welcome; echo a warning >&2; " + as("0", shell)}
		files, err := host.ReadFiles(t.Context(), access, thisNode(t), paths...)
		if err != nil {
			t.Fatalf("%s: %v", shell, err)
		}
		for i := range paths {
			if !bytes.Equal(files[i], contents[i]) || strings.Contains(access.sent[0], paths[i]) {
				t.Errorf("%s: %s arrived changed, or was part of the script", shell, paths[i])
			}
		}
	}
	if _, err := os.Stat("ran"); err == nil {
		t.Error("a file's name was run")
	}
}

func TestAShellThatIsNotProvenIsGivenNothing(t *testing.T) {
	path := write(t, "key", nil)
	for name, c := range map[string]struct {
		change func(*corev1.NodeSystemInfo)
		access host.Prefix
		wrong  bool
		says   string
	}{
		"another machine":         {func(i *corev1.NodeSystemInfo) { i.MachineID = "0123" }, root, true, "machine ID"},
		"a clone of this machine": {func(i *corev1.NodeSystemInfo) { i.BootID = "0123" }, root, true, "boot ID"},
		"a Node that has no IDs":  {func(i *corev1.NodeSystemInfo) { *i = corev1.NodeSystemInfo{} }, root, false, "no boot ID"},
		"another user":            {func(*corev1.NodeSystemInfo) {}, as("1000", "sh"), false, "not root"},
	} {
		node, access := thisNode(t), &tapped{Access: c.access}
		c.change(&node.Status.NodeInfo)
		_, err := host.ReadFiles(t.Context(), access, node, path)
		if !errors.Is(err, host.ErrRefused) || errors.Is(err, host.ErrWrongHost) != c.wrong || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v", name, err)
		}
		if len(access.sent) > 1 {
			t.Errorf("%s: the shell was told to go on", name)
		}
		if here := host.IsHere(node); here != (name == "another user") {
			t.Errorf("%s: IsHere is %t", name, here)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	there, missing := write(t, "there", nil), filepath.Join(t.TempDir(), "missing")
	for _, c := range []struct {
		access host.Prefix
		path   string
		says   string
	}{
		{root, missing, missing + " cannot be read"},
		{root, filepath.Dir(there), "cannot be read"},
		{root, "relative", "not a plain absolute path"},
		{root, "/a/../b", "not a plain absolute path"},
		{root, "/a\n/b", "not a plain absolute path"},
		{"echo no route to it >&2; exit 255;", there, "no route to it"},
	} {
		_, err := host.ReadFiles(t.Context(), c.access, thisNode(t), there, c.path)
		if !errors.Is(err, host.ErrRefused) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%q: got %v, want %q", c.path, err, c.says)
		}
	}
}

// ssh may put a warning in the middle of a line, and then lose its connection.
func TestNoErrorQuotesAFile(t *testing.T) {
	node := thisNode(t)
	info := node.Status.NodeInfo
	broken := host.Prefix(fmt.Sprintf(`printf 'offramp: host 0 %s %s\nofframp: file VVa warning\nVVVV'; exit;`, info.BootID, info.MachineID))
	_, err := host.ReadFiles(t.Context(), broken, node, "/key")
	if err == nil || strings.Contains(err.Error(), "VVVV") {
		t.Errorf("got %v", err)
	}
}

func TestAShellThatHangsEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	access := opened{"cat >/dev/null;", cancel}
	if _, err := host.ReadFiles(ctx, access, thisNode(t), "/key"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// opened calls a function once its shell has started.
type opened struct {
	host.Prefix
	then func()
}

func (o opened) Open(ctx context.Context, node *corev1.Node, needs host.Needs) (io.ReadWriteCloser, error) {
	defer o.then()
	return o.Prefix.Open(ctx, node, needs)
}

func TestAPrefixLearnsOfTheHostOnlyByItsEnvironment(t *testing.T) {
	node := thisNode(t)
	node.Status.Addresses = []corev1.NodeAddress{
		{Type: corev1.NodeExternalIP, Address: "192.0.2.1"},
		{Type: corev1.NodeInternalIP, Address: "-oProxyCommand=x"},
		{Type: corev1.NodeInternalIP, Address: "2001:db8::1"},
	}
	_, err := host.ReadFiles(t.Context(), host.Prefix(`echo "$OFFRAMP_NODE at $OFFRAMP_ADDRESS"; exit;`), node, "/key")
	if err == nil || !strings.HasSuffix(err.Error(), "cp-1 at 2001:db8::1") {
		t.Errorf("got %v", err)
	}
}
