//go:build e2e

package capitest

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/offramp/offramp/plan"
)

// Finalizer is that of the stand-in providers.
const Finalizer = "test.offramp.io/provider"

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

// FailNextJoin makes the next new server add its learner and get no further. The
// learner has no name, and the Machine no Node.
func (c *Cluster) FailNextJoin() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failNextJoin = true
}

// ReportAddress makes the provider list a second address for a server, and waits until
// its Machine does.
func (c *Cluster) ReportAddress(server, address string) {
	c.t.Helper()
	check(c.t, c.api.Patch(c.t.Context(), c.infrastructure(c.server(server), address), client.Merge))
	c.Await(server, "the address "+address, func(m *clusterv1.Machine) bool {
		return slices.ContainsFunc(m.Status.Addresses, func(a clusterv1.MachineAddress) bool { return a.Address == address })
	})
}

// infrastructure returns the provider's object for a server that is on.
func (c *Cluster) infrastructure(s *Server, otherAddresses ...string) *unstructured.Unstructured {
	var addresses []any
	for _, address := range append([]string{s.Address}, otherAddresses...) {
		addresses = append(addresses, map[string]any{"type": "InternalIP", "address": address})
	}
	infra := provided(infraMachineKind, c.Object.Namespace, MachineOf(c.Object.Name, s.Name), map[string]any{
		"spec":   map[string]any{"providerID": s.providerID()},
		"status": map[string]any{"initialization": map[string]any{"provisioned": true}, "addresses": addresses},
	})
	infra.SetFinalizers([]string{Finalizer})
	return infra
}

// provide is one round of the provider. Whatever fails is tried again in the next.
func (c *Cluster) provide(ctx context.Context) {
	for server, m := range c.Machines() {
		if m.DeletionTimestamp != nil {
			c.destroy(ctx, server)
		} else if m.Spec.Bootstrap.ConfigRef.IsDefined() {
			c.bringUp(ctx, server, m)
		}
	}
}

// destroy turns a server off once its infrastructure is being deleted.
func (c *Cluster) destroy(ctx context.Context, server string) {
	c.mu.Lock()
	kept := c.kept[server]
	c.mu.Unlock()
	infra := provided(infraMachineKind, c.Object.Namespace, MachineOf(c.Object.Name, server), map[string]any{})
	if kept || c.api.Get(ctx, client.ObjectKeyFromObject(infra), infra) != nil || infra.GetDeletionTimestamp() == nil {
		return
	}
	// A Machine may be deleted before it has a server.
	if slices.ContainsFunc(c.Servers(), func(s *Server) bool { return s.Name == server }) {
		c.TurnOff(server)
	}
	infra.SetFinalizers(nil)
	_ = c.api.Update(ctx, infra)
}

// step is a part of a join. It is repeated until it succeeds, and then never again: like
// kubeadm, the provider does not bring back a member that somebody has removed.
type step func(context.Context) error

// bringUp takes the server of a Machine that KCP has made as far as it will go.
func (c *Cluster) bringUp(ctx context.Context, server string, m *clusterv1.Machine) {
	if _, begun := c.joins[server]; !begun {
		s := c.AddServer(server, c.Etcd.NewAddress())
		s.version = m.Spec.Version
		c.joins[server] = c.join(s, m)
	}
	for len(c.joins[server]) > 0 && c.joins[server][0](ctx) == nil {
		c.joins[server] = c.joins[server][1:]
	}
}

// join follows kubeadm as KCP configures it, which registers the Node only after the
// member's promotion.
func (c *Cluster) join(s *Server, machine *clusterv1.Machine) []step {
	var m plan.Member
	steps := []step{
		briefly(func(ctx context.Context) error {
			config := provided(kubeadmConfigKind, machine.Namespace, machine.Spec.Bootstrap.ConfigRef.Name, map[string]any{
				"status": map[string]any{"dataSecretName": "unused", "initialization": map[string]any{"dataSecretCreated": true}},
			})
			return c.api.Status().Patch(ctx, config, client.Merge)
		}),
		briefly(func(ctx context.Context) error { return c.api.Patch(ctx, c.infrastructure(s), client.Merge) }),
		briefly(func(ctx context.Context) error {
			_, err := c.Etcd.AddLearner(ctx, s.Address)
			var listed bool
			if m, listed = c.Member(s.Name); listed { // Even if the answer was lost.
				return nil
			}
			return errors.Join(err, errors.New("the learner is not listed"))
		}),
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failNextJoin {
		c.failNextJoin = false
		return steps
	}
	return append(steps,
		func(ctx context.Context) error { return c.Etcd.Start(ctx, m.ID, s.Name) },
		briefly(func(ctx context.Context) error {
			err := c.Etcd.Promote(ctx, m.ID)
			if now, _ := c.Member(s.Name); now.Role == plan.Voter {
				m = now
				return nil
			}
			return errors.Join(err, errors.New("the member is no voter"))
		}),
		briefly(func(ctx context.Context) error { return c.register(ctx, s, m) }),
		briefly(func(ctx context.Context) error { return c.runComponents(ctx, s) }),
	)
}

// briefly gives up on a call that hangs, as one may when the leader changes.
func briefly(s step) step {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		return s(ctx)
	}
}
