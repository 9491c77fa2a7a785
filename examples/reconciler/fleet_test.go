//go:build e2e

package main

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/offramp/offramp/internal/testing/capitest"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/internal/testing/relay"
)

// fleet is many Clusters under one reconciler. They all lead to one real workload
// cluster, each over connections of its own. No Machine controller runs, so the fleet
// writes the Machines' status itself.
type fleet struct {
	t          testing.TB
	management *capitest.Management
	workload   *capitest.Workload
	reconciler *process
	namespace  string
	clusters   []*clusterv1.Cluster
	joiners    int
}

func newFleet(t testing.TB) *fleet {
	m, err := startManagement()
	check(t, err)
	t.Cleanup(m.Stop)
	f := &fleet{t: t, management: m, workload: capitest.NewWorkload(t, capitest.Kubeadm), namespace: m.Namespace(t)}
	f.reconciler = launch(t, m, f.namespace)
	return f
}

func (f *fleet) addMachine(cluster *clusterv1.Cluster, name string, status clusterv1.MachineStatus, hooked bool) (*clusterv1.Machine, error) {
	machine := capitest.NewMachine(cluster, name)
	if hooked {
		hook.Add(machine)
		machine.Finalizers = []string{capitest.Finalizer}
	}
	if err := f.management.API.Create(f.t.Context(), machine); err != nil {
		return nil, err
	}
	old := machine.DeepCopy()
	machine.Status = status
	return machine, f.management.API.Status().Patch(f.t.Context(), machine, client.MergeFrom(old))
}

func (f *fleet) create(cluster *clusterv1.Cluster, api *rest.Config) func() error {
	objects := append(f.workload.Secrets(f.t, cluster, api), cluster)
	return func() error {
		for _, s := range f.workload.Servers() {
			if _, err := f.addMachine(cluster, s.Name, clusterv1.MachineStatus{NodeRef: clusterv1.MachineNodeReference{Name: s.Name}}, false); err != nil {
				return err
			}
		}
		for _, object := range objects {
			if err := f.management.API.Create(f.t.Context(), object); err != nil {
				return err
			}
		}
		return nil
	}
}

// grow returns when there are n clusters, and the reconciler has seen every member healthy.
func (f *fleet) grow(n int) {
	var group errgroup.Group
	group.SetLimit(4)
	for len(f.clusters) < n {
		cluster := capitest.NewCluster(f.namespace, "c"+strconv.Itoa(len(f.clusters)))
		f.clusters = append(f.clusters, cluster)
		group.Go(f.create(cluster, f.workload.Config))
	}
	check(f.t, group.Wait())
	f.reconciler.awaitMetric(f.t, "offramp_etcd_healthy_voters", float64(3*n))
}

// empty deletes every Cluster, and waits until the kubelets have no tunnel left.
func (f *fleet) empty() {
	for _, kind := range []client.Object{&clusterv1.Cluster{}, &clusterv1.Machine{}} {
		check(f.t, f.management.API.DeleteAllOf(f.t.Context(), kind, client.InNamespace(f.namespace)))
	}
	kubetest.Eventually(f.t, func() error {
		if open := f.workload.Kubelets.Open(); open > 0 {
			return fmt.Errorf("%d tunnels are still open", open)
		}
		return nil
	})
}

// addUnreachable adds clusters whose API accepts connections and never answers, and
// returns when each of them is keeping a worker busy.
func (f *fleet) addUnreachable(n int) {
	server, err := url.Parse(f.workload.Config.Host)
	check(f.t, err)
	hole, err := relay.Start(relay.Options{Target: server.Host})
	check(f.t, err)
	f.t.Cleanup(hole.Close)
	hole.Pause()
	api := rest.CopyConfig(f.workload.Config)
	api.Host = "https://" + hole.Addr()
	for i := range n {
		check(f.t, f.create(capitest.NewCluster(f.namespace, "unreachable"+strconv.Itoa(i)), api)())
	}
	kubetest.Eventually(f.t, func() error {
		if busy, _ := f.reconciler.metric("controller_runtime_active_workers"); busy < float64(n) {
			return fmt.Errorf("%v workers are busy", busy)
		}
		return nil
	})
}

// release times one Machine that never joined, from its deletion to its release. That
// takes a whole observation and a write of the record, and leaves the members as they are.
func (f *fleet) release() time.Duration {
	f.joiners++
	ctx, api := f.t.Context(), f.management.API
	machine, err := f.addMachine(f.clusters[f.joiners%len(f.clusters)], "joiner"+strconv.Itoa(f.joiners), clusterv1.MachineStatus{
		Addresses: clusterv1.MachineAddresses{{Type: clusterv1.MachineInternalIP, Address: f.workload.Etcd.NewAddress()}},
		Conditions: []metav1.Condition{{
			Type: clusterv1.MachineDeletingCondition, Status: metav1.ConditionTrue, LastTransitionTime: metav1.Now(),
			Reason: clusterv1.MachineDeletingWaitingForPreTerminateHookReason,
		}},
	}, true)
	check(f.t, err)
	changes, err := api.Watch(ctx, &clusterv1.MachineList{}, &client.ListOptions{
		Namespace: f.namespace, FieldSelector: fields.OneTermEqualSelector("metadata.name", machine.Name),
		Raw: &metav1.ListOptions{ResourceVersion: machine.ResourceVersion},
	})
	check(f.t, err)
	defer changes.Stop()
	defer time.AfterFunc(kubetest.Patience, changes.Stop).Stop()

	start := time.Now()
	check(f.t, api.Delete(ctx, machine))
	for change := range changes.ResultChan() {
		if m, ok := change.Object.(*clusterv1.Machine); ok && !hook.Holds(m) {
			took, old := time.Since(start), m.DeepCopy()
			m.Finalizers = nil
			check(f.t, api.Patch(ctx, m, client.MergeFrom(old)))
			return took
		}
	}
	f.t.Fatalf("%s was not released", machine.Name)
	return 0
}

// usage is what the reconciler holds while it has nothing to do.
type usage struct{ goroutines, files, residentMiB float64 }

// usage takes the least of several samples, which leaves out passes under way.
func (f *fleet) usage() usage {
	least := func(name string) float64 {
		var samples []float64
		for range 5 {
			value, err := f.reconciler.metric(name)
			check(f.t, err)
			samples = append(samples, value)
		}
		return slices.Min(samples)
	}
	return usage{least("go_goroutines"), least("process_open_fds"), least("process_resident_memory_bytes") / (1 << 20)}
}

// idle waits until the reconciler has started its workers, and measures it.
func (f *fleet) idle() usage {
	kubetest.Eventually(f.t, func() error {
		if got, _ := f.reconciler.metric("go_goroutines"); got < defaultWorkers {
			return fmt.Errorf("%v goroutines", got)
		}
		return nil
	})
	return f.usage()
}

// settle waits until the reconciler is back to what it held when idle, give or take
// a few goroutines: fewer than one for each cluster.
func (f *fleet) settle(idle usage) (now usage) {
	kubetest.Eventually(f.t, func() error {
		if now = f.usage(); now.goroutines > idle.goroutines+4 || now.files > idle.files {
			return fmt.Errorf("the reconciler holds %+v, and held %+v before it had any cluster", now, idle)
		}
		return nil
	})
	return now
}

func TestFleet(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	idle := f.idle()
	f.grow(5)
	f.addUnreachable(3)

	// Work goes on, over the tunnels that are already open.
	for range 5 {
		f.release()
	}
	if open := f.workload.Kubelets.Open(); open != 3*5 {
		t.Errorf("%d tunnels are open, want one for each member of each cluster", open)
	}

	var machines clusterv1.MachineList
	check(t, f.management.API.List(t.Context(), &machines, client.InNamespace(f.namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: "unreachable0"}))
	if len(machines.Items) != 3 || slices.ContainsFunc(machines.Items, func(m clusterv1.Machine) bool { return hook.Holds(&m) }) {
		t.Error("a cluster that never answered was hooked")
	}
	f.empty()
	f.settle(idle)
}
