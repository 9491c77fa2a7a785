//go:build kubeadm && linux

package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
	"github.com/offramp/offramp/test/kubeadm/harness"
)

// Each test can run alone. In this order they need the fewest joins: the cluster has
// 3, 4, 3, 1, 3, 2 and at last 1 hosts.

func TestStatusOnAHostNeedsNoFlags(t *testing.T) {
	s := newScene(t, 3)
	out := s.run(s.newest().Command(s.ctx, "offramp", "status"), exitDone)
	for _, m := range s.members(s.newest()) {
		s.wantText(out, m.Name, plan.MemberID(m.ID).String())
	}
}

func TestTheHostWeAreConnectedToIsRefused(t *testing.T) {
	s := newScene(t, 3)
	h := s.newest()

	p, err := s.remover(s.ConfigFor(h)).Run(s.ctx, plan.Request{Host: h.Name})
	s.check(err)
	s.wantPlan(p, plan.Blocked, plan.EndpointIsTarget)

	p = s.runForPlan(h.Command(s.ctx, "offramp", "remove", h.Name, "--yes", "--server", h.Server()), exitBlocked)
	s.wantPlan(p, plan.Blocked, plan.EndpointIsTarget)
	s.wantSettled()
}

func TestAFailedJoinIsClearedForTheNext(t *testing.T) {
	s := newScene(t, 3)
	failed, err := s.JoinWithoutKubelet(s.ctx, 15*time.Second)
	if err == nil || !strings.Contains(err.Error(), "can only promote a learner member which is in sync") {
		t.Fatalf("the join ended with %v, want a learner that was never promoted", err)
	}
	members := s.members(s.newest())
	i := slices.IndexFunc(members, func(m *etcdserverpb.Member) bool { return m.IsLearner })
	if i < 0 || members[i].Name != "" || !strings.Contains(members[i].PeerURLs[0], failed.Address) {
		t.Fatalf("the members are %v, want a nameless learner at %s", members, failed.Address)
	}
	learner := plan.MemberID(members[i].ID)
	s.askEtcd(s.newest(), func(ctx context.Context, c *clientv3.Client) error {
		// This is the call that every later kubeadm join would fail at.
		if _, err := c.MemberAddAsLearner(ctx, []string{"https://" + failed.Address + ":2381"}); !errors.Is(err, rpctypes.ErrTooManyLearners) {
			return fmt.Errorf("adding a second learner: %w", err)
		}
		return nil
	})
	s.wantText(s.run(s.newest().Command(s.ctx, "offramp", "status"), exitDone), learner.String(), string(plan.StaleLearner))

	r := s.remover(s.Config)
	p, err := r.PrepareJoin(s.ctx, plan.Joiner{})
	if s.check(err); p.Verdict != plan.Wait || len(s.members(s.newest())) != len(members) {
		t.Fatalf("within the default grace period the verdict is %s (%s), want Wait and no removal", p.Verdict, p.Message)
	}
	r.Policy.Grace = time.Second
	for p.Verdict == plan.Wait {
		time.Sleep(min(p.RetryAfter, time.Second))
		p, err = r.PrepareJoin(s.ctx, plan.Joiner{})
		s.check(err)
	}
	s.wantPlan(p, plan.Proceed, plan.MayJoin)
	s.wantSteps(r, plan.RemoveMember)
	s.wantSettled()

	_, err = s.Join(s.ctx)
	s.check(err)
	s.check(s.AwaitReady(s.ctx))
	s.wantSettled()
}

// Without its member the host's API server, and so its kubelet, is cut off. No pod on it
// will be confirmed gone, although for a while the Node still claims to be Ready.
func TestAMemberRemovedBeforeTheDrain(t *testing.T) {
	s := newScene(t, 3)
	target, survivor := s.newest(), s.Hosts()[0]
	w := s.deploy(target, survivor)
	s.makeLeader(survivor)
	s.Balancer.Prefer(survivor)
	id, _ := s.status(target)
	s.askEtcd(survivor, func(ctx context.Context, c *clientv3.Client) error {
		_, err := c.MemberRemove(ctx, uint64(id))
		return err
	})

	r := s.remover(s.Config)
	r.StopHost = func(context.Context, plan.Host, plan.Step) (bool, error) {
		pods := s.podsOn(target, w)
		if len(pods) != w.Pods {
			t.Errorf("%d of %d pods are left, so the kubelet was not cut off", len(pods), w.Pods)
		}
		for _, pod := range pods {
			if pod.DeletionTimestamp == nil {
				t.Errorf("the host is to be stopped, but pod %s has not been evicted", pod.Name)
			}
		}
		return true, target.Stop()
	}
	p, err := r.Run(s.ctx, plan.Request{Host: target.Name})
	s.check(err)
	s.wantPlan(p, plan.Done, plan.Removed)
	s.wantSteps(r, plan.Drain, plan.DeleteNode)
	if slices.Contains(s.Hosts(), target) {
		t.Error("the host was never stopped")
	}
	s.wantMovedWithinBudget(w)
	s.wantSettled()
}

// The oldest host goes first. It also leads the controllers, so the next drain starts
// while no budget's status is being kept.
func TestThreeToTwoToOne(t *testing.T) {
	s := newScene(t, 3)
	last := s.newest()
	targets := s.Hosts()[:len(s.Hosts())-1]
	var workloads []*budgeted
	for _, target := range targets {
		workloads = append(workloads, s.deploy(target, last))
	}
	for _, target := range targets {
		s.retireLeader(target, workloads)
	}
	for _, w := range workloads {
		s.wantMovedWithinBudget(w)
	}

	p, err := s.remover(s.Config).Run(s.ctx, plan.Request{Host: last.Name})
	s.check(err)
	s.wantPlan(p, plan.Blocked, plan.LastVoter)
	s.wantSettled()
}

// retireLeader removes a host that leads etcd, and to which the balancer sends us.
func (s *scene) retireLeader(target *harness.Host, workloads []*budgeted) {
	s.Logf("removing %s from %v", target.Name, names(s.Hosts()))
	s.aimAt(target)
	bystander, err := membership.Connect(s.Config)
	s.check(err)
	defer bystander.Close()
	readNode := func(patience time.Duration) error {
		ctx, cancel := context.WithTimeout(s.ctx, patience)
		defer cancel()
		_, err := bystander.Client().CoreV1().Nodes().Get(ctx, s.newest().Name, metav1.GetOptions{})
		return err
	}
	s.check(readNode(kubetest.Patience))
	s.Balancer.Prefer(target) // From here on, every route is offramp's.
	id, _ := s.status(target)

	r := s.remover(s.Config)
	note := r.Progress
	r.Progress = func(p plan.Plan) {
		if note(p); p.Reason == plan.RecordUnwritable {
			s.Error("the loss of the target's API server is expected, but is reported as a fault of the record")
		}
		if step, ready := p.Next(); !ready || !step.Irreversible() {
			return
		}
		if _, leader := s.status(s.newest()); leader == id {
			s.Error("the member is to be removed while it leads")
		}
		for _, w := range workloads {
			if left := s.podsOn(target, w); len(left) > 0 {
				s.Errorf("the member is to be removed while %d pods of %s are on its host", len(left), w.Namespace)
			}
		}
	}
	request := plan.Request{Host: target.Name}
	p, err := r.Run(s.ctx, request)
	s.check(err)
	s.wantPlan(p, plan.Wait, plan.HostNotStopped)
	s.wantRedialled(target)
	if err := readNode(2 * time.Second); !errors.Is(err, context.DeadlineExceeded) {
		s.Errorf("a connection that was not redialled gave %v, want it to stay open and not answer", err)
	}

	if !p.HostMayStop {
		s.Fatal("the plan does not let the host stop")
	}
	s.check(target.Stop())
	request.HostStopped = true
	p, err = r.Run(s.ctx, request)
	s.check(err)
	s.wantPlan(p, plan.Done, plan.Removed)
	s.wantSteps(r, plan.Drain, plan.MoveLeader, plan.RemoveMember, plan.DeleteNode)
	s.wantSettled()
}

// aimAt makes a host the hardest to remove: etcd's leader, and the balancer's first choice.
func (s *scene) aimAt(target *harness.Host) {
	s.makeLeader(target)
	s.check(s.AwaitReady(s.ctx))
	s.Balancer.Prefer(target)
}

func (s *scene) wantRedialled(target *harness.Host) {
	s.Helper()
	routes := s.Balancer.Routes()
	if s.Logf("the balancer sent connections to %v", routes); routes[0] != target.Name || routes[len(routes)-1] == target.Name {
		s.Errorf("want the first connection to go to %s, and the last elsewhere", target.Name)
	}
}

// A tunnel to a dead host only fails, which proves nothing about its member, and its
// Node claims to be Ready for most of a minute.
func TestALeaderThatLostPower(t *testing.T) {
	s := newScene(t, 3)
	target := s.newest()
	s.deploy(target, s.Hosts()[0])
	s.makeLeader(target)
	s.check(target.Stop())

	r := s.remover(s.Config)
	r.StopHost = func(context.Context, plan.Host, plan.Step) (bool, error) { return true, nil }
	p, err := r.Run(s.ctx, plan.Request{Host: target.Name})
	s.check(err)
	s.wantPlan(p, plan.Done, plan.Removed)
	s.wantSteps(r, plan.Drain, plan.RemoveMember, plan.DeleteNode)
	s.wantSettled()
}

func TestTheCommandGoesFromTwoToOne(t *testing.T) {
	s := newScene(t, 2)
	target := s.newest()
	w := s.deploy(target, s.Hosts()[0])
	s.aimAt(target)

	p := s.runForPlan(s.fromHub("remove", target.Name, "--yes", "--host-access=none"), exitWait)
	if s.wantPlan(p, plan.Wait, plan.HostNotStopped); !p.HostMayStop {
		t.Fatal("the plan does not let the host stop")
	}
	s.wantRedialled(target)
	if left := s.podsOn(target, w); len(left) > 0 {
		t.Errorf("%d pods are still on the host", len(left))
	}
	s.check(target.Stop())
	s.run(s.fromHub("remove", target.Name, "--yes", "--host-stopped"), exitDone)
	s.wantMovedWithinBudget(w)
	s.wantSettled()
}
