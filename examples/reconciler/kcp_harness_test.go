//go:build e2e

package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/internal/testing/capitest"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

// kcpScene is a scene whose Machines belong to the real KCP.
type kcpScene struct {
	*scene
	kcp capitest.KCP
}

// stageStockKCP returns once KCP finds its three Machines healthy. No reconciler runs.
func stageStockKCP(t *testing.T) kcpScene {
	t.Helper()
	go sharedWithKCP() //nolint:errcheck // It starts beside the workload, and is checked below.
	workload := capitest.NewKCPWorkload(t)
	m, err := sharedWithKCP()
	check(t, err)
	kcp := m.ManageWithKCP(t, workload, m.Namespace(t), "edge")
	s := kcpScene{&scene{Cluster: kcp.Cluster, t: t, management: m}, kcp}
	s.awaitReplicas(3)
	s.writer = s.Etcd.StartWriter(etcdtest.WriterOptions{Rate: 10})
	t.Cleanup(func() { s.writer.Stop() })
	return s
}

// stageKCP returns once a reconciler has hooked the Machines too.
func stageKCP(t *testing.T) kcpScene {
	t.Helper()
	s := stageStockKCP(t)
	s.startReconciler()
	s.awaitHook("cp-1", "cp-2", "cp-3")
	return s
}

// startReconciler holds no election, so that it need not wait out a predecessor's Lease.
func (s kcpScene) startReconciler() {
	s.t.Helper()
	s.reconciler = launch(s.t, s.management, s.Object.Namespace, "--leader-elect=false")
}

// awaitReplicas waits until there are n Machines, all Ready and none of them among those
// that must go, and returns their servers in order. Ready includes KCP's own checks.
func (s kcpScene) awaitReplicas(n int, gone ...string) (servers []string) {
	s.t.Helper()
	s.AwaitGone(gone...)
	kubetest.Eventually(s.t, func() error {
		machines := s.Machines()
		servers = slices.Sorted(maps.Keys(machines))
		for server, m := range machines {
			if m.DeletionTimestamp != nil || !capi.KCPHook.Holds(m) || !meta.IsStatusConditionTrue(m.Status.Conditions, clusterv1.MachineReadyCondition) {
				return fmt.Errorf("%s is not a Ready Machine of KCP's: %v; the members are %+v", server, m.Status.Conditions, s.Etcd.Members())
			}
		}
		if len(servers) != n {
			return fmt.Errorf("the Machines are those of %v, want %d", servers, n)
		}
		return nil
	})
	return servers
}

// recovers waits until these servers have gone and n remain, and checks that each of
// those runs a voter and that no harm was done on the way.
func (s kcpScene) recovers(n int, gone ...string) {
	s.t.Helper()
	servers := s.awaitReplicas(n, gone...)
	s.awaitHook(servers...)
	s.survives(servers...)
	if up, all := s.voters(); up != n || all != n {
		s.t.Errorf("%d of %d voters are up, want all of %d", up, all, n)
	}
	if s.writer.Writes().Acknowledged == 0 {
		s.t.Error("no write was acknowledged, so none was read back")
	}
}

func (s kcpScene) voters() (up, all int) {
	for _, m := range s.Etcd.Members() {
		if m.Role == plan.Voter {
			all++
			if m.Health == plan.Healthy {
				up++
			}
		}
	}
	return up, all
}

func (s kcpScene) write() error {
	ctx, cancel := context.WithTimeout(s.t.Context(), 3*time.Second)
	defer cancel()
	return s.Etcd.Put(ctx, "alive", "yes")
}

// awaitPasses waits until the reconciler has finished n more passes.
func (s kcpScene) awaitPasses(n float64) {
	s.t.Helper()
	const passes = "controller_runtime_reconcile_total"
	before, err := s.reconciler.metric(passes)
	check(s.t, err)
	kubetest.Eventually(s.t, func() error {
		if now, _ := s.reconciler.metric(passes); now < before+n {
			return fmt.Errorf("only %v passes", now-before)
		}
		return nil
	})
}

// staysWhole lets KCP take its turn, and checks that the first three servers still have
// their members, were not turned off, and take writes.
func (s kcpScene) staysWhole() {
	s.t.Helper()
	s.kcp.AwaitPass()
	check(s.t, s.hasMembers("cp-1", "cp-2", "cp-3"))
	if destroyed := s.Destroyed(); len(destroyed) > 0 {
		s.t.Fatalf("%v were destroyed while they were voters", destroyed)
	}
	kubetest.Eventually(s.t, s.write)
}
