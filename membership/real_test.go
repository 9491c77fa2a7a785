package membership_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/offramp/offramp/internal/testing/realtest"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

func run(ctx context.Context, t *testing.T, r *membership.Remover, host string, verdict plan.Verdict, reason plan.Reason) plan.Plan {
	t.Helper()
	p, err := r.Run(ctx, plan.Request{Host: host})
	if err != nil || p.Verdict != verdict || p.Reason != reason {
		t.Fatalf("removing %s gave %v, %v; want %s [%s]", host, p, err, verdict, reason)
	}
	return p
}

func wantMembers(t *testing.T, c *membershiptest.Cluster, want ...string) {
	t.Helper()
	if got := c.MemberHosts(); !slices.Equal(got, want) || len(c.Violations()) > 0 {
		t.Errorf("the members are %v, want %v; violations: %v", got, want, c.Violations())
	}
}

func TestOnRealEtcd(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){
		"a frozen member":                    testFrozenMember,
		"a member that only we cannot reach": testFirewalledMember,
		"the alarm of a removed member":      testAlarmIsDisarmed,
		"two callers, three voters":          func(t *testing.T) { testTwoCallers(t, 3, false) },
	}
	if !testing.Short() {
		tests["two callers, one of four frozen"] = func(t *testing.T) { testTwoCallers(t, 4, true) }
		for _, name := range []string{"kubeadm", "k3s-clears", "rke2-keeps"} {
			tests["five to one/"+name] = func(t *testing.T) { testFiveToOne(t, membershiptest.Distros()[name]) }
		}
	}
	realtest.Together(t, tests)
}

func testFiveToOne(t *testing.T, distro membershiptest.Distro) {
	ctx, c := realtest.ForTest(t, membershiptest.Options{Distro: distro, Servers: 5})
	writer := c.Etcd.StartWriter(etcdtest.WriterOptions{})
	defer writer.Stop()
	for i := 1; i <= 4; i++ {
		host := fmt.Sprintf("cp-%d", i)
		must(t, c.Lead(ctx, host))
		written := writer.Writes().Acknowledged
		run(ctx, t, c.Remover(), host, plan.Done, plan.Removed)
		until(ctx, t, c, "writes go on", func() bool { return writer.Writes().Acknowledged > written+5 })
	}
	writer.Stop()
	must(t, writer.Verify(ctx))
	wantMembers(t, c.Cluster, "cp-5")
}

func testFrozenMember(t *testing.T) {
	ctx, c := realtest.ForTest(t, membershiptest.Options{})
	must(t, c.Lead(ctx, "cp-1"))
	c.Freeze("cp-3")
	if p := run(ctx, t, c.Remover(), "cp-2", plan.Blocked, plan.WouldLoseQuorum); p.Object.Name != "cp-3" || p.HostMayStop {
		t.Errorf("the plan blames %s, and HostMayStop is %t", p.Object, p.HostMayStop)
	}
	if c.Node("cp-2").Spec.Unschedulable || !c.Record().IsZero() {
		t.Error("a refused removal changed something")
	}
	run(ctx, t, c.Remover(), "cp-3", plan.Done, plan.Removed)
	must(t, c.Etcd.Put(ctx, "key", "value"))
	wantMembers(t, c.Cluster, "cp-1", "cp-2")
}

func testFirewalledMember(t *testing.T) {
	ctx, c := realtest.ForTest(t, membershiptest.Options{})
	must(t, c.Lead(ctx, "cp-1"))
	c.Firewall("cp-1")
	r := c.Remover()
	r.Policy = plan.Policy{MinVoters: 3, Grace: time.Second}
	step(t, r, plan.Request{Host: "cp-1"}, plan.Wait, plan.LeaderUnreachable)
	must(t, c.Lead(ctx, "cp-2"))
	run(ctx, t, r, "cp-1", plan.Blocked, plan.BelowMinVoters)
	c.DropNode("cp-1")
	for range 2 {
		if p, err := r.Sweep(ctx); err != nil || p.Reason != plan.NothingToDo {
			t.Errorf("the sweep gave %v, %v", p, err)
		}
		c.Advance(2 * time.Second)
	}
	wantMembers(t, c.Cluster, "cp-1", "cp-2", "cp-3")
}

func testAlarmIsDisarmed(t *testing.T) {
	ctx, c := realtest.ForTest(t, membershiptest.Options{Machines: true})
	must(t, c.RaiseAlarm(ctx, "cp-3", plan.NoSpace))
	run(ctx, t, c.Remover(), "cp-2", plan.Blocked, plan.WouldLoseQuorum)
	if p, err := c.Remover().Run(ctx, plan.Request{Host: "cp-3", SkipDrain: true}); err != nil || p.Verdict != plan.Done {
		t.Fatal(p, err)
	}
	must(t, c.Etcd.Put(ctx, "key", "value"))
	wantMembers(t, c.Cluster, "cp-1", "cp-2")
}

// Of four voters with one frozen, either healthy target may go, but not both. etcd itself would allow both.
func testTwoCallers(t *testing.T, servers int, freezeLast bool) {
	ctx, c := realtest.ForTest(t, membershiptest.Options{Servers: servers})
	must(t, c.Lead(ctx, "cp-1"))
	wantDone := 2
	if freezeLast {
		c.Freeze("cp-4")
		wantDone = 1
	}
	// Neither stores its claim until both have seen the cluster whole.
	var looked, finished sync.WaitGroup
	looked.Add(2)
	var once [2]sync.Once
	c.Intercept(func(call membershiptest.Call) {
		if call.Kind == membershiptest.SaveRecord {
			once[call.Process].Do(func() { looked.Done(); looked.Wait() })
		}
	})
	var plans [2]plan.Plan
	for i, host := range []string{"cp-2", "cp-3"} {
		r := c.Remover()
		finished.Add(1)
		go func() {
			defer finished.Done()
			defer once[i].Do(looked.Done)
			var err error
			if plans[i], err = r.Run(ctx, plan.Request{Host: host, SkipDrain: true}); err != nil {
				t.Error(err)
			}
		}()
	}
	finished.Wait()
	if done := len(slices.DeleteFunc(slices.Clone(plans[:]), func(p plan.Plan) bool { return p.Verdict != plan.Done })); done != wantDone || len(c.Members()) != servers-done {
		t.Errorf("the removals ended as %v, want %d done; the members are %v", plans, wantDone, c.MemberHosts())
	}
	timed, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	must(t, c.Etcd.Put(timed, "key", "value"))
	if v := c.Violations(); len(v) > 0 {
		t.Error(v)
	}
}
