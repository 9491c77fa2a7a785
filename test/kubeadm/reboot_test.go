//go:build kubeadm && linux

package kubeadm

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
	"github.com/offramp/offramp/test/kubeadm/harness"
)

// powerSwitch is a pipe that the hub and its hosts share. A host whose name is written to it
// has its power cut, a little later, and boots again.
const powerSwitch = "/run/offramp/power"

// rebootLag gives offramp time to see a host that has been told to reboot and still works.
const rebootLag = 3 * time.Second

// watchPowerSwitch returns a function that lists the hosts that have rebooted, in order.
func (s *scene) watchPowerSwitch() (rebooted func() []string) {
	s.check(syscall.Mkfifo(powerSwitch, 0o600))
	pipe, err := os.OpenFile(powerSwitch, os.O_RDWR, 0)
	s.check(err)
	var mu sync.Mutex
	var done []string
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for lines := bufio.NewScanner(pipe); lines.Scan(); {
			time.Sleep(rebootLag)
			i := slices.IndexFunc(s.Hosts(), func(h *harness.Host) bool { return h.Name == lines.Text() })
			if i < 0 {
				s.Errorf("no host is called %q", lines.Text())
				continue
			}
			mu.Lock()
			done = append(done, lines.Text())
			mu.Unlock()
			if err := s.Hosts()[i].Reboot(s.ctx); err != nil {
				s.Error(err)
			}
		}
	}()
	s.Cleanup(func() {
		s.check(pipe.Close())
		<-ended
		s.check(os.Remove(powerSwitch))
	})
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(done)
	}
}

// keepWriting creates ConfigMaps through the balancer. check requires every one that was acknowledged to be there.
func (s *scene) keepWriting() (check func()) {
	ctx, stop := context.WithCancel(s.ctx)
	client, prefix := s.keptClient(s.Config, callTimeout).CoreV1().ConfigMaps(metav1.NamespaceDefault), fmt.Sprint("kept-", time.Now().Unix(), "-")
	var acknowledged []string
	var failures []error
	var longest time.Duration
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for n, last := 0, time.Now(); ctx.Err() == nil; n++ {
			name := prefix + strconv.Itoa(n)
			if _, err := client.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}); err == nil {
				acknowledged, longest, last = append(acknowledged, name), max(longest, time.Since(last)), time.Now()
			} else if ctx.Err() == nil {
				failures = append(failures, err)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}()
	s.Cleanup(stop)
	return func() {
		stop()
		<-ended
		s.Logf("%d writes, at most %.2f s apart; errors: %v", len(acknowledged), longest.Seconds(), failures)
		for _, h := range s.Hosts() {
			list, err := s.kube(h).CoreV1().ConfigMaps(metav1.NamespaceDefault).List(s.ctx, metav1.ListOptions{})
			s.check(err)
			lost := slices.DeleteFunc(slices.Clone(acknowledged), func(name string) bool {
				return slices.ContainsFunc(list.Items, func(c corev1.ConfigMap) bool { return c.Name == name })
			})
			if len(lost) > 0 || len(acknowledged) == 0 {
				s.Errorf("%s lacks %d of %d writes", h.Name, len(lost), len(acknowledged))
			}
		}
	}
}

func TestAllThreeRebootWithOneCommand(t *testing.T) {
	s := newScene(t, 3)
	rebooted, leader := s.watchPowerSwitch(), s.Hosts()[0]
	w := s.deploy(leader, nil)
	s.aimAt(leader)
	checkWrites := s.keepWriting()

	s.run(s.withKubeconfig("reboot", "--all", "--yes", `--reboot-command=echo "$OFFRAMP_NODE" >`+powerSwitch), exitDone)
	if order := rebooted(); !slices.Equal(slices.Sorted(slices.Values(order)), names(s.Hosts())) || order[len(order)-1] != leader.Name {
		t.Errorf("the hosts rebooted in the order %v; %s led", order, leader.Name)
	}
	for _, h := range s.Hosts() {
		s.awaitSh(h, programs, allPrograms)
		s.wantSh(h, traces, "")
	}
	checkWrites()
	s.wantMovedWithinBudget(w)
	s.wantNoHostPods()
	s.wantSettled()
}

func TestASuspendedHostHoldsOthersBack(t *testing.T) {
	s := newScene(t, 3)
	first, second := s.newest(), s.Hosts()[0]
	if !s.runForPlan(s.fromHub("suspend", first.Name, "--yes", "--host-shell", overShell), exitDone).HostMayStop {
		t.Error("the plan does not let the host stop")
	}
	s.wantSh(first, programs, "kubelet")
	for _, verb := range []string{"suspend", "remove"} {
		s.wantPlan(s.runForPlan(s.fromHub(verb, second.Name, "--yes", "--timeout=2s", "--host-access=none"), exitWait), plan.Wait, plan.SurvivorRestarting)
	}
	s.run(s.fromHub("abort", second.Name), exitDone)
	s.wantText(s.run(s.withKubeconfig("drain", second.Name, "--dry-run", "--force"), exitDone), "DO NOT", "is suspended")
	s.wantPlan(s.runForPlan(s.fromHub("resume", first.Name, "--rebooted", "--timeout=2s"), exitWait), plan.Wait, plan.NotBack)

	for _, h := range []*harness.Host{first, second} {
		s.run(s.fromHub("resume", h.Name, "--host-shell", overShell), exitDone)
	}
	s.awaitSh(first, programs, allPrograms)
	s.wantSettled()
}

// recipe saves the block of the manual that has that comment, and returns its path.
func (s *scene) recipe(dir, comment string) string {
	manual, err := os.ReadFile("../../docs/maintenance.md")
	s.check(err)
	block := regexp.MustCompile("(?s)```\\w+\n((?:#!\\S+\n)?# " + regexp.QuoteMeta(comment) + ".*?)```").FindSubmatch(manual)
	if block == nil {
		s.Fatalf("the manual has no %s", comment)
	}
	return s.save(dir, filepath.Base(comment), string(block[1]))
}

func (s *scene) save(dir, name, text string) string {
	path := filepath.Join(dir, name)
	s.check(os.MkdirAll(dir, 0o755))
	s.check(os.WriteFile(path, []byte(text), 0o755))
	return path
}

func TestTheManualsRecipes(t *testing.T) {
	s := newScene(t, 3)
	const dir = "/run/offramp/recipes" // The hosts see it too.
	rebooted, hosts := s.watchPowerSwitch(), s.Hosts()
	s.save(dir, "ssh", "#!/bin/sh\n[ \"${3-}\" != reboot ] || echo \"$1\" >"+powerSwitch+"\nexit 255\n")
	s.save(dir, "systemctl", "#!/bin/sh\n[ \"$1\" = reboot ] || exec /usr/bin/systemctl \"$@\"\nhostname >"+powerSwitch+"\n")
	withStandIns := func(cmd *exec.Cmd, more ...string) *exec.Cmd {
		cmd.Env = append(more, "PATH="+dir+":"+os.Getenv("PATH"), "HOME=/run", "LC_ALL=C.UTF-8")
		return cmd
	}

	s.mustSucceed(withStandIns(exec.CommandContext(s.ctx, "sh", s.recipe(dir, "loop.sh"), hosts[0].Name), "KUBECONFIG="+harness.Kubeconfig))
	s.wantSettled()

	inventory := s.save(dir, "inventory.ini", "[control_plane]\n"+hosts[1].Name+"\n")
	s.mustSucceed(withStandIns(exec.CommandContext(s.ctx, "ansible-playbook", "-i", inventory, s.recipe(dir, "reboot.yaml")), "KUBECONFIG="+harness.Kubeconfig))
	s.wantSettled()

	// A service does not have the harness's folder on its path.
	unit := s.recipe(dir, "/etc/systemd/system/offramp-resume.service")
	s.sh(hosts[2], fmt.Sprintf(`sed "s|=offramp|=$(command -v offramp)|" %s >/etc/systemd/system/offramp-resume.service; systemctl enable --quiet offramp-resume`, unit))
	s.mustSucceed(withStandIns(hosts[2].Command(s.ctx, s.recipe(dir, "/usr/local/sbin/safe-reboot"))))
	store := membership.WrapClient(s.kube(hosts[0]), "").Store()
	kubetest.Eventually(t, func() error {
		record, _, err := store.Load(s.ctx)
		if err == nil && !record.IsZero() {
			err = fmt.Errorf("the record holds %+v", record)
		}
		return err
	})
	s.sh(hosts[2], "systemctl disable --quiet offramp-resume; rm /etc/systemd/system/offramp-resume.service")
	if got := strings.Join(rebooted(), " "); got != hosts[0].Name+" "+hosts[1].Name+" "+hosts[2].Name {
		t.Errorf("rebooted %s", got)
	}
	s.wantSettled()
}
