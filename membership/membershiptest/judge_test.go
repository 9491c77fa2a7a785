package membershiptest_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/membership/etcd"
	mt "github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

func TestUnsafeCodeIsCaught(t *testing.T) {
	ctx := context.Background()
	k3s, stripFinalizers := mt.Options{Distro: mt.K3s(mt.KeepsRequest)}, func(c *mt.Cluster) error {
		return c.Remover().Cluster.PatchNode(ctx, "cp-3", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))
	}
	for name, tc := range map[string]struct {
		options mt.Options
		act     func(*mt.Cluster) error
		want    mt.Invariant
	}{
		"trusting etcd's check": {mt.Options{}, func(c *mt.Cluster) error { c.Freeze("cp-3"); return c.RemoveMember(ctx, "cp-2") }, mt.LostQuorum},
		"a fault elsewhere is no excuse": {mt.Options{Workers: 1}, func(c *mt.Cluster) error {
			c.Freeze("cp-3")
			r := c.Remover()
			r.Etcd.Observe(ctx, etcd.Hints{})
			c.KillKubelet("worker-1")
			return r.Etcd.Remove(ctx, c.ID("cp-1"), c.ID("cp-2"))
		}, mt.LostQuorum},
		"annotating one of two on RKE2": {mt.Options{Distro: mt.RKE2(mt.KeepsRequest), Servers: 2}, func(c *mt.Cluster) error { return c.RequestRemoval("cp-2") }, mt.LostQuorum},
		"stopping the only API server":  {mt.Options{EtcdOnly: true, APIOnly: 1}, func(c *mt.Cluster) error { c.StopHost("api-1"); return nil }, mt.LostAPI},
		"removing the leader":           {mt.Options{}, func(c *mt.Cluster) error { return c.RemoveMember(ctx, "cp-1") }, mt.LeaderRemoved},
		"asking the target":             {mt.Options{}, func(c *mt.Cluster) error { return c.Remover().Etcd.Remove(ctx, c.ID("cp-2"), c.ID("cp-2")) }, mt.SentToTarget},
		"removing another":              {mt.Options{}, func(c *mt.Cluster) error { c.Expect("cp-3"); return c.RemoveMember(ctx, "cp-2") }, mt.WrongMember},
		"not draining":                  {mt.Options{}, func(c *mt.Cluster) error { c.SetPods("cp-2", 1); return c.RemoveMember(ctx, "cp-2") }, mt.RemovedBeforeDrain},
		"only stopping the host":        {mt.Options{}, func(c *mt.Cluster) error { c.StopHost("cp-3"); return nil }, mt.MemberLeftBehind},
		"stripping finalizers early":    {k3s, stripFinalizers, mt.MemberLeftBehind},
		"stripping every finalizer": {k3s, func(c *mt.Cluster) error {
			c.EditNode("cp-3", func(n *corev1.Node) { n.Finalizers = []string{"example.com/keep"} })
			return stripFinalizers(c)
		}, mt.ForeignFinalizerDropped},
		"disarming any alarm": {mt.Options{}, func(c *mt.Cluster) error {
			return errors.Join(c.RaiseAlarm(ctx, "cp-2", plan.Corrupt), c.Remover().Etcd.Disarm(ctx, c.ID("cp-1"), plan.Alarm{Member: c.ID("cp-2"), Kind: plan.Corrupt}))
		}, mt.LiveAlarmDisarmed},
	} {
		c, err := mt.New(tc.options)
		if err == nil {
			err = tc.act(c)
		}
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		c.Advance(time.Second)
		if got := c.Violations(); !slices.ContainsFunc(got, func(v mt.Violation) bool { return v.Invariant == tc.want }) {
			t.Errorf("%s: got %v, want %s", name, got, tc.want)
		}
	}
}

func TestAFaultAfterTheLastLookIsBadLuck(t *testing.T) {
	c := mt.ForTest(t, mt.Options{})
	c.Intercept(func(call mt.Call) {
		if call.Kind == mt.RemoveMember {
			c.Freeze("cp-3")
		}
	})
	if p, err := c.Remover().Run(t.Context(), plan.Request{Host: "cp-2"}); err != nil || p.Reason != plan.QuorumLost || c.Unlucky() != 1 {
		t.Errorf("got %v, %v, with %d unlucky", p, err, c.Unlucky())
	}
}
