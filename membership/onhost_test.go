package membership_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// What the scripts do to a host is tested in test/kubeadm. These tests are of when they are
// run, and of what is made of their answers.

// pretendHost answers as the shell on cp-2 would, and runs nothing.
type pretendHost struct {
	cluster *membershiptest.Cluster
	bootID  string
	// answers give a script's facts, without their end if the connection is to break there.
	// Any other script succeeds.
	answers map[string]func() string
	// openErr, if set, turns every shell away.
	openErr error
	// ran has each script's name, followed by "+" if the host still had its member.
	ran []string
}

const succeeds = "exit 0"

func withHost(t *testing.T, options membershiptest.Options) (*membershiptest.Cluster, *membership.Remover, *pretendHost) {
	c := membershiptest.ForTest(t, options)
	h := &pretendHost{cluster: c, bootID: c.Node("cp-2").Status.NodeInfo.BootID, answers: map[string]func() string{}}
	r := leavingTheHost(c)
	r.Host = h
	return c, r, h
}

func (h *pretendHost) Open(context.Context, *corev1.Node, host.Needs) (io.ReadWriteCloser, error) {
	return &pretendShell{host: h}, h.openErr
}

type pretendShell struct {
	strings.Reader
	host   *pretendHost
	script string
}

var scriptName = regexp.MustCompile(`lock; (\w+); fi`)

func (s *pretendShell) Write(p []byte) (int, error) {
	h, facts := s.host, succeeds
	if s.script == "" {
		s.script, facts = scriptName.FindStringSubmatch(string(p))[1], "host 0 "+h.bootID
	} else {
		h.ran = append(h.ran, s.script+map[bool]string{true: "+"}[slices.Contains(h.cluster.MemberHosts(), "cp-2")])
		if answer := h.answers[s.script]; answer != nil {
			facts = answer()
		}
	}
	s.Reset("offramp: " + strings.ReplaceAll(facts, "; ", "\nofframp: ") + "\n")
	return len(p), nil
}

func (s *pretendShell) Close() error { return nil }

func (h *pretendHost) wantRan(t *testing.T, want string) {
	t.Helper()
	if got := strings.Join(slices.Compact(h.ran), " "); got != want {
		t.Errorf("ran %q, want %q", got, want)
	}
}

func runRequest(t *testing.T, r *membership.Remover, req plan.Request, verdict plan.Verdict, reason plan.Reason) plan.Plan {
	t.Helper()
	p, err := r.Run(t.Context(), req)
	if err != nil || p.Verdict != verdict || p.Reason != reason {
		t.Fatalf("got %v, %v; want %s %s", p, err, verdict, reason)
	}
	return p
}

func found(p plan.Plan, reason plan.Reason) bool {
	return slices.ContainsFunc(p.Findings, func(f plan.Finding) bool { return f.Reason == reason })
}

var (
	second            = plan.Request{Host: "cp-2"}
	secondAndServices = plan.Request{Host: "cp-2", StopServices: true}
)

func TestEachDistroLeavesInItsOwnOrder(t *testing.T) {
	for want, distro := range map[string]membershiptest.Distro{
		"check_host+ stop_controllers+ stop_api_server+ keep_stopped":               membershiptest.Kubeadm(),
		"check_host+ hold_service+ keep_stopped":                                    membershiptest.K3s(membershiptest.KeepsRequest),
		"check_host+ hold_service+ stop_controllers+ stop_api_server+ keep_stopped": membershiptest.RKE2(membershiptest.KeepsRequest),
	} {
		c, r, h := withHost(t, membershiptest.Options{Distro: distro})
		if _, _, err := r.Plan(t.Context(), second); err != nil || len(h.ran) > 0 {
			t.Errorf("a dry run gave %v, and ran %v", err, h.ran)
		}
		runRequest(t, r, second, plan.Wait, plan.HostNotStopped)
		h.wantRan(t, want)
		wantMembers(t, c, "cp-1", "cp-3")
	}
}

func TestAWrongHostChangesNothing(t *testing.T) {
	c, r, h := withHost(t, membershiptest.Options{})
	h.bootID = c.Node("cp-1").Status.NodeInfo.BootID
	runRequest(t, r, second, plan.Blocked, plan.WrongHost)
	if c.Node("cp-2").Spec.Unschedulable || !c.Record().IsZero() {
		t.Error("the removal was begun")
	}
	step(t, r, second, plan.Blocked, plan.WrongHost)
	h.wantRan(t, "")
	wantMembers(t, c, "cp-1", "cp-2", "cp-3")
}

func TestAScriptThatFailsKeepsTheMember(t *testing.T) {
	c, r, h := withHost(t, membershiptest.Options{})
	h.answers["stop_api_server"] = func() string { return "stopping; exit 1" }
	runRequest(t, r, second, plan.Blocked, plan.HostAccessFailed)

	// One that keeps breaking off is not tried for ever.
	h.answers["stop_api_server"] = func() string { return "nothing more" }
	step(t, r, second, plan.Wait, plan.HostAccessFailed)
	runRequest(t, r, second, plan.Blocked, plan.HandOverFailed)
	if wantMembers(t, c, "cp-1", "cp-2", "cp-3"); h.ran[len(h.ran)-1] != "restore_host+" {
		t.Errorf("the host was not put back: %v", slices.Compact(h.ran))
	}
}

func TestTheChecksRunAgainOnceTheAPIServerHasStopped(t *testing.T) {
	c, r, h := withHost(t, membershiptest.Options{})
	h.answers["stop_api_server"] = func() string {
		c.Kill("cp-3")
		return succeeds
	}
	runRequest(t, r, second, plan.Blocked, plan.WouldLoseQuorum)
	h.wantRan(t, "check_host+ stop_controllers+ stop_api_server+ restore_host+")
	wantMembers(t, c, "cp-1", "cp-2", "cp-3")
}

func TestAbortPutsTheHostBack(t *testing.T) {
	_, r, h := withHost(t, membershiptest.Options{})
	h.answers["stop_controllers"] = func() string { return "exit 1" }
	runRequest(t, r, second, plan.Blocked, plan.HostAccessFailed)
	for range 2 {
		if p, err := r.Abort(t.Context(), second); err != nil || p.Verdict != plan.Done {
			t.Fatalf("got %v, %v", p, err)
		}
	}
	if want := []string{"check_host+", "stop_controllers+", "restore_host+"}; !slices.Equal(h.ran, want) {
		t.Errorf("ran %v", h.ran)
	}
}

var errNoEntry = errors.New("the kubelet cannot authorise anybody")

// Through a pod, the API server's stop is the last that is heard of the host.
func TestAHostThatIsOutOfReach(t *testing.T) {
	for name, c := range map[string]struct {
		lastHeard string
		// closes is when the kubelet's port does, if ever.
		closes time.Duration
		reason plan.Reason
		unseen bool
	}{
		"stops itself":              {"stopping; deaf", time.Second, plan.Removed, false},
		"goes silent early":         {"stopping", 10 * time.Second, plan.Removed, true},
		"does not stop its kubelet": {"stopping; deaf", time.Hour, plan.HostNotStopped, false},
	} {
		t.Run(name, func(t *testing.T) {
			cluster, r, h := withHost(t, membershiptest.Options{})
			var cut time.Time
			h.answers["stop_api_server"] = func() string {
				cut, h.openErr = cluster.Now(), errNoEntry
				return c.lastHeard
			}
			r.Host = accessFunc(func(ctx context.Context, node *corev1.Node, needs host.Needs) (io.ReadWriteCloser, error) {
				if h.openErr != nil && cluster.Now().Sub(cut) >= c.closes {
					cluster.StopHost("cp-2")
					return nil, fmt.Errorf("%w: connection refused", host.ErrKubeletDown)
				}
				return h.Open(ctx, node, needs)
			})
			p, err := r.Run(t.Context(), secondAndServices)
			if err != nil || p.Reason != c.reason || found(p, plan.NotChecked) != c.unseen {
				t.Errorf("got %v, %v, %v", p, p.Findings, err)
			}
			if deleted := cluster.Node("cp-2") == nil; deleted != cluster.Stopped("cp-2") || deleted == found(p, plan.HostAccessFailed) {
				t.Errorf("the Node is deleted: %t; the host is stopped: %t; %v", deleted, cluster.Stopped("cp-2"), p.Findings)
			}
		})
	}
}

// k3s closes that port each time that it restarts.
func TestAClosedPortAloneProvesNoStop(t *testing.T) {
	c, r, h := withHost(t, membershiptest.Options{})
	r.Host = nil
	runRequest(t, r, second, plan.Wait, plan.HostNotStopped)
	if _, err := r.Run(t.Context(), secondAndServices); err == nil {
		t.Error("services are to be stopped with no access to the host")
	}
	r.Host, h.openErr = h, host.ErrKubeletDown
	if runRequest(t, r, secondAndServices, plan.Wait, plan.HostNotStopped); c.Node("cp-2") == nil {
		t.Error("the Node was deleted")
	}
}

type accessFunc func(context.Context, *corev1.Node, host.Needs) (io.ReadWriteCloser, error)

func (f accessFunc) Open(ctx context.Context, node *corev1.Node, needs host.Needs) (io.ReadWriteCloser, error) {
	return f(ctx, node, needs)
}
