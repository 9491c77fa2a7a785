package membership_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/offramp/offramp/internal/testing/realtest"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// Its controller is of the generation that a nameless member can crash.
var k3sPair = membershiptest.Options{Distro: membershiptest.K3s(membershiptest.KeepsRequest), Servers: 2, RejoinAfter: time.Second}

var secondOfTwo = plan.Request{Host: "cp-2", SkipDrain: true}

func placeholderOf(c *membershiptest.Cluster) plan.MemberID {
	members := c.Members()
	if i := slices.IndexFunc(members, plan.Member.IsPlaceholder); i >= 0 {
		return members[i].ID
	}
	return 0
}

func leavingTheHost(c *membershiptest.Cluster) *membership.Remover {
	r := c.Remover()
	r.StopHost = nil
	return r
}

// removeAndDie runs a remover that is killed the moment that etcd has removed the member.
func removeAndDie(t *testing.T, c *membershiptest.Cluster) {
	t.Helper()
	c.Intercept(func(call membershiptest.Call) {
		if call.Kind == membershiptest.RemoveMember {
			c.CrashAfter(1)
		}
	})
	for slices.Contains(c.MemberHosts(), "cp-2") {
		r := c.Remover()
		p, err := r.Run(t.Context(), secondOfTwo)
		if _, alive := r.Cluster.Pods(t.Context(), "", ""); !errors.Is(alive, membershiptest.ErrCrashed) {
			t.Fatalf("the remover did not crash: %v, %v", p, err)
		}
	}
	c.Intercept(nil)
}

// Whenever the host is stopped, it has no member, so its death costs nothing.
func testNoStopTimeLosesQuorum(t *testing.T) {
	ctx, c := realtest.ForTest(t, k3sPair)
	must(t, c.Etcd.Settle(ctx))
	removeAndDie(t, c.Cluster)
	first := placeholderOf(c.Cluster)
	for began := c.Now(); c.Now().Sub(began) < 4*time.Minute; c.Advance(5 * time.Second) {
		if slices.Contains(c.MemberHosts(), "cp-2") {
			t.Fatalf("cp-2 is a member again after %s", c.Now().Sub(began))
		}
	}

	// A new process takes over, and outlasts the eviction.
	r := leavingTheHost(c.Cluster)
	for now := first; now == first || now == 0; now = placeholderOf(c.Cluster) {
		c.Advance(2 * time.Second)
		_, err := r.Step(ctx, secondOfTwo)
		must(t, err)
		if m := c.Members(); len(m) > 1 && !slices.ContainsFunc(m, func(m plan.Member) bool { return m.Role == plan.Learner }) {
			t.Fatal("cp-2 votes again")
		}
	}
	c.Destroy("cp-2")
	must(t, c.Etcd.Put(ctx, "key", "value"))
	if p, err := r.Run(ctx, plan.Request{Host: "cp-2", SkipDrain: true, HostStopped: true}); err != nil || p.Verdict != plan.Done || c.KeptOut("cp-2") == 0 {
		t.Errorf("got %v, %v; cp-2 was turned away %d times", p, err, c.KeptOut("cp-2"))
	}
	wantMembers(t, c.Cluster, "cp-1")
}

func TestThePlaceholderIsRecordedBeforeItExists(t *testing.T) {
	for writes := 1; ; writes++ {
		c := membershiptest.ForTest(t, k3sPair)
		c.CrashAfter(writes)
		if _, err := c.Remover().Run(t.Context(), secondOfTwo); err == nil {
			return
		}
		c.CrashAfter(0)
		p, err := c.Remover().Abort(t.Context(), secondOfTwo)
		if err != nil || placeholderOf(c) != 0 {
			t.Errorf("after a crash at write %d and an abort, the members are %v: %v, %v", writes, c.MemberHosts(), p, err)
		}
		c.Advance(time.Minute) // A server that is not stopped may now join again.
		if stopped := c.Stopped("cp-2"); slices.Contains(c.MemberHosts(), "cp-2") == stopped {
			t.Errorf("after a crash at write %d the members are %v, and cp-2 is stopped: %t", writes, c.MemberHosts(), stopped)
		}
	}
}

func TestTheSweepClearsAPlaceholderOnlyOnceTheHostIsOff(t *testing.T) {
	options := k3sPair
	options.Machines = true
	c := membershiptest.ForTest(t, options)
	removeAndDie(t, c)
	c.Advance(time.Minute)
	p, err := c.Remover().PrepareJoin(t.Context(), plan.Joiner{Name: "cp-3"})
	if err != nil || p.Reason != plan.Placeholder || placeholderOf(c) == 0 {
		t.Fatalf("got %v, %v, with the members %v", p, err, c.MemberHosts())
	}
	c.Destroy("cp-2")
	if p, err = c.Remover().PrepareJoin(t.Context(), plan.Joiner{Name: "cp-3"}); err != nil || p.Verdict != plan.Proceed {
		t.Fatalf("got %v, %v", p, err)
	}
	must(t, c.Join(t.Context(), "cp-3"))
	wantMembers(t, c, "cp-1", "cp-3")
}

// The Node of the server that went before has had its member's name erased and put back.
func TestThreeToOneCrashesNoDistro(t *testing.T) {
	for name, distro := range membershiptest.Distros() {
		c := membershiptest.ForTest(t, membershiptest.Options{Distro: distro, StopTakes: 6 * time.Minute})
		for _, host := range []string{"cp-3", "cp-2"} {
			if p, err := c.Remover().Run(t.Context(), plan.Request{Host: host, KeepNode: true}); err != nil || p.Verdict != plan.Done {
				t.Fatalf("%s: got %v, %v", name, p, err)
			}
		}
		if wantMembers(t, c, "cp-1"); (c.KeptOut("cp-2") > 0) != distro.Rejoins {
			t.Errorf("%s: cp-2 was turned away %d times", name, c.KeptOut("cp-2"))
		}
	}
}
