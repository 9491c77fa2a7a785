//go:build e2e && linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

// lab is a real etcd cluster, and a real API server that has a Node for each member.
type lab struct {
	*kubetest.Cluster
	t      testing.TB
	distro string
	etcd   *etcdtest.Cluster
	// flags lead the command to both.
	flags []string
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startEtcd(t testing.TB, distro string, servers int) *etcdtest.Cluster {
	var names []string
	for n := 1; n <= servers; n++ {
		names = append(names, memberName(distro, fmt.Sprint("cp-", n)))
	}
	return etcdtest.ForTest(t, etcdtest.Options{Names: names, TLS: true, Timing: etcdtest.EtcdTiming})
}

func certificateFlags(etcd *etcdtest.Cluster) []string {
	c := etcd.Credentials()
	// A loaded machine must not make a member look dead.
	return []string{"--etcd-cacert=" + c.CAFile, "--etcd-cert=" + c.CertFile, "--etcd-key=" + c.KeyFile, "--probe-timeout=10s"}
}

// newLab takes the API server over for one test.
func newLab(t testing.TB, api *kubetest.Cluster, distro string, etcd *etcdtest.Cluster) *lab {
	l := &lab{Cluster: api, t: t, distro: distro, etcd: etcd}
	l.flags = append(certificateFlags(etcd), "--kubeconfig="+api.Kubeconfig, "--etcd-endpoints="+strings.Join(etcd.Endpoints(), ","))
	t.Cleanup(l.clear)
	for _, m := range etcd.Members() {
		_, err := api.Client.CoreV1().Nodes().Create(t.Context(), serverNode(distro, m.Name[:len("cp-1")], m.Name, etcdtest.Address(m)), metav1.CreateOptions{})
		must(t, err)
	}
	return l
}

func (l *lab) clear() {
	ctx, core := context.Background(), l.Client.CoreV1()
	must(l.t, core.Nodes().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	held, err := core.Nodes().List(ctx, metav1.ListOptions{})
	must(l.t, err)
	for _, node := range held.Items {
		l.patch(node.Name, `{"metadata":{"finalizers":null}}`)
	}
	must(l.t, core.Pods("default").DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
	if err := l.Client.CoordinationV1().Leases(kube.RecordNamespace).Delete(ctx, kube.RecordName, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		must(l.t, err)
	}
}

func (l *lab) patch(node, patch string) {
	_, err := l.Client.CoreV1().Nodes().Patch(context.Background(), node, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	must(l.t, err)
}

func (l *lab) args(args ...string) []string { return slices.Concat(args[:1], l.flags, args[1:]) }

func (l *lab) run(args ...string) result {
	l.t.Helper()
	return run(l.t, l.args(args...)...)
}

func (l *lab) id(node string) plan.MemberID { return l.etcd.ID(memberName(l.distro, node)) }

func (l *lab) address(node string) string {
	members := l.etcd.Members()
	return etcdtest.Address(members[slices.IndexFunc(members, func(m plan.Member) bool { return m.ID == l.id(node) })])
}

func (l *lab) lead(node string) {
	kubetest.Eventually(l.t, func() error {
		ctx, cancel := context.WithTimeout(l.t.Context(), 5*time.Second)
		defer cancel()
		return l.etcd.MoveLeader(ctx, l.id(node))
	})
}

func (l *lab) addLearner(address string) (id plan.MemberID) {
	kubetest.Eventually(l.t, func() (err error) {
		id, err = l.etcd.AddLearner(l.t.Context(), address)
		return err
	})
	return id
}

// addPod adds a running pod that no controller owns.
func (l *lab) addPod(node, name string) {
	pods := l.Client.CoreV1().Pods("default")
	_, err := pods.Create(l.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "main"}}},
	}, metav1.CreateOptions{})
	must(l.t, err)
	kubetest.Eventually(l.t, func() error {
		pod, err := pods.Get(l.t.Context(), name, metav1.GetOptions{})
		if err == nil && !kubetest.Healthy(pod) {
			return errors.New("the pod is not Ready")
		}
		return err
	})
}

func (l *lab) has(members int, nodes string) {
	l.t.Helper()
	has(l.t, l.Client, l.etcd, members, nodes)
}

// has checks the number of members, and the Nodes, of which cordoned ones end in "*".
func has(t testing.TB, client kubernetes.Interface, etcd *etcdtest.Cluster, members int, nodes string) {
	t.Helper()
	list, err := client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	must(t, err)
	var names []string
	for _, node := range list.Items {
		names = append(names, node.Name+map[bool]string{true: "*"}[node.Spec.Unschedulable])
	}
	if got := strings.Join(names, " "); got != nodes || len(etcd.Members()) != members {
		t.Fatalf("got %d members and the Nodes %q, want %d and %q", len(etcd.Members()), got, members, nodes)
	}
}

// running is a run of the command that is watched as it goes.
type running struct {
	t        testing.TB
	cmd      *exec.Cmd
	keyboard io.Writer
	copied   chan struct{}

	mu   sync.Mutex
	seen bytes.Buffer
}

func (r *running) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.seen.Write(p)
}

func (r *running) text() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.seen.String()
}

func (l *lab) start(args ...string) *running {
	r := &running{t: l.t, cmd: prepare(l.args(args...)...), copied: make(chan struct{})}
	r.cmd.Stdout, r.cmd.Stderr = r, r
	close(r.copied)
	r.begin()
	return r
}

func (l *lab) startOnTerminal(args ...string) *running {
	outer, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	must(l.t, err)
	l.t.Cleanup(func() { outer.Close() })
	must(l.t, unix.IoctlSetPointerInt(int(outer.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetInt(int(outer.Fd()), unix.TIOCGPTN)
	must(l.t, err)
	inner, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(l.t, err)
	defer inner.Close()

	r := &running{t: l.t, cmd: prepare(l.args(args...)...), keyboard: outer, copied: make(chan struct{})}
	r.cmd.Stdin, r.cmd.Stdout, r.cmd.Stderr = inner, inner, inner
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	r.begin()
	go func() {
		defer close(r.copied)
		_, _ = io.Copy(r, outer) // It ends with EIO when the command does.
	}()
	return r
}

func (r *running) begin() {
	must(r.t, r.cmd.Start())
	r.t.Cleanup(func() { _ = r.cmd.Process.Kill() })
}

func (r *running) await(text string) *running {
	r.t.Helper()
	kubetest.Eventually(r.t, func() error {
		seen := r.text()
		switch {
		case strings.Contains(seen, text):
			return nil
		case strings.Contains(seen, "error: "):
			r.t.Fatalf("no %q in:\n%s", text, seen)
		}
		return fmt.Errorf("no %q in:\n%s", text, seen)
	})
	return r
}

func (r *running) enter(keys string) *running {
	_, err := io.WriteString(r.keyboard, keys)
	must(r.t, err)
	return r
}

func (r *running) wait() result {
	stuck := time.AfterFunc(kubetest.Patience, func() { _ = r.cmd.Process.Kill() })
	defer stuck.Stop()
	_ = r.cmd.Wait() // The status is in the result.
	<-r.copied
	return result{t: r.t, status: r.cmd.ProcessState.ExitCode(), stdout: r.text()}
}
