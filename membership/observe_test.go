package membership_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/adapters/k3s"
	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

var errForbidden = apierrors.NewForbidden(corev1.Resource("things"), "", errors.New("no"))

// hookedCluster lets a test count, fail or hold up the lists of Nodes and pods.
type hookedCluster struct {
	membership.Cluster
	nodes, pods func(context.Context) error
}

func (c hookedCluster) Nodes(ctx context.Context, options metav1.ListOptions) ([]corev1.Node, error) {
	if err := c.nodes(ctx); err != nil {
		return nil, err
	}
	return c.Cluster.Nodes(ctx, options)
}

func (c hookedCluster) Pods(ctx context.Context, namespace, selector string) ([]corev1.Pod, error) {
	if err := c.pods(ctx); err != nil {
		return nil, err
	}
	return c.Cluster.Pods(ctx, namespace, selector)
}

func allow(context.Context) error  { return nil }
func forbid(context.Context) error { return errForbidden }

// detect has the Remover guess one distro, until Nodes show the other.
func detect(r *membership.Remover, guess, shown membership.Adapter) {
	var seen atomic.Bool
	r.Adapter, r.Detect = nil, func(objects membership.Objects) (membership.Adapter, error) {
		if len(objects.Nodes) == 0 && !seen.Load() {
			return guess, nil
		}
		seen.Store(true)
		return shown, nil
	}
}

func TestDetectionListsNoNodesOfItsOwn(t *testing.T) {
	c := membershiptest.ForTest(t, k3sOptions)
	r, lists := c.Remover(), atomic.Int32{}
	// The guess reads pods, which k3s has no need of, and so no right to.
	r.Cluster = hookedCluster{r.Cluster, func(context.Context) error { lists.Add(1); return nil }, forbid}
	_, err := r.Observe(t.Context())
	must(t, err)
	given := lists.Swap(0)
	detect(r, kubeadm.New(), k3s.New())
	if state, err := r.Observe(t.Context()); err != nil || state.Distro != "k3s" || lists.Load() != given {
		t.Errorf("got %q, %v after %d lists, against %d", state.Distro, err, lists.Load(), given)
	}
}

func TestADetectedAdapterGetsItsOwnReads(t *testing.T) {
	r := membershiptest.ForTest(t, membershiptest.Options{StaticPods: true}).Remover()
	detect(r, k3s.New(), kubeadm.New())
	if state, err := r.Observe(t.Context()); err != nil || state.Hosts[0].MemberName == "" {
		t.Errorf("the etcd pods were not read: %+v, %v", state.Hosts, err)
	}
}

func TestTheFirstSweepOfADetectedDistroSeesWorkers(t *testing.T) {
	options := k3sOptions
	options.Workers = 1
	c := membershiptest.ForTest(t, options)
	c.StopController(true)
	c.EditNode("worker-1", func(n *corev1.Node) { n.Finalizers = []string{k3sfamily.NodeFinalizer} })
	must(t, c.DeleteNode("worker-1"))
	c.Advance(time.Minute)
	r := c.Remover()
	detect(r, kubeadm.New(), k3s.New())
	if p, err := r.SweepReport(t.Context()); err != nil || len(p.Steps) != 1 || p.Steps[0].Kind != plan.ReleaseFinalizers {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestNodesOnlyIsRefusedOnceTheDistroIsKnown(t *testing.T) {
	r := membershiptest.ForTest(t, membershiptest.Options{}).Remover()
	r.Etcd, r.NodesOnly = nil, true
	detect(r, k3s.New(), kubeadm.New())
	if p, err := r.Step(t.Context(), plan.Request{Host: "cp-3"}); err == nil || !strings.Contains(err.Error(), "NodesOnly") {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestGlanceReportsEtcdWhateverTheAPIServerDoes(t *testing.T) {
	for want, nodes := range map[string]func(context.Context) error{
		"forbidden":                  forbid,
		"did not answer within 50ms": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		r := membershiptest.ForTest(t, membershiptest.Options{}).Remover()
		r.Cluster = hookedCluster{r.Cluster, nodes, allow}
		state, _, err := r.Glance(t.Context(), 50*time.Millisecond)
		if err != nil || state.HostsKnown || !strings.Contains(state.HostsProblem, want) || len(state.Etcd.Members) != 3 {
			t.Errorf("want %q, got %+v, %v", want, state, err)
		}
	}
}

type forbiddenStore struct{ membership.Store }

func (forbiddenStore) Load(context.Context) (plan.Record, membership.Version, error) {
	return plan.Record{}, "", errForbidden
}

func TestOnlyAGlanceDoesWithoutTheRecord(t *testing.T) {
	r := membershiptest.ForTest(t, membershiptest.Options{}).Remover()
	r.Store = forbiddenStore{}
	if state, err := r.Observe(t.Context()); !apierrors.IsForbidden(err) || len(state.Hosts) > 0 {
		t.Errorf("Observe gave %+v, %v", state, err)
	}
	if state, unread, err := r.Glance(t.Context(), time.Minute); err != nil || len(state.Hosts) != 3 || len(unread) != 1 {
		t.Errorf("Glance gave %+v, %v, %v", state, unread, err)
	}
}

// signallingEtcd sees nothing but its own name.
type signallingEtcd struct {
	membership.Etcd
	asked chan<- struct{}
}

func (e signallingEtcd) Observe(context.Context, etcd.Hints) plan.Etcd {
	e.asked <- struct{}{}
	return plan.Etcd{Problem: "local"}
}

func TestLocalEtcdIsAskedMeanwhileAndUsedOnlyWithoutHosts(t *testing.T) {
	for _, apiErr := range []error{nil, errForbidden} {
		r := membershiptest.ForTest(t, membershiptest.Options{}).Remover()
		asked, answered := make(chan struct{}), make(chan struct{})
		go func() { <-asked; close(answered) }()
		r.LocalEtcd = signallingEtcd{asked: asked}
		r.Cluster = hookedCluster{r.Cluster, func(ctx context.Context) error {
			select {
			case <-answered:
			case <-ctx.Done():
				t.Error("the local member was not asked while the API server was silent")
			}
			return apiErr
		}, allow}
		state, _, err := r.Glance(t.Context(), 10*time.Second)
		if err != nil || (state.Etcd.Problem == "local") != (apiErr != nil) {
			t.Errorf("with the API's error %v: got %+v, %v", apiErr, state.Etcd, err)
		}
	}
}

// kubeadm's traits would let one of two k3s servers go unwatched.
func TestNothingIsChangedOnAGuess(t *testing.T) {
	options := k3sOptions
	options.Servers = 2
	c := membershiptest.ForTest(t, options)
	r, writes := c.Remover(), recordWrites(c)
	r.Cluster = hookedCluster{r.Cluster, func(context.Context) error { return apierrors.NewServiceUnavailable("down") }, allow}
	detect(r, kubeadm.New(), k3s.New())
	for _, req := range []plan.Request{{Host: "cp-2"}, {Member: c.ID("cp-2")}} {
		p, err := r.Step(t.Context(), req)
		changes := slices.DeleteFunc(slices.Clone(*writes), func(k membershiptest.CallKind) bool { return k == membershiptest.SaveRecord })
		if err != nil || p.Verdict != plan.Wait || p.HostMayStop || len(changes) > 0 {
			t.Errorf("%+v: got %v, %v, with the writes %v", req, p, err, changes)
		}
	}
}

// Workers are not listed as a rule, yet a stop command must never reach one.
func TestAWorkerAtADeadHostsAddressIsNotStopped(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{Workers: 1})
	c.Destroy("cp-3")
	addresses := c.Node("cp-3").Status.Addresses
	c.EditNode("worker-1", func(n *corev1.Node) { n.Status.Addresses = addresses })
	c.Advance(time.Hour)
	r := c.Remover()
	r.StopHost = func(_ context.Context, h plan.Host, _ plan.Step) (bool, error) {
		t.Errorf("the stop was sent to %v", h.Addresses)
		return true, nil
	}
	run(t.Context(), t, r, "cp-3", plan.Blocked, plan.AddressReused)
	wantMembers(t, c, "cp-1", "cp-2")
}
