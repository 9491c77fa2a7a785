//go:build e2e

package main

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/plan"
)

func TestKCPRollout(t *testing.T) {
	t.Parallel()
	s := stageKCP(t)
	s.kcp.Upgrade("v1.34.4")
	s.recovers(3, "cp-1", "cp-2", "cp-3")
}

func TestKCPLeaderDeleted(t *testing.T) {
	t.Parallel()
	s := stageKCP(t)
	s.Lead("cp-1")
	s.Delete("cp-1")
	s.recovers(3, "cp-1")
}

func TestKCPThreeToOne(t *testing.T) {
	t.Parallel()
	s := stageKCP(t)
	s.Lead("cp-1")
	s.kcp.Scale(1)
	s.recovers(1)
}

func TestKCPRemediation(t *testing.T) {
	t.Parallel()
	s := stageKCP(t)
	s.kcp.CheckHealth()
	s.Lead("cp-1")
	s.Crash("cp-1")
	s.recovers(3, "cp-1")
}

// deleteBesideFrozen deletes a Machine whose member the quorum needs, because another's is
// frozen. That one's Node and pods still say Ready.
func (s kcpScene) deleteBesideFrozen() {
	s.t.Helper()
	// Should cp-1 win an election, KCP hands leadership to the newest Machine, which must answer.
	s.Lead("cp-3")
	s.Freeze("cp-2")
	s.Delete("cp-1")
	s.Await("cp-1", "the end of its drain", atPreTerminate)
}

func TestKCPFrozenMember(t *testing.T) {
	t.Parallel()
	s := stageKCP(t)
	s.deleteBesideFrozen()
	s.awaitPasses(4) // The first two may have begun before it saw the drain end.
	s.staysWhole()
	if !hook.Holds(s.Machine("cp-1")) {
		t.Fatal("the hook was released although a survivor is frozen")
	}

	s.Etcd.Heal(s.member("cp-2"))
	s.recovers(3, "cp-1")
}

// This is the control for TestKCPFrozenMember. etcd lets the removal through because the
// release in tools/etcd-3.6 counts a frozen peer as connected for minutes. One that
// notices after five seconds would refuse KCP whenever it came later than that.
func TestKCPAloneLosesQuorum(t *testing.T) {
	t.Parallel()
	s := stageStockKCP(t)
	s.deleteBesideFrozen()
	s.awaitMembers("cp-2", "cp-3")

	kubetest.Eventually(t, func() error {
		if s.Etcd.Leader() != 0 {
			return errors.New("the leader has not stepped down")
		}
		return nil
	})
	if up, all := s.voters(); up > all/2 {
		t.Errorf("%d of %d voters are up, which is a quorum", up, all)
	}
	if s.write() == nil {
		t.Error("etcd took a write")
	}
}

// vSphere lists kube-vip's address among those of whichever Machine holds it.
func TestKCPFloatingEndpoint(t *testing.T) {
	t.Parallel()
	s := stageKCP(t)
	s.ReportAddress("cp-1", s.Object.Spec.ControlPlaneEndpoint.Host)
	s.Delete("cp-1")
	s.recovers(3, "cp-1")
}

func TestKCPForceDeleted(t *testing.T) {
	t.Parallel()
	s := stageKCP(t)
	s.Lead("cp-2")
	s.Crash("cp-1")

	// The pause keeps every controller from making an orderly deletion of it meanwhile.
	s.annotate("cp-1", clusterv1.PausedAnnotation, `""`)
	s.Delete("cp-1")
	check(t, s.hasMembers("cp-1", "cp-2", "cp-3"))
	s.Patch("cp-1", `{"metadata":{"finalizers":null,"annotations":null}}`)
	check(t, s.hasMembers(s.awaitReplicas(3, "cp-1")...))

	// The Node that is left behind must not hold up the next deletion.
	s.Delete("cp-2")
	s.awaitReplicas(3, "cp-2")
	nodes := s.Client.CoreV1().Nodes()
	kubetest.Eventually(t, func() error {
		_, err := nodes.Get(t.Context(), "cp-1", metav1.GetOptions{})
		return err
	})
	kubetest.Eventually(t, func() error { return client.IgnoreNotFound(nodes.Delete(t.Context(), "cp-1", metav1.DeleteOptions{})) })
	s.recovers(3)
}

// KCP finds a member by its Node's name, so alone it would leave this learner behind, and
// etcd takes no second one.
func TestKCPFailedJoin(t *testing.T) {
	t.Parallel()
	s := stageKCP(t)
	s.FailNextJoin()
	s.Delete("cp-1")

	var joiner string
	var learner plan.Member
	kubetest.Eventually(t, func() error {
		for _, server := range s.Servers() {
			if m, _ := s.Member(server.Name); m.Role == plan.Learner && m.Name == "" {
				joiner, learner = server.Name, m
				return nil
			}
		}
		return fmt.Errorf("no nameless learner is among %+v", s.Etcd.Members())
	})
	s.Await(joiner, "its address", func(m *clusterv1.Machine) bool { return hook.Holds(m) && len(m.Status.Addresses) > 0 })

	s.Delete(joiner)
	s.AwaitGone(joiner)
	if slices.ContainsFunc(s.Etcd.Members(), func(m plan.Member) bool { return m.ID == learner.ID }) {
		t.Fatal("the learner has outlived its Machine")
	}
	s.recovers(3, "cp-1")
}

func TestKCPReconcilerKilled(t *testing.T) {
	t.Parallel()
	s := stageKCP(t)
	s.Lead("cp-1")

	// It dies first with the deletion in hand, while it waits for another hook. KCP must wait too.
	const other = clusterv1.PreTerminateDeleteHookAnnotationPrefix + "/other"
	s.annotate("cp-1", other, `""`)
	destroy := s.Keep("cp-1")
	s.Delete("cp-1")
	s.awaitReason("cp-1", plan.OtherHooks)
	s.reconciler.Stop()
	s.annotate("cp-1", other, "null")
	s.staysWhole()

	// It dies again once it has handed over, and so misses the Machine's end.
	s.startReconciler()
	s.awaitRelease("cp-1")
	s.reconciler.Stop()
	destroy()
	servers := s.awaitReplicas(3, "cp-1")

	// What it left on record must not hold up the next deletion.
	s.startReconciler()
	s.awaitHook(servers...)
	s.Delete("cp-2")
	s.recovers(3, "cp-2")
}
