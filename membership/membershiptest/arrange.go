package membershiptest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// Lead moves etcd's leadership to a host.
func (c *Cluster) Lead(ctx context.Context, name string) (err error) {
	for {
		err = c.etcd.MoveLeader(ctx, c.ID(name))
		if c.memory != nil || !errors.Is(err, rpctypes.ErrNotLeader) || ctx.Err() != nil {
			return err
		}
		time.Sleep(reaction) // A real etcd is holding an election.
	}
}

// Join starts a new server and joins it as kubeadm does: as a learner, then promoted,
// then with a Node. It returns etcd's error if the join is refused.
func (c *Cluster) Join(ctx context.Context, name string) error {
	h, err := c.beginJoin(ctx, name, c.joinAsLearner)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for err = c.etcd.Promote(ctx, h.member); errors.Is(err, rpctypes.ErrMemberLearnerNotReady); err = c.etcd.Promote(ctx, h.member) {
		time.Sleep(reaction) // Only a real learner takes time to catch up.
	}
	if err == nil {
		c.register(h)
	}
	return err
}

// FailJoin starts a server whose kubelet never runs. It adds a learner and gets no
// further: the member has no name, and the host has no Node.
func (c *Cluster) FailJoin(ctx context.Context, name string) error {
	_, err := c.beginJoin(ctx, name, func(ctx context.Context, h *host) error {
		h.kubeletDead = true
		return c.addLearner(ctx, h)
	})
	return err
}

func (c *Cluster) beginJoin(ctx context.Context, name string, join func(context.Context, *host) error) (*host, error) {
	if err := c.etcd.Settle(ctx); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.addHost(name, c.etcd.NewAddress(), !c.options.Colocated, !c.options.EtcdOnly)
	if err := join(ctx, h); err != nil {
		c.hosts = c.hosts[:len(c.hosts)-1]
		return nil, fmt.Errorf("joining %s: %w", name, err)
	}
	return h, nil
}

// SetPods puts pods on a host, which a drain must then remove.
func (c *Cluster) SetPods(name string, n int) { c.with(name, func(h *host) { h.pods = n }) }

// BlockDrain has a host's drain held up by the given blocker. Nil lets it go on.
func (c *Cluster) BlockDrain(name string, blocker *drain.Blocker) {
	c.with(name, func(h *host) { h.drainBlocker = blocker })
}

// EditMachine changes what the inventory says of a host. Clearing its Machine field
// takes it out of the inventory.
func (c *Cluster) EditMachine(name string, edit func(*plan.Host)) {
	c.fault(name, func(h *host) { edit(&h.machine) })
}

// EditNode changes a Node, as something other than the code under test would.
func (c *Cluster) EditNode(name string, edit func(*corev1.Node)) {
	c.fault(name, func(*host) {
		node := c.nodes[name]
		edit(node)
		c.store(node)
	})
}

// DropNode makes a Node vanish without its finalizers being run. If its host is
// running, it goes on as a server with no agent.
func (c *Cluster) DropNode(name string) {
	c.fault(name, func(h *host) {
		delete(c.nodes, name)
		h.agentless = true
	})
}

// splitWhenRemoved makes a host restart as a cluster of its own once its member is
// removed, as the server that founded a k3s cluster does in some releases.
func (c *Cluster) splitWhenRemoved(name string) { c.with(name, func(h *host) { h.splits = true }) }

// The methods below are what an operator does by hand. They check nothing, and are
// judged like any action of the code under test.

// RemoveMember removes a host's member, as "etcdctl member remove" does.
func (c *Cluster) RemoveMember(ctx context.Context, name string) (err error) {
	if err := c.etcd.Settle(ctx); err != nil {
		return err
	}
	c.with(name, func(h *host) {
		err = c.judgeRemoval(c.now(), h.member, func() error { return c.removeDirectly(h.member) })
	})
	return err
}

// RequestRemoval annotates a Node to have its member removed.
func (c *Cluster) RequestRemoval(name string) error {
	requester, ok := c.options.Distro.Adapter.(membership.Requester)
	if !ok {
		return errors.New("this distro has no removal annotation")
	}
	request := requester.Request()
	for key, value := range request {
		if value == nil {
			delete(request, key) // By hand, nobody clears an old acknowledgement.
		}
	}
	patch, err := json.Marshal(map[string]map[string]membership.Annotations{"metadata": {"annotations": request}})
	if err == nil {
		c.with(name, func(*host) { err = c.patchNode(c.now(), name, types.MergePatchType, patch) })
	}
	return err
}

// StopHost stops a host for good.
func (c *Cluster) StopHost(name string) { c.with(name, func(h *host) { c.retire(c.now(), h) }) }

// DeleteNode deletes a Node, as "kubectl delete node" does.
func (c *Cluster) DeleteNode(name string) (err error) {
	c.with(name, func(*host) { err = c.deleteNode(c.now(), name, "") })
	return err
}
