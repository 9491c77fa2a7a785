package proof

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// These tests check that writes carry their preconditions. That a real API server
// enforces them is left to the e2e tests.

// oneLease keeps a Lease. An update that names no version replaces whatever is there.
type oneLease struct {
	lease  *coordinationv1.Lease
	writes int
}

var leaseResource = coordinationv1.Resource("leases")

func (l *oneLease) Get(_ context.Context, name string, _ metav1.GetOptions) (*coordinationv1.Lease, error) {
	if l.lease == nil {
		return nil, apierrors.NewNotFound(leaseResource, name)
	}
	return l.lease.DeepCopy(), nil
}

func (l *oneLease) Create(ctx context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	if l.lease != nil {
		return nil, apierrors.NewAlreadyExists(leaseResource, lease.Name)
	}
	return l.Update(ctx, lease, metav1.UpdateOptions{})
}

func (l *oneLease) Update(_ context.Context, lease *coordinationv1.Lease, _ metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	if lease.ResourceVersion != "" && lease.ResourceVersion != l.lease.ResourceVersion {
		return nil, apierrors.NewConflict(leaseResource, lease.Name, errors.New("modified"))
	}
	l.writes++
	l.lease, lease.ResourceVersion = lease, strconv.Itoa(l.writes)
	return lease, nil
}

func TestTheLeaseHasOneWinner(t *testing.T) {
	leases := &oneLease{}
	store := membership.NewLeaseStore(leases, kube.RecordName)
	var seen membership.Version
	for range 2 {
		next, err := store.Save(t.Context(), plan.Record{}, seen)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := store.Save(t.Context(), plan.Record{}, seen); !errors.Is(err, membership.ErrConflict) {
			t.Errorf("a second write at version %q gave %v", seen, err)
		}
		seen = next
	}
	leases.lease.Annotations[kube.RecordAnnotation] = "{"
	if _, _, err := store.Load(t.Context()); err == nil {
		t.Error("a damaged record was read as an empty one")
	}
}

// A Node may change, or be replaced, between a remover's look and its write.
func TestAWriteMissesANodeThatChanged(t *testing.T) {
	replace := func(node *corev1.Node) { node.UID = "new" }
	for name, c := range map[string]struct {
		step plan.StepKind
		edit func(*corev1.Node)
	}{
		"request":    {plan.RequestRemoval, func(node *corev1.Node) { node.Labels["changed"] = "" }},
		"delete":     {plan.DeleteNode, replace},
		"finalizers": {plan.ReleaseFinalizers, replace},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := membershiptest.ForTest(t, membershiptest.Options{Distro: distros["k3s-clears"]})
			cluster.StopController(true)
			remover := cluster.Remover()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var edited *corev1.Node
			remover.Progress = func(p plan.Plan) {
				if step, _ := p.Next(); step.Kind == c.step && edited == nil {
					cluster.EditNode("cp-2", c.edit)
					edited = cluster.Node("cp-2")
					cancel() // The model still takes this write, and the remover makes no other.
				}
			}
			if _, err := remover.Run(ctx, plan.Request{Host: "cp-2"}); edited == nil {
				t.Fatalf("the step was never reached: %v", err)
			}
			if node := cluster.Node("cp-2"); node == nil || node.ResourceVersion != edited.ResourceVersion {
				t.Error("the write landed")
			}
		})
	}
}

// drainOnePod makes one pass over a Node with one pod, and returns the bodies of its writes.
func drainOnePod(t *testing.T, uid types.UID) [][]byte {
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "cp-1", UID: "node-uid"}}
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web-0", UID: "pod-uid"}, Spec: corev1.PodSpec{NodeName: node.Name}}
	var mu sync.Mutex
	var writes [][]byte
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.Method != http.MethodGet {
			mu.Lock()
			writes = append(writes, body)
			mu.Unlock()
		}
		w.Header().Set("Content-Type", "application/json")
		switch reply := json.NewEncoder(w); path.Base(r.URL.Path) {
		case node.Name:
			_ = reply.Encode(node)
		case "nodes":
			_ = reply.Encode(corev1.NodeList{Items: []corev1.Node{node}})
		case "pods":
			_ = reply.Encode(corev1.PodList{Items: []corev1.Pod{pod}})
		default:
			_ = reply.Encode(struct{}{})
		}
	}))
	defer server.Close()
	drainer, err := drain.New(&rest.Config{Host: server.URL}, drain.Options{EvictUnmanaged: true})
	if err == nil {
		_, err = drainer.Pass(t.Context(), drain.Target{Node: node.Name, UID: uid})
	}
	if err != nil {
		t.Fatal(err)
	}
	mu.Lock()
	defer mu.Unlock()
	return writes
}

func TestADrainGoesByUID(t *testing.T) {
	if !slices.ContainsFunc(drainOnePod(t, "node-uid"), func(body []byte) bool { return bytes.Contains(body, []byte("pod-uid")) }) {
		t.Error("no eviction names the pod's UID")
	}
	if writes := drainOnePod(t, "older-uid"); len(writes) > 0 {
		t.Errorf("a newer Node of that name got %d writes", len(writes))
	}
}

// The alarm of a removed member stops every write, that of the record too.
func TestAnAlarmIsDisarmedBeforeTheRecordIsWritten(t *testing.T) {
	cluster := membershiptest.ForTest(t, membershiptest.Options{})
	cluster.Intercept(func(call membershiptest.Call) {
		if call.Kind == membershiptest.RemoveMember {
			if err := cluster.RaiseAlarm(t.Context(), "cp-2", plan.NoSpace); err != nil {
				t.Error(err)
			}
		}
	})
	if p, err := cluster.Remover().Run(t.Context(), plan.Request{Host: "cp-2"}); err != nil || p.Verdict != plan.Done {
		t.Errorf("got %s, %v", p, err)
	}
}

type redialCounter struct {
	membership.Cluster
	redials int
}

func (c *redialCounter) Redial() {
	c.redials++
	c.Cluster.Redial()
}

// The removal that a request brings about may cut the very connection that would see it.
func TestRedialAfterARequest(t *testing.T) {
	remover := membershiptest.ForTest(t, membershiptest.Options{Distro: distros["k3s-clears"]}).Remover()
	counter := &redialCounter{Cluster: remover.Cluster}
	remover.Cluster = counter
	p, err := remover.Step(t.Context(), plan.Request{Host: "cp-2"})
	if err != nil || p.Reason != plan.AwaitingRemoval || counter.redials == 0 {
		t.Errorf("got %s, %v, after %d redials", p, err, counter.redials)
	}
}

func TestWhatAK3sRequestMustSay(t *testing.T) {
	for _, program := range []string{"k3s", "rke2"} {
		cluster := membershiptest.ForTest(t, membershiptest.Options{Distro: distros[program+"-clears"]})
		prefix := "etcd." + program + ".cattle.io/"
		cluster.EditNode("cp-2", func(node *corev1.Node) { node.Annotations[prefix+"removed-node-name"] = "cp-2-00000000" })
		if _, err := cluster.Remover().Step(t.Context(), plan.Request{Host: "cp-2"}); err != nil {
			t.Fatal(err)
		}
		// RKE2 compares the value exactly, and an old acknowledgement makes the controller drop the request.
		if notes := cluster.Node("cp-2").Annotations; notes[prefix+"remove"] != "true" || notes[prefix+"removed-node-name"] != "" {
			t.Errorf("%s: got %v", program, notes)
		}
		if record := cluster.Record(); !record.Operations[0].MayReturn {
			t.Errorf("%s: the record does not say that the server may return: %+v", program, record)
		}
	}
}
