package membership_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

var k3sOptions = membershiptest.Options{Distro: membershiptest.K3s(membershiptest.KeepsRequest)}

// recordWrites notes every write that processes make.
func recordWrites(c *membershiptest.Cluster) *[]membershiptest.CallKind {
	var writes []membershiptest.CallKind
	c.Intercept(func(call membershiptest.Call) {
		if k := call.Kind; k != membershiptest.ReadCluster && k != membershiptest.ObserveEtcd && k != membershiptest.Await {
			writes = append(writes, k)
		}
	})
	return &writes
}

func step(t *testing.T, r *membership.Remover, req plan.Request, verdict plan.Verdict, reason plan.Reason) plan.Plan {
	t.Helper()
	p, err := r.Step(t.Context(), req)
	if err != nil || p.Verdict != verdict || p.Reason != reason {
		t.Fatalf("got %v, %v; want %s [%s]", p, err, verdict, reason)
	}
	return p
}

func TestOrderOfWrites(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{})
	writes := recordWrites(c)
	step(t, c.Remover(), plan.Request{Host: "cp-1"}, plan.Done, plan.Removed)
	const save = membershiptest.SaveRecord
	want := []membershiptest.CallKind{
		save, membershiptest.Drain, save, membershiptest.MoveLeader, membershiptest.RemoveMember,
		save, membershiptest.StopHost, save, membershiptest.DeleteNode, save,
	}
	if !slices.Equal(*writes, want) || !c.Record().IsZero() {
		t.Errorf("the writes were %v, leaving %+v", *writes, c.Record())
	}
}

func TestReadOnlyCallsWriteNothing(t *testing.T) {
	c := membershiptest.ForTest(t, k3sOptions)
	c.Destroy("cp-3")
	c.DropNode("cp-3")
	c.Advance(time.Minute)
	c.BlockDrain("cp-2", &drain.Blocker{Object: "Pod default/web", NeedsPerson: true})
	writes, r := recordWrites(c), c.Remover()
	state, err := r.Observe(t.Context())
	must(t, err)
	report, err := r.SweepReport(t.Context())
	must(t, err)
	p, _, err := r.Plan(t.Context(), plan.Request{Member: c.ID("cp-3")})
	must(t, err)
	if len(state.Etcd.Members) != 3 || report.Reason != plan.GracePeriod || p.Verdict != plan.Proceed || len(*writes) > 0 {
		t.Errorf("got %v and %v, with the writes %v", report, p, *writes)
	}
}

func TestDryRunPreviewsTheDrain(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{})
	c.BlockDrain("cp-2", &drain.Blocker{Object: "PodDisruptionBudget default/web", NeedsPerson: true})
	p, _, err := c.Remover().Plan(t.Context(), plan.Request{Host: "cp-2"})
	if err != nil || p.Verdict != plan.Blocked || p.Object != (plan.Object{Kind: "PodDisruptionBudget", Name: "default/web"}) {
		t.Errorf("got %v blaming %v, %v", p, p.Object, err)
	}
}

func TestTeardownCallsNothing(t *testing.T) {
	p, err := (&membership.Remover{}).Step(t.Context(), plan.Request{Host: "cp-1", Teardown: true})
	if err != nil || p.Reason != plan.ClusterDeleted || !p.HostMayStop {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestStepChangesOneMemberAtATime(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{Servers: 5})
	for _, name := range []string{"cp-4", "cp-5"} {
		c.Destroy(name)
		c.DropNode(name)
	}
	r := c.Remover()
	for _, want := range []int{5, 4, 3} {
		p, err := r.Sweep(t.Context())
		if err != nil || len(c.Members()) != want || p.Verdict != plan.Done && p.RetryAfter <= 0 {
			t.Fatalf("got %v, %v, and the members %v", p, err, c.MemberHosts())
		}
		c.Advance(6 * time.Minute)
	}
}

func TestARecordAuthorisesNothing(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{})
	c.CrashAfter(1)
	_, _ = c.Remover().Step(t.Context(), plan.Request{Host: "cp-3", SkipDrain: true})
	if c.Record().Operations[0].Claimed.IsZero() {
		t.Fatal("the removal was not claimed")
	}
	c.Advance(time.Hour)
	_, err := c.Remover().Sweep(t.Context())
	must(t, err)
	wantMembers(t, c, "cp-1", "cp-2", "cp-3")
}

func TestRemovalThatCommitsLate(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{Servers: 4})
	c.Kill("cp-4")
	c.DelayNextRemoval(time.Hour)
	if p := step(t, c.Remover(), plan.Request{Host: "cp-3"}, plan.Wait, plan.OutcomeUnknown); p.HostMayStop {
		t.Error("the host may stop although its member is listed")
	}
	run(t.Context(), t, c.Remover(), "cp-2", plan.Blocked, plan.OtherRemoval)
	run(t.Context(), t, c.Remover(), "cp-4", plan.Done, plan.Removed)
	c.Advance(time.Hour)
	wantMembers(t, c, "cp-1", "cp-2")
}

type brokenStore struct {
	membership.Store
	load, save error
}

func (s brokenStore) Load(ctx context.Context) (plan.Record, membership.Version, error) {
	if s.load != nil {
		return plan.Record{}, "", s.load
	}
	return s.Store.Load(ctx)
}

func (s brokenStore) Save(context.Context, plan.Record, membership.Version) (membership.Version, error) {
	return "", s.save
}

func TestNothingHappensWithoutTheRecord(t *testing.T) {
	forbidden := apierrors.NewForbidden(schema.GroupResource{Resource: "leases"}, "offramp", errors.New("no RBAC rule"))
	for name, tc := range map[string]struct {
		store  brokenStore
		reason plan.Reason
		says   string
	}{
		"cannot write":  {brokenStore{save: forbidden}, plan.RecordUnwritable, "no RBAC rule"},
		"cannot read":   {brokenStore{load: forbidden}, plan.RecordUnwritable, "no RBAC rule"},
		"writes hang":   {brokenStore{save: context.DeadlineExceeded}, plan.APIUnavailable, "no progress for 10m"},
		"reads hang":    {brokenStore{load: context.DeadlineExceeded}, plan.APIUnavailable, "no progress for 10m"},
		"always beaten": {brokenStore{save: membership.ErrConflict}, plan.OtherRemoval, "no progress for 10m"},
	} {
		t.Run(name, func(t *testing.T) {
			c := membershiptest.ForTest(t, membershiptest.Options{})
			r := c.Remover()
			tc.store.Store = r.Store
			r.Store = tc.store
			if p := run(t.Context(), t, r, "cp-3", plan.Blocked, tc.reason); !strings.Contains(p.Message, tc.says) || c.Node("cp-3").Spec.Unschedulable {
				t.Errorf("got %v", p)
			}
			wantMembers(t, c, "cp-1", "cp-2", "cp-3")
		})
	}
}

func TestAnAlarmThatStopsTheRecordIsNamed(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{})
	must(t, c.RaiseAlarm(t.Context(), "cp-3", plan.NoSpace))
	if p := run(t.Context(), t, c.Remover(), "cp-3", plan.Blocked, plan.RecordUnwritable); !strings.Contains(p.Message, "NOSPACE") {
		t.Errorf("got %v", p)
	}
}

func TestAPIOnlyHostIsNotReleasedWithoutTheRecord(t *testing.T) {
	r := membershiptest.ForTest(t, membershiptest.Options{External: true, APIOnly: 2}).Remover()
	r.Store = brokenStore{Store: r.Store, save: context.DeadlineExceeded}
	if p := step(t, r, plan.Request{Host: "api-1", SkipDrain: true}, plan.Wait, plan.APIUnavailable); p.HostMayStop {
		t.Error("another process could release the other API server too")
	}
}

func TestRequestIsBoundAndWithdrawn(t *testing.T) {
	c := membershiptest.ForTest(t, k3sOptions)
	c.StopController(true)
	r, req := c.Remover(), plan.Request{Host: "cp-3"}
	step(t, r, req, plan.Wait, plan.AwaitingRemoval)
	// This value is stored in clusters, so it must stay readable.
	want := `{"version":1,"clusterID":"5d1c0a7e9b3f2c44","member":"` + c.ID("cp-3").String() + `","nodeUID":"` + string(c.Node("cp-3").UID) + `"}`
	if got := c.Node("cp-3").Annotations[kube.RequestAnnotation]; got != want || membership.HostOf(c.Node("cp-3")).Node.RequestedFor != c.ID("cp-3") {
		t.Errorf("the request is bound as %s, want %s", got, want)
	}
	c.Freeze("cp-2")
	step(t, r, req, plan.Blocked, plan.WouldLoseQuorum)
	c.StopController(false)
	c.Advance(time.Minute)
	wantMembers(t, c, "cp-1", "cp-2", "cp-3")
}

func TestStaleAcknowledgement(t *testing.T) {
	for name, distro := range membershiptest.Distros() {
		if !distro.Rejoins {
			continue
		}
		t.Run(name, func(t *testing.T) {
			c := membershiptest.ForTest(t, membershiptest.Options{Distro: distro})
			c.EditNode("cp-3", func(n *corev1.Node) {
				n.Annotations[k3sfamily.Program(distro.Adapter.Name()).Removed()] = "cp-3-0000dead"
			})
			writes := recordWrites(c)
			run(t.Context(), t, c.Remover(), "cp-3", plan.Done, plan.Removed)
			if slices.Contains(*writes, membershiptest.RemoveMember) {
				t.Errorf("the request did not work: %v", *writes)
			}
			wantMembers(t, c, "cp-1", "cp-2")
		})
	}
}

func TestFinalizerAddedMeanwhileIsKept(t *testing.T) {
	c := membershiptest.ForTest(t, k3sOptions)
	c.StopController(true)
	var edited bool
	c.Intercept(func(call membershiptest.Call) {
		if node := c.Node("cp-3"); call.Kind == membershiptest.PatchNode && node.DeletionTimestamp != nil && !edited {
			edited = true
			c.EditNode("cp-3", func(n *corev1.Node) { n.Finalizers = append([]string{"example.com/keep"}, n.Finalizers...) })
		}
	})
	run(t.Context(), t, c.Remover(), "cp-3", plan.Done, plan.Removed)
	if got := c.Node("cp-3").Finalizers; !slices.Equal(got, []string{"example.com/keep"}) {
		t.Errorf("the finalizers are %v", got)
	}
}

func TestAbort(t *testing.T) {
	c := membershiptest.ForTest(t, k3sOptions)
	c.StopController(true)
	req := plan.Request{Host: "cp-3"}
	step(t, c.Remover(), req, plan.Wait, plan.AwaitingRemoval)
	p, err := c.Remover().Abort(t.Context(), req)
	must(t, err)
	node := c.Node("cp-3")
	if _, requested := node.Annotations[k3sfamily.K3s.Remove()]; p.Verdict != plan.Done || requested || node.Spec.Unschedulable || len(p.Findings) == 0 {
		t.Errorf("got %v with %v, and the Node %v", p, p.Findings, node.ObjectMeta)
	}
	c.StopController(false)
	c.Advance(2 * time.Minute)
	wantMembers(t, c, "cp-1", "cp-2", "cp-3")

	// Begun again, the removal drains again.
	c.SetPods("cp-3", 3)
	run(t.Context(), t, c.Remover(), "cp-3", plan.Done, plan.Removed)
}

func TestNodesOnly(t *testing.T) {
	for name, distro := range membershiptest.Distros() {
		t.Run(name, func(t *testing.T) {
			c := membershiptest.ForTest(t, membershiptest.Options{Distro: distro})
			r := c.Remover()
			r.Etcd, r.NodesOnly = nil, true
			if !distro.Rejoins {
				if _, err := r.Step(t.Context(), plan.Request{Host: "cp-3"}); err == nil || !strings.Contains(err.Error(), "needs access to etcd") {
					t.Errorf("got %v", err)
				}
				return
			}
			if p := run(t.Context(), t, r, "cp-3", plan.Done, plan.Removed); p.Evidence != plan.NodesOnly {
				t.Errorf("the evidence is labelled %q", p.Evidence)
			}
			run(t.Context(), t, r, "cp-2", plan.Blocked, plan.NeedsEtcdAccess)
			wantMembers(t, c, "cp-1", "cp-2")
		})
	}
}

func TestAgentlessServerIsWatchedUntilStopped(t *testing.T) {
	options := k3sOptions
	options.StopTakes = time.Minute
	c := membershiptest.ForTest(t, options)
	c.DropNode("cp-3")
	first := c.ID("cp-3")
	p, err := c.Remover().Run(t.Context(), plan.Request{Member: first})
	if err != nil || p.Verdict != plan.Done || !c.Stopped("cp-3") || c.ID("cp-3") == first {
		t.Errorf("got %v, %v", p, err)
	}
	wantMembers(t, c, "cp-1", "cp-2")
}

func TestCallbacks(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{Machines: true})
	c.EditMachine("cp-1", func(h *plan.Host) { h.Dependants = []string{"cp-3"} })
	r, broken := c.Remover(), errors.New("no such VM")
	r.MoveDependants = func(_ context.Context, h plan.Host, s plan.Step) (bool, error) {
		if h.Name != "cp-1" || s.Successor != "cp-2" {
			t.Errorf("asked to move from %s to %s", h.Name, s.Successor)
		}
		c.EditMachine("cp-1", func(h *plan.Host) { h.Dependants = nil })
		return true, nil
	}
	r.StopHost = func(context.Context, plan.Host, plan.Step) (bool, error) { return true, broken }
	if p, err := r.Run(t.Context(), plan.Request{Host: "cp-1"}); !errors.Is(err, broken) || !p.HostMayStop || c.Node("cp-1") == nil {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestRunStopsWithItsContext(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	r := c.Remover()
	r.Policy.ReplaceFirst, r.Progress = 3, func(plan.Plan) { cancel() }
	if p, err := r.Run(ctx, plan.Request{Host: "cp-3"}); !errors.Is(err, context.Canceled) || p.Reason != plan.AwaitingReplacement {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestMissingPartsAreErrors(t *testing.T) {
	for want, spoil := range map[string]func(*membership.Remover){
		"Store":     func(r *membership.Remover) { r.Store = nil },
		"Drainer":   func(r *membership.Remover) { r.Drainer = nil },
		"NodesOnly": func(r *membership.Remover) { r.Etcd = nil },
		"negative":  func(r *membership.Remover) { r.Policy.Grace = -1 },
	} {
		c := membershiptest.ForTest(t, membershiptest.Options{})
		r, writes := c.Remover(), recordWrites(c)
		spoil(r)
		if _, err := r.Step(t.Context(), plan.Request{Host: "cp-3"}); err == nil || !strings.Contains(err.Error(), want) || len(*writes) > 0 {
			t.Errorf("want an error about %s and no writes, got %v and %v", want, err, *writes)
		}
	}
}

func TestNameGivenWhileTheAPIWasDownIsStillUnknown(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{Machines: true, Servers: 1})
	c.Kill("cp-1")
	step(t, c.Remover(), plan.Request{Host: "typo"}, plan.Wait, plan.EtcdUnreachable)
	must(t, c.Heal(t.Context(), "cp-1"))
	c.Advance(time.Minute)
	if p, err := c.Remover().Step(t.Context(), plan.Request{Host: "typo"}); !errors.As(err, new(*plan.UnknownHostError)) {
		t.Errorf("got %v, %v", p, err)
	}
}

type countingCluster struct {
	membership.Cluster
	requests, nodes *atomic.Int64
}

func (c countingCluster) Nodes(ctx context.Context, options metav1.ListOptions) ([]corev1.Node, error) {
	nodes, err := c.Cluster.Nodes(ctx, options)
	c.requests.Add(1)
	c.nodes.Add(int64(len(nodes)))
	return nodes, err
}

func TestObservationDoesNotGrowWithWorkers(t *testing.T) {
	for _, workers := range []int{0, 1000} {
		r := membershiptest.ForTest(t, membershiptest.Options{Workers: workers}).Remover()
		counted := countingCluster{r.Cluster, new(atomic.Int64), new(atomic.Int64)}
		r.Cluster = counted
		_, _, err := r.Plan(t.Context(), plan.Request{Host: "cp-1"})
		if err != nil || counted.requests.Load() != 3 || counted.nodes.Load() != 3 {
			t.Errorf("with %d workers: %d lists gave %d Nodes, %v", workers, counted.requests.Load(), counted.nodes.Load(), err)
		}
	}
}

func TestNodeWithNoRoleLabelStillClaimsItsMember(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{})
	c.EditNode("cp-3", func(n *corev1.Node) { n.Labels = nil })
	c.Kill("cp-3")
	for range 2 {
		if p, err := c.Remover().Sweep(t.Context()); err != nil || p.Reason != plan.NothingToDo {
			t.Fatalf("got %v, %v", p, err)
		}
		c.Advance(time.Hour)
	}
}

type connectedTo struct {
	membership.Cluster
	server string
}

func (c connectedTo) Server() string { return c.server }

func TestOwnConnectionToTheTargetBlocks(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{})
	r := c.Remover()
	r.Cluster = connectedTo{r.Cluster, "https://" + c.Address("cp-2") + ":6443"}
	run(t.Context(), t, r, "cp-2", plan.Blocked, plan.EndpointIsTarget)
	run(t.Context(), t, r, "cp-3", plan.Done, plan.Removed)
}

func TestALogCanBeReplayed(t *testing.T) {
	var logged struct {
		Request plan.Request
		State   plan.State
		Policy  plan.Policy
		Plan    plan.Plan
	}
	logger := funcr.NewJSON(func(line string) {
		var entry struct{ Decision string }
		must(t, json.Unmarshal([]byte(line), &entry))
		must(t, json.Unmarshal([]byte(entry.Decision), &logged))
	}, funcr.Options{Verbosity: 4})
	c := membershiptest.ForTest(t, k3sOptions)
	c.Freeze("cp-2")
	_, err := c.Remover().Step(logr.NewContext(t.Context(), logger), plan.Request{Host: "cp-3"})
	must(t, err)
	replayed, err := plan.Remove(logged.State, logged.Request, logged.Policy)
	if err != nil || replayed.String() != logged.Plan.String() || replayed.Reason != plan.WouldLoseQuorum {
		t.Errorf("logged %v, replayed %v, %v", logged.Plan, replayed, err)
	}
}
