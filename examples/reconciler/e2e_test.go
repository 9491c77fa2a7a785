//go:build e2e

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/internal/testing/capitest"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

func (s *scene) record() (plan.Record, error) {
	var stored corev1.ConfigMap
	if err := s.management.API.Get(s.t.Context(), client.ObjectKey{Namespace: s.Object.Namespace, Name: "edge-offramp"}, &stored); err != nil {
		return plan.Record{}, err
	}
	return membership.DecodeRecord(&stored)
}

func (s *scene) awaitTunnels(want int) {
	s.t.Helper()
	kubetest.Eventually(s.t, func() error {
		if got := s.Kubelets.Open(); got != want {
			return fmt.Errorf("%d tunnels are open, want %d", got, want)
		}
		return nil
	})
}

// keepsOut checks that a removed server which restarts cannot join again, and that this is so
// again after the distro has evicted the placeholder.
func (s *scene) keepsOut(server string) {
	s.t.Helper()
	if _, err := s.Etcd.AddLearner(s.t.Context(), s.Address(server)); !errors.Is(err, rpctypes.ErrTooManyLearners) {
		s.t.Fatalf("the join of %s gave %v; the members are %v", server, err, s.WithMembers())
	}
	placeholder := func() plan.MemberID {
		members := s.Etcd.Members()
		if i := slices.IndexFunc(members, plan.Member.IsPlaceholder); i >= 0 {
			return members[i].ID
		}
		return 0
	}
	evicted := placeholder()
	check(s.t, s.Etcd.Remove(s.t.Context(), evicted))
	kubetest.Eventually(s.t, func() error {
		if now := placeholder(); now == 0 || now == evicted {
			return errors.New("no new placeholder is listed")
		}
		return nil
	})
}

// The second reconciler has to wait out the first one's Lease, so this test starts first.
func TestKilledInMidRemoval(t *testing.T) {
	t.Parallel()
	s := stage(t, setting{distro: capitest.K3s})
	s.Lead("cp-1")
	destroy := s.Keep("cp-1")

	// It dies with its claim on record and its request on the Node, before k3s has acted.
	resume := s.PauseMemberController()
	s.Delete("cp-1")
	s.awaitReason("cp-1", plan.AwaitingRemoval)
	s.reconciler.Stop()
	if !hook.Holds(s.Machine("cp-1")) {
		t.Fatal("the hook was released while the member was still there")
	}

	// Meanwhile the member is removed, and the server restarts and joins again.
	resume()
	s.awaitMembers("cp-2", "cp-3")
	s.AddLearner(s.Address("cp-1"))

	launch(t, s.management, s.Object.Namespace)
	s.awaitRelease("cp-1")
	check(t, s.hasMembers("cp-2", "cp-3"))
	destroy()
	s.AwaitGone("cp-1")
	s.survives("cp-2", "cp-3")
}

func TestThreeToOne(t *testing.T) {
	t.Parallel()
	for _, distro := range capitest.Distros {
		t.Run(string(distro), func(t *testing.T) {
			t.Parallel()
			s := stage(t, setting{distro: distro})
			for _, path := range []string{"/healthz", "/readyz"} {
				_, err := fetch("http://" + s.reconciler.health + path)
				check(t, err)
			}
			s.reconciler.awaitMetric(t, "offramp_etcd_healthy_voters", 3)

			s.Lead("cp-1")
			s.Delete("cp-1")
			s.AwaitGone("cp-1")
			check(t, s.hasMembers("cp-2", "cp-3"))

			s.Lead("cp-2")
			destroy := s.Keep("cp-2")
			s.Delete("cp-2")
			s.awaitRelease("cp-2")
			if distro != capitest.Kubeadm {
				s.keepsOut("cp-2")
			}
			destroy()
			s.AwaitGone("cp-2")
			s.awaitMembers("cp-3")
			s.survives("cp-3")

			s.awaitEvent(capitest.MachineOf("edge", "cp-2"), "HookReleased")
			s.reconciler.awaitMetric(t, "offramp_hook_release_seconds_count", 2)
			s.reconciler.awaitMetric(t, "offramp_etcd_voters", 1)
			kubetest.Eventually(t, func() error {
				if record, err := s.record(); err != nil || !record.IsZero() {
					return fmt.Errorf("the record is %+v (error: %w)", record, err)
				}
				return nil
			})
			s.awaitTunnels(1)

			// Deleting every Machine is no teardown.
			s.Delete("cp-3")
			s.awaitReason("cp-3", plan.LastVoter)
			s.reconciler.awaitMetric(t, "offramp_blocked_machines", 1)

			// The way out for whoever wants to be rid of offramp.
			check(t, s.management.API.Patch(t.Context(), s.Object, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"offramp.io/ignore":""}}}`))))
			s.awaitRelease("cp-3")
			s.awaitTunnels(0)
		})
	}
}

func TestMachineWithNoNode(t *testing.T) {
	t.Parallel()
	s := stage(t, setting{distro: capitest.Kubeadm, flags: []string{"--sweep-period=500ms", "--sweep-grace=1s"}})

	// kubeadm join adds its learner, and the kubelet never starts.
	joiner := s.AddServer("cp-4", s.Etcd.NewAddress())
	s.AddMachine(joiner, nil)
	s.Await("cp-4", "its address", func(m *clusterv1.Machine) bool { return hook.Holds(m) && len(m.Status.Addresses) > 0 })
	s.AddLearner(joiner.Address)

	// For all that anyone knows it is still joining, so sweeps beyond the grace period leave it alone.
	const passes = `controller_runtime_reconcile_total`
	before, err := s.reconciler.metric(passes)
	check(t, err)
	kubetest.Eventually(t, func() error {
		if now, _ := s.reconciler.metric(passes); now < before+8 {
			return fmt.Errorf("only %v passes", now-before)
		}
		return nil
	})
	check(t, s.hasMembers("cp-1", "cp-2", "cp-3", "cp-4"))

	s.Delete("cp-4")
	s.awaitRelease("cp-4")
	check(t, s.hasMembers("cp-1", "cp-2", "cp-3"))
	s.AwaitGone("cp-4")

	// The one learner's place is free again. This learner has no Machine at all.
	s.AddLearner(s.Etcd.NewAddress())
	s.awaitEvent("edge", string(plan.GracePeriod))
	s.awaitMembers("cp-1", "cp-2", "cp-3")
	s.survives("cp-1", "cp-2", "cp-3")
}

func TestTwoOfThreeAtOnce(t *testing.T) {
	t.Parallel()
	// This API server is one from before WebSocket, so that every tunnel falls back to SPDY.
	s := stage(t, setting{distro: capitest.RKE2, apiServerFlags: []string{"--feature-gates=PortForwardWebsockets=false"}})
	s.Lead("cp-2")
	s.Delete("cp-1", "cp-2")
	s.AwaitGone("cp-1", "cp-2")
	s.awaitMembers("cp-3") // The placeholder goes once the host has, which may be after its Machine.
	s.survives("cp-3")
}

func TestDeadServerGoesBeforeItsDrain(t *testing.T) {
	t.Parallel()
	s := stage(t, setting{distro: capitest.Kubeadm})
	s.Lead("cp-1")

	// Nothing confirms this pod's termination, so that Cluster API's drain never ends.
	_, err := s.Client.CoreV1().Pods("default").Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "stuck"},
		Spec:       corev1.PodSpec{NodeName: "cp-3", Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}, metav1.CreateOptions{})
	check(t, err)
	s.Delete("cp-3")
	s.awaitReason("cp-3", plan.Draining)
	check(t, s.hasMembers("cp-1", "cp-2", "cp-3"))

	s.Etcd.Kill(s.member("cp-3"))
	s.setNotReady("cp-3")
	s.awaitMembers("cp-1", "cp-2")
	if m := s.Machine("cp-3"); atPreTerminate(m) || !hook.Holds(m) {
		t.Error("the drain was cut short")
	}
	s.annotate("cp-3", clusterv1.ExcludeNodeDrainingAnnotation, `""`)
	s.AwaitGone("cp-3")
	s.survives("cp-1", "cp-2")
}

func (s *scene) setNotReady(node string) {
	s.t.Helper()
	kubetest.Eventually(s.t, func() error {
		_, err := s.Client.CoreV1().Nodes().PatchStatus(s.t.Context(), node, []byte(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`))
		return err
	})
}

func TestDeletedInMidRemoval(t *testing.T) {
	t.Parallel()
	for _, what := range []string{"Cluster", "ControlPlane"} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			s := stage(t, setting{distro: capitest.K3s, ClusterOptions: capitest.ClusterOptions{ControlPlane: what == "ControlPlane"}})
			s.Lead("cp-2")

			// The removal is held because a survivor is frozen. Then the workload's API may die too.
			s.Etcd.Freeze(s.member("cp-3"))
			s.annotate("cp-1", clusterv1.ExcludeNodeDrainingAnnotation, `""`)
			s.annotate("cp-1", clusterv1.ExcludeWaitForNodeVolumeDetachAnnotation, `""`)
			s.Delete("cp-1")
			s.awaitReason("cp-1", plan.HealthUnknown, plan.WouldLoseQuorum, plan.APIUnavailable)
			if what == "Cluster" {
				s.APIServer.Stop()
			}
			if !hook.Holds(s.Machine("cp-1")) {
				t.Fatal("the hook was released although a survivor is frozen")
			}

			if what == "Cluster" {
				check(t, s.management.API.Delete(t.Context(), s.Object))
			} else {
				check(t, s.management.API.Delete(t.Context(), s.ControlPlane))
				s.awaitRelease("cp-1")
				s.Etcd.Heal(s.member("cp-3")) // Members could now be removed, and must not be.
				s.Delete("cp-2", "cp-3")      // As its controller would.
			}
			s.AwaitGone("cp-1", "cp-2", "cp-3")
			check(t, s.hasMembers("cp-1", "cp-2", "cp-3"))
			s.reconciler.awaitMetric(t, "offramp_etcd_voters", 0)
		})
	}
}

func otherHooks(m *clusterv1.Machine, own capi.Hook) bool {
	for key := range m.Annotations {
		if key != string(own) && strings.HasPrefix(key, clusterv1.PreTerminateDeleteHookAnnotationPrefix) {
			return true
		}
	}
	return false
}

// runLast plays a controller that releases its hook only when no other is left.
func (s *scene) runLast(server string, own capi.Hook, work func()) {
	s.t.Helper()
	s.Await(server, "every other hook to go", func(m *clusterv1.Machine) bool { return atPreTerminate(m) && !otherHooks(m, own) })
	work()
	s.annotate(server, string(own), "null")
}

func TestBesideKCP(t *testing.T) {
	t.Parallel()
	kcp := map[string]string{string(capi.KCPHook): ""}
	s := stage(t, setting{distro: capitest.Kubeadm, ClusterOptions: capitest.ClusterOptions{Annotations: kcp}})
	s.Lead("cp-1")

	// KCP cannot name the member of a Machine with no Node, so that one is ours.
	joiner := s.AddServer("cp-4", s.Etcd.NewAddress())
	s.AddMachine(joiner, kcp)
	s.Await("cp-4", "its address", func(m *clusterv1.Machine) bool { return hook.Holds(m) && len(m.Status.Addresses) > 0 })
	s.AddLearner(joiner.Address)
	s.Delete("cp-4")
	s.runLast("cp-4", capi.KCPHook, func() { check(t, s.hasMembers("cp-1", "cp-2", "cp-3")) })
	s.AwaitGone("cp-4")

	s.Delete("cp-1", "cp-2")
	s.awaitReason("cp-2", plan.OtherRemoval)
	for i, members := range [][]string{{"cp-1", "cp-2", "cp-3"}, {"cp-2", "cp-3"}} {
		target := members[0]
		s.runLast(target, capi.KCPHook, func() {
			check(t, s.hasMembers(members...))
			if s.Etcd.Leader() == s.member(target) {
				t.Errorf("%s was handed over while it was the leader", target)
			}
			if i == 0 && !hook.Holds(s.Machine("cp-2")) {
				t.Error("cp-2 was released before its turn")
			}
			id := s.member(target)
			kubetest.Eventually(t, func() error {
				if s.member(target) == 0 {
					return nil
				}
				return s.Etcd.Remove(t.Context(), id)
			})
		})
	}
	s.AwaitGone("cp-1", "cp-2")
	s.awaitMembers("cp-3")
	s.survives("cp-3")
}

func TestBesideOtherHooks(t *testing.T) {
	t.Parallel()
	const stranger = capi.Hook(clusterv1.PreTerminateDeleteHookAnnotationPrefix + "/stranger")
	s := stage(t, setting{distro: capitest.K3s, flags: []string{"--hook-patience=5s"}})

	// A hook that we do not know insists on being last, as we would like to be.
	s.annotate("cp-1", string(stranger), `""`)
	s.Delete("cp-1")
	s.runLast("cp-1", stranger, func() { check(t, s.hasMembers("cp-2", "cp-3")) })
	s.AwaitGone("cp-1")

	// The k3s provider waits for nobody, so we step aside.
	s.annotate("cp-2", string(capi.K3sHook), `"k3s"`)
	s.Delete("cp-2")
	s.awaitRelease("cp-2")
	s.awaitReason("cp-2", plan.Safe)
	s.survives("cp-2", "cp-3")
}
