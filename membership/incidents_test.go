package membership_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/testing/realtest"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// until advances the model until something has happened in the real etcd under it.
func until(ctx context.Context, t *testing.T, c *realtest.Cluster, what string, happened func() bool) {
	t.Helper()
	for !happened() {
		if ctx.Err() != nil {
			t.Fatal("it never happened that " + what)
		}
		c.Advance(time.Second)
		time.Sleep(20 * time.Millisecond)
	}
}

func wantNoWrites(ctx context.Context, t *testing.T, c *realtest.Cluster) {
	t.Helper()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if c.Etcd.Put(ctx, "key", "value") == nil {
		t.Error("etcd still accepts writes")
	}
	if !slices.ContainsFunc(c.Violations(), func(v membershiptest.Violation) bool { return v.Invariant == membershiptest.LostQuorum }) {
		t.Errorf("the model did not notice the lost quorum: %v", c.Violations())
	}
}

// naive holds, for each incident, the procedure that caused it, and checks that it fails as reported.
var naive = map[string]func(context.Context, *testing.T, *realtest.Cluster){
	"k3s rejoin": func(ctx context.Context, t *testing.T, c *realtest.Cluster) {
		must(t, c.Lead(ctx, "cp-1"))
		must(t, c.RemoveMember(ctx, "cp-3"))
		c.StopHost("cp-3")
		first := c.ID("cp-2")
		must(t, c.RemoveMember(ctx, "cp-2"))
		until(ctx, t, c, "cp-2 votes again under a new ID", func() bool {
			return slices.ContainsFunc(c.Members(), func(m plan.Member) bool { return m.ID == c.ID("cp-2") && m.ID != first && m.Role == plan.Voter })
		})
		c.StopHost("cp-2")
		wantNoWrites(ctx, t, c)
	},
	"stale learner": func(ctx context.Context, t *testing.T, c *realtest.Cluster) {
		must(t, c.FailJoin(ctx, "cp-4"))
		c.StopHost("cp-4") // With no Node there is no name to look the member up by.
		if err := c.Join(ctx, "cp-5"); !errors.Is(err, rpctypes.ErrTooManyLearners) {
			t.Errorf("the next join gave %v", err)
		}
	},
	"RKE2 join target": func(ctx context.Context, t *testing.T, c *realtest.Cluster) {
		must(t, c.Lead(ctx, "cp-1"))
		c.Kill("cp-2") // Pointed elsewhere, its etcd does not come back.
		must(t, c.RequestRemoval("cp-1"))
		c.Advance(time.Minute)
		if got := c.MemberHosts(); len(got) != 3 {
			t.Errorf("the deletion should hang, but the members are %v", got)
		}
		wantNoWrites(ctx, t, c)
	},
	"drain after removal": func(ctx context.Context, t *testing.T, c *realtest.Cluster) {
		must(t, c.Lead(ctx, "cp-1"))
		c.SetPods("cp-3", 5)
		must(t, c.RemoveMember(ctx, "cp-3"))
		for range 3 {
			report, err := c.Remover().Drainer.Pass(ctx, drain.Target{Node: "cp-3"})
			if err != nil || report.State == drain.Done {
				t.Errorf("the drain should never finish, but gave %v, %v", report, err)
			}
			c.Advance(30 * time.Second)
		}
	},
	"stuck finalizer": func(ctx context.Context, t *testing.T, c *realtest.Cluster) {
		must(t, c.Lead(ctx, "cp-1"))
		c.StopController(true)
		must(t, c.DeleteNode("cp-1"))
		c.Advance(2 * time.Minute)
		if node := c.Node("cp-1"); node == nil || len(node.Finalizers) != 2 || len(c.Members()) != 3 {
			t.Errorf("the Node should keep both finalizers, and its member: %v", node)
		}
	},
}

func TestIncidentsOnRealEtcd(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	incidents := membershiptest.Incidents()
	if testing.Short() {
		incidents = incidents[:1]
	}
	for _, incident := range incidents {
		tests[incident.Name+"/naive"] = func(t *testing.T) {
			ctx, c := realtest.ForTest(t, incident.Options)
			naive[incident.Name](ctx, t, c)
		}
		tests[incident.Name+"/offramp"] = func(t *testing.T) {
			ctx, c := realtest.ForTest(t, incident.Options)
			must(t, incident.PlayOn(ctx, c.Cluster, membershiptest.Drive))
			must(t, c.Etcd.Put(ctx, "key", "value"))
		}
	}
	realtest.Together(t, tests)
}
