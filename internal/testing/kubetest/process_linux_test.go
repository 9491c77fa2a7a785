package kubetest

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// The test binary plays a parent that crashes, and its child. The child holds a
// pipe, which closes only when it dies.
func TestAChildDiesWithItsParent(t *testing.T) {
	const role = "KUBETEST_ROLE"
	play := func(part string, pipe *os.File) *exec.Cmd {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env, cmd.ExtraFiles = append(os.Environ(), role+"="+part), []*os.File{pipe}
		return cmd
	}
	switch os.Getenv(role) {
	case "parent":
		if _, err := StartProcess(play("child", os.NewFile(3, "pipe")), os.DevNull); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * Patience)
		return
	case "child":
		_, _ = os.NewFile(3, "pipe").WriteString("started\n")
		time.Sleep(2 * Patience)
		return
	}

	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	parent, err := StartProcess(play("parent", w), filepath.Join(t.TempDir(), "log"))
	_ = w.Close()
	if err != nil {
		t.Fatal(err)
	}
	defer parent.Stop()
	_ = r.SetReadDeadline(time.Now().Add(Patience))
	if _, err := bufio.NewReader(r).ReadString('\n'); err != nil {
		t.Fatalf("the child did not start: %v\n%s", err, parent.Tail())
	}
	parent.Stop()
	if _, err := io.ReadAll(r); err != nil {
		t.Fatalf("the child outlived its parent: %v", err)
	}
}
