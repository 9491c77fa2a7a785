//go:build e2e

package capitest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/offramp/offramp/internal/testing/kubetest"
)

// Cluster is a Workload as Cluster API knows it. It is also the infrastructure
// provider, which turns servers on and off as Machines come and go.
type Cluster struct {
	*Workload
	Object *clusterv1.Cluster
	// ControlPlane is nil unless it was asked for.
	ControlPlane *unstructured.Unstructured

	t   testing.TB
	api client.WithWatch

	// joins holds the steps that are left to each new server. Only the provider uses it.
	joins map[string][]step

	mu           sync.Mutex
	kept         map[string]bool
	failNextJoin bool
	sightings    map[string][]Sighting
}

// Sighting is one version of a Machine, and when a watch delivered it.
type Sighting struct {
	At      time.Time
	Machine *clusterv1.Machine
}

// ClusterOptions describe a Cluster.
type ClusterOptions struct {
	Namespace, Name string
	// Annotations go on every Machine, as its owner's hook does.
	Annotations map[string]string
	// ControlPlane gives the Cluster a controlPlaneRef. No controller acts on it.
	ControlPlane bool
}

// MachineOf names a server's Machine, which differs from its Node's as it often does.
func MachineOf(cluster, server string) string { return cluster + "-m-" + server }

// Namespace makes a namespace and returns its name.
func (m *Management) Namespace(t testing.TB) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	check(t, m.API.Create(t.Context(), namespace))
	return namespace.Name
}

// Manage creates the objects for a Workload, and waits until the Machine controller
// has found every Node.
func (m *Management) Manage(t testing.TB, w *Workload, options ClusterOptions) *Cluster {
	t.Helper()
	c := m.newCluster(t, w, options.Namespace, options.Name)
	objects := w.Secrets(t, c.Object, w.Config)
	if options.ControlPlane {
		c.ControlPlane = provided(controlPlaneKind, options.Namespace, options.Name, map[string]any{
			"spec": map[string]any{}, "status": map[string]any{"initialization": map[string]any{"controlPlaneInitialized": true}},
		})
		c.ControlPlane.SetFinalizers([]string{Finalizer})
		c.Object.Spec.ControlPlaneRef = reference(controlPlaneKind, options.Name)
		objects = append(objects, c.ControlPlane)
	}
	c.create(objects)
	for _, s := range w.Servers() {
		c.AddMachine(s, options.Annotations)
	}
	c.awaitNodeRefs()
	return c
}

func (m *Management) newCluster(t testing.TB, w *Workload, namespace, name string) *Cluster {
	return &Cluster{
		Workload: w, Object: NewCluster(namespace, name), t: t, api: m.API,
		joins: map[string][]step{}, kept: map[string]bool{}, sightings: map[string][]Sighting{},
	}
}

// create makes the objects and then the Cluster, and starts its infrastructure provider.
func (c *Cluster) create(objects []client.Object) {
	c.t.Helper()
	infra := provided(infraClusterKind, c.Object.Namespace, c.Object.Name, map[string]any{
		"spec": map[string]any{}, "status": map[string]any{"initialization": map[string]any{"provisioned": true}},
	})
	for _, object := range append(objects, infra, c.Object) {
		check(c.t, c.api.Create(c.t.Context(), object))
	}
	c.follow()
	background(c.t, func(ctx context.Context) { wait.UntilWithContext(ctx, c.provide, 100*time.Millisecond) })
}

func (c *Cluster) awaitNodeRefs() {
	c.t.Helper()
	for _, s := range c.Servers() {
		c.Await(s.Name, "a nodeRef", func(m *clusterv1.Machine) bool { return m.Status.NodeRef.Name == s.Name })
	}
}

// NewCluster returns a Cluster object.
func NewCluster(namespace, name string) *clusterv1.Cluster {
	return &clusterv1.Cluster{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: clusterv1.ClusterSpec{
			InfrastructureRef:    reference(infraClusterKind, name),
			ControlPlaneEndpoint: clusterv1.APIEndpoint{Host: "127.0.0.1", Port: 6443},
		},
	}
}

// NewMachine returns a server's Machine.
func NewMachine(cluster *clusterv1.Cluster, server string) *clusterv1.Machine {
	name := MachineOf(cluster.Name, server)
	return &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cluster.Namespace, Name: name,
			Labels: map[string]string{clusterv1.ClusterNameLabel: cluster.Name, clusterv1.MachineControlPlaneLabel: ""},
		},
		Spec: clusterv1.MachineSpec{
			ClusterName:       cluster.Name,
			Bootstrap:         clusterv1.Bootstrap{DataSecretName: ptr.To("unused")},
			InfrastructureRef: reference(infraMachineKind, name),
		},
	}
}

// Secrets returns the Secrets that a control plane provider keeps, with api as the kubeconfig.
func (w *Workload) Secrets(t testing.TB, cluster *clusterv1.Cluster, api *rest.Config) []client.Object {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, kubetest.WriteKubeconfig(api, path))
	kubeconfig, err := os.ReadFile(path)
	check(t, err)
	secret := func(suffix string, data map[string][]byte) *corev1.Secret {
		return &corev1.Secret{Type: clusterv1.ClusterSecretType, Data: data, ObjectMeta: metav1.ObjectMeta{
			Namespace: cluster.Namespace, Name: cluster.Name + suffix, Labels: map[string]string{clusterv1.ClusterNameLabel: cluster.Name},
		}}
	}
	ca := w.Etcd.Credentials()
	return []client.Object{
		secret("-kubeconfig", map[string][]byte{"value": kubeconfig}),
		secret("-etcd", map[string][]byte{corev1.TLSCertKey: ca.CACert, corev1.TLSPrivateKeyKey: ca.CAKey}),
	}
}

// AddMachine creates a Machine, with infrastructure that is already provisioned.
func (c *Cluster) AddMachine(s *Server, annotations map[string]string) {
	c.t.Helper()
	machine := NewMachine(c.Object, s.Name)
	machine.Annotations = annotations
	check(c.t, c.api.Create(c.t.Context(), c.infrastructure(s)))
	check(c.t, c.api.Create(c.t.Context(), machine))
}

// Delete deletes the servers' Machines.
func (c *Cluster) Delete(servers ...string) {
	c.t.Helper()
	for _, s := range servers {
		check(c.t, c.api.Delete(c.t.Context(), NewMachine(c.Object, s)))
	}
}

// Patch applies a JSON merge patch to a server's Machine.
func (c *Cluster) Patch(server, patch string) {
	c.t.Helper()
	check(c.t, c.api.Patch(c.t.Context(), NewMachine(c.Object, server), client.RawPatch(types.MergePatchType, []byte(patch))))
}

// Sightings returns every version so far of a server's Machine. A nil one ends them.
func (c *Cluster) Sightings(server string) []Sighting {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.sightings[MachineOf(c.Object.Name, server)])
}

// Machine returns the latest version of a server's Machine, or nil.
func (c *Cluster) Machine(server string) *clusterv1.Machine {
	if seen := c.Sightings(server); len(seen) > 0 {
		return seen[len(seen)-1].Machine
	}
	return nil
}

// Await returns the first version of a server's Machine, past or to come, that passes the test.
func (c *Cluster) Await(server, what string, test func(*clusterv1.Machine) bool) Sighting {
	c.t.Helper()
	return c.await(server, what, func(s Sighting) bool { return s.Machine != nil && test(s.Machine) })
}

// AwaitGone waits until the servers' Machines have gone.
func (c *Cluster) AwaitGone(servers ...string) {
	c.t.Helper()
	for _, s := range servers {
		c.await(s, "its end", func(s Sighting) bool { return s.Machine == nil })
	}
}

// Machines returns the latest version of each Machine that has not gone, by its server.
func (c *Cluster) Machines() map[string]*clusterv1.Machine {
	c.mu.Lock()
	defer c.mu.Unlock()
	machines := map[string]*clusterv1.Machine{}
	for name, seen := range c.sightings {
		if m := seen[len(seen)-1].Machine; m != nil {
			machines[strings.TrimPrefix(name, MachineOf(c.Object.Name, ""))] = m
		}
	}
	return machines
}

func (c *Cluster) await(server, what string, test func(Sighting) bool) (found Sighting) {
	c.t.Helper()
	kubetest.Eventually(c.t, func() error {
		seen := c.Sightings(server)
		if i := slices.IndexFunc(seen, test); i >= 0 {
			found = seen[i]
			return nil
		}
		return describe(server, what, c.Machine(server))
	})
	return found
}

func (c *Cluster) follow() {
	var machines clusterv1.MachineList
	mine := []client.ListOption{client.InNamespace(c.Object.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: c.Object.Name}}
	check(c.t, c.api.List(c.t.Context(), &machines, mine...))
	background(c.t, func(ctx context.Context) {
		changes, err := watchtools.NewRetryWatcherWithContext(ctx, machines.ResourceVersion, &cache.ListWatch{
			WatchFuncWithContext: func(ctx context.Context, from metav1.ListOptions) (watch.Interface, error) {
				return c.api.Watch(ctx, &clusterv1.MachineList{}, slices.Concat([]client.ListOption{&client.ListOptions{Raw: &from}}, mine)...)
			},
		})
		if err != nil {
			c.t.Error(err)
			return
		}
		for change := range changes.ResultChan() {
			machine, ok := change.Object.(*clusterv1.Machine)
			if !ok {
				continue
			}
			seen := Sighting{At: time.Now(), Machine: machine}
			if change.Type == watch.Deleted {
				seen.Machine = nil
			}
			c.mu.Lock()
			c.sightings[machine.Name] = append(c.sightings[machine.Name], seen)
			c.mu.Unlock()
		}
	})
}

func provided(kind schema.GroupVersionKind, namespace, name string, fields map[string]any) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: fields}
	object.SetGroupVersionKind(kind)
	object.SetNamespace(namespace)
	object.SetName(name)
	return object
}

func reference(kind schema.GroupVersionKind, name string) clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: kind.Group, Kind: kind.Kind, Name: name}
}

func describe(server, what string, m *clusterv1.Machine) error {
	if m == nil {
		return fmt.Errorf("waiting for %s: %s has no Machine", what, server)
	}
	text := fmt.Sprintf("waiting for %s: %s has annotations %v and conditions", what, m.Name, m.Annotations)
	for _, c := range m.Status.Conditions {
		text += fmt.Sprintf("\n\t%s=%s %s %s", c.Type, c.Status, c.Reason, c.Message)
	}
	return errors.New(text)
}

// background runs work until the test ends, and waits for it.
func background(t testing.TB, work func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	t.Cleanup(func() {
		cancel()
		<-done
	})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
