// Package machinetest puts a modelled cluster behind the Machines in a controller-runtime client,
// such as the fake one, so that a controller which uses [capi.Gate] can be unit-tested.
//
// The test keeps its own client, Machines and names. The fixture plays Cluster API's Machine
// controller and the infrastructure provider, and package membershiptest judges what becomes of
// the cluster. It does not model pods, bootstrap data, or any owner of the Machines.
package machinetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
)

// Workload is the cluster behind a Cluster's Machines. The methods of the model, such as Freeze
// and MemberHosts, name a host by its Node: the Machine's nodeRef, or else the Machine's own name.
type Workload struct {
	*membershiptest.Cluster

	management client.Client
	key        client.ObjectKey
	remover    *membership.Remover
	stopTakes  time.Duration
	// hosts has an entry for each Machine that the model has a host for.
	hosts map[string]*host
}

type host struct {
	name string
	// joined is false for a host whose join failed, and which has no Node.
	joined bool
	// released is when the last hook was seen gone.
	released time.Time
}

// Servers returns control-plane Machines for a Cluster, with no hook, to put in a client.
func Servers(cluster *clusterv1.Cluster, names ...string) []client.Object {
	machines := make([]client.Object, len(names))
	for i, name := range names {
		machines[i] = &clusterv1.Machine{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: cluster.Namespace, Name: name,
				Labels: map[string]string{clusterv1.ClusterNameLabel: cluster.Name, clusterv1.MachineControlPlaneLabel: ""},
			},
			Spec: clusterv1.MachineSpec{ClusterName: cluster.Name},
		}
	}
	return machines
}

// New gives each control-plane Machine of the Cluster a healthy server, of which the first by
// name leads. The Machines say how many there are and what they are called, so options must not.
func New(ctx context.Context, management client.Client, cluster *clusterv1.Cluster, options membershiptest.Options) (*Workload, error) {
	switch {
	case management == nil || cluster == nil:
		return nil, errors.New("machinetest: the client or the Cluster is nil")
	case options.Servers != 0 || len(options.Names) > 0:
		return nil, errors.New("machinetest: Options.Servers and Options.Names must be left out, as the Machines give both")
	}
	w := &Workload{management: management, key: client.ObjectKeyFromObject(cluster), stopTakes: options.StopTakes, hosts: map[string]*host{}}
	c, err := w.Read(ctx)
	if err != nil {
		return nil, err
	}
	for i := range c.Machines {
		if m := &c.Machines[i]; capi.IsServer(m) {
			w.hosts[m.Name] = &host{name: hostName(m), joined: true}
			options.Names = append(options.Names, hostName(m))
		}
	}
	if len(options.Names) == 0 {
		return nil, fmt.Errorf("machinetest: no Machine in the namespace %q has the labels %s=%s and %s",
			cluster.Namespace, clusterv1.ClusterNameLabel, cluster.Name, clusterv1.MachineControlPlaneLabel)
	}
	options.Machines = true // The record is in the management cluster.
	if w.Cluster, err = membershiptest.New(options); err != nil {
		return nil, err
	}
	w.remover = w.Cluster.Remover()
	w.remover.Inventory = nil // The test's Machines are the only ones.
	return w, w.Run(ctx, 0)
}

// ForTest is [New] for a test, which fails at its end if the code under it did anything unsafe,
// such as releasing a Machine whose member is still listed.
func ForTest(t testing.TB, management client.Client, cluster *clusterv1.Cluster, options membershiptest.Options) *Workload {
	t.Helper()
	w, err := New(t.Context(), management, cluster, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, v := range w.Violations() {
			t.Error(v)
		}
		w.Close()
	})
	return w
}

func hostName(m *clusterv1.Machine) string { return cmp.Or(m.Status.NodeRef.Name, m.Name) }

// Remover stands in for [capi.Workload.Remover]. It returns the same remover each time, so a
// test can set its Policy.
func (w *Workload) Remover(context.Context) (*membership.Remover, error) { return w.remover, nil }

// Read returns the Cluster and its Machines, by name, as they are in the client now.
func (w *Workload) Read(ctx context.Context) (capi.Cluster, error) {
	c := capi.Cluster{Object: &clusterv1.Cluster{}}
	if err := w.management.Get(ctx, w.key, c.Object); err != nil {
		return c, fmt.Errorf("machinetest: %w", err)
	}
	var machines clusterv1.MachineList
	err := w.management.List(ctx, &machines, client.InNamespace(w.key.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: w.key.Name})
	c.Machines = slices.SortedFunc(slices.Values(machines.Items), func(a, b clusterv1.Machine) int { return cmp.Compare(a.Name, b.Name) })
	return c, err
}

// FailJoin is for a Machine that has been created since the last [Workload.Run]. Its server
// adds a learner, and gets no further.
func (w *Workload) FailJoin(ctx context.Context, machine string) error {
	if err := w.Cluster.FailJoin(ctx, machine); err != nil {
		return err
	}
	w.hosts[machine] = &host{name: machine}
	return w.Run(ctx, 0)
}
