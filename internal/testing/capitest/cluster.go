//go:build e2e

package capitest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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

// Finalizer is that of the stand-in providers.
const Finalizer = "test.offramp.io/provider"

// Cluster is a Workload as Cluster API knows it. It is also the infrastructure
// provider, which turns a server off when the Machine controller says so.
type Cluster struct {
	*Workload
	Object *clusterv1.Cluster
	// ControlPlane is nil unless it was asked for.
	ControlPlane *unstructured.Unstructured

	t   testing.TB
	api client.WithWatch

	mu        sync.Mutex
	kept      map[string]bool
	sightings map[string][]Sighting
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
	c := &Cluster{Workload: w, t: t, api: m.API, kept: map[string]bool{}, sightings: map[string][]Sighting{}}
	c.Object = NewCluster(options.Namespace, options.Name)
	objects := w.Secrets(t, c.Object, w.Config)
	objects = append(objects, provided(infraClusterKind, options.Namespace, options.Name, map[string]any{
		"spec": map[string]any{}, "status": map[string]any{"initialization": map[string]any{"provisioned": true}},
	}))
	if options.ControlPlane {
		c.ControlPlane = provided(controlPlaneKind, options.Namespace, options.Name, map[string]any{
			"spec": map[string]any{}, "status": map[string]any{"initialization": map[string]any{"controlPlaneInitialized": true}},
		})
		c.ControlPlane.SetFinalizers([]string{Finalizer})
		c.Object.Spec.ControlPlaneRef = reference(controlPlaneKind, options.Name)
		objects = append(objects, c.ControlPlane)
	}
	for _, object := range append(objects, c.Object) {
		check(t, m.API.Create(t.Context(), object))
	}

	c.follow()
	background(t, func(ctx context.Context) { wait.UntilWithContext(ctx, c.provide, 100*time.Millisecond) })
	for _, s := range w.Servers() {
		c.AddMachine(s, options.Annotations)
	}
	for _, s := range w.Servers() {
		c.Await(s.Name, "a nodeRef", func(m *clusterv1.Machine) bool { return m.Status.NodeRef.Name == s.Name })
	}
	return c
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
	infra := provided(infraMachineKind, machine.Namespace, machine.Name, map[string]any{
		"spec": map[string]any{"providerID": s.providerID()},
		"status": map[string]any{
			"initialization": map[string]any{"provisioned": true},
			"addresses":      []any{map[string]any{"type": "InternalIP", "address": s.Address}},
		},
	})
	infra.SetFinalizers([]string{Finalizer})
	check(c.t, c.api.Create(c.t.Context(), infra))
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

// Keep makes the provider slow: it leaves the server running until done is called.
func (c *Cluster) Keep(server string) (done func()) {
	set := func(kept bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.kept[server] = kept
	}
	set(true)
	return func() { set(false) }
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

// provide turns off the servers whose infrastructure is being deleted.
func (c *Cluster) provide(ctx context.Context) {
	for _, s := range c.Servers() {
		c.mu.Lock()
		kept := c.kept[s.Name]
		c.mu.Unlock()
		if m := c.Machine(s.Name); kept || m == nil || m.DeletionTimestamp == nil {
			continue
		}
		infra := provided(infraMachineKind, c.Object.Namespace, MachineOf(c.Object.Name, s.Name), map[string]any{})
		if c.api.Get(ctx, client.ObjectKeyFromObject(infra), infra) != nil || infra.GetDeletionTimestamp() == nil {
			continue
		}
		c.TurnOff(s.Name)
		infra.SetFinalizers(nil)
		_ = c.api.Update(ctx, infra) // The next round tries again.
	}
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
