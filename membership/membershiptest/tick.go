package membershiptest

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/plan"
)

const (
	promoteEvery = 15 * time.Second
	evictAfter   = 5 * time.Minute
	// leaseTime is how long the member controller takes to move to another server.
	leaseTime = 45 * time.Second
	// notReadyAfter is how long a Node goes on saying Ready once its kubelet is silent.
	notReadyAfter = 45 * time.Second
	// unpublishedAfter is how long an API server that has stopped working stays in the
	// EndpointSlice: its lease lasts 15 seconds, and the others look every 10.
	unpublishedAfter = 20 * time.Second
	// namesAfter is how long a server that has joined again votes before its Node says so.
	namesAfter = 25 * time.Second
	// callTimeout bounds the model's own calls to a real etcd.
	callTimeout  = 5 * time.Second
	startTimeout = time.Minute
)

// controllerState is that of the distro's member controller.
type controllerState struct {
	stopped bool
	// holder runs it, from resumes on.
	holder        *host
	resumes       time.Time
	nextPromotion time.Time
	// stalled is the learner that has made no progress since it was first seen, at stalledSince.
	stalled      plan.MemberID
	stalledSince time.Time
}

// lateRemoval is a call that has timed out and will still commit.
type lateRemoval struct {
	member plan.MemberID
	at     time.Time
	cause  cause
}

// tick lets everything in the cluster react to the time and to each other.
func (c *Cluster) tick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.commitLate()
	if c.beforeTick != nil {
		c.beforeTick()
	}
	members := c.etcd.Members()
	for _, h := range c.hosts {
		c.runServer(h, members)
	}
	members = c.etcd.Members()
	if c.apiError(members, true) != nil {
		return
	}
	for _, h := range c.hosts {
		if servesAPI(h, members) {
			h.servedAt = c.Now()
		}
		if !c.unnamed(c.nodeOf(h)) {
			h.namedAt = c.Now()
		}
		c.runKubelet(h, members)
	}
	c.runController(members)
	c.manageLearners()
}

func (c *Cluster) commitLate() {
	c.late = slices.DeleteFunc(c.late, func(l lateRemoval) bool {
		if c.Now().Before(l.at) || c.etcd.Leader() == 0 {
			return false
		}
		_ = c.judgeRemoval(l.cause, l.member, func() error { // Nobody is left to hear the answer.
			if c.memory == nil {
				return c.removeDirectly(l.member)
			}
			defer c.memory.lock()()
			return c.memory.commitRemoval(l.member) // It passed etcd's check when it was sent.
		})
		return true
	})
}

func (c *Cluster) removeDirectly(id plan.MemberID) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	return c.etcd.Remove(ctx, id)
}

// runServer is the distro's process on one host.
func (c *Cluster) runServer(h *host, members []plan.Member) {
	d, node := c.options.Distro, c.nodeOf(h)
	if h.off || h.halted || h.member == 0 {
		return
	}
	m, listed := find(members, h.member)
	if listed {
		if m.Health == plan.Healthy && node != nil && d.StopsEtcd != nil && d.StopsEtcd(node) && c.apiError(members, false) == nil {
			c.judgeQuorum(c.causes[h.name()], h.member, "the request stopped etcd on "+h.name(), func() { c.etcd.Kill(h.member) })
			h.killed = true
		}
		return
	}
	if h.removedAt.IsZero() {
		h.removedAt, h.idle = c.Now(), c.options.Idles && h != c.controller.holder
	}
	// A server that took its own etcd down is still running, so nothing restarts it.
	if !d.Rejoins || h.killed || h.idle || c.Now().Sub(h.removedAt) < c.options.RejoinAfter {
		return
	}
	if h.split = h.splits; !h.split && hasQuorum(members) {
		ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
		defer cancel()
		// It tries again on the next tick.
		if err := c.joinAsLearner(ctx, h); errors.Is(err, rpctypes.ErrTooManyLearners) && slices.ContainsFunc(members, plan.Member.IsPlaceholder) {
			h.keptOut++
		}
	}
}

func (c *Cluster) addLearner(ctx context.Context, h *host) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	id, err := c.etcd.AddLearner(ctx, h.address)
	// A call to a real etcd that timed out may have committed since.
	for _, m := range c.etcd.Members() {
		if err != nil && m.Name == "" && address.Host(m.PeerURLs[0]) == h.address {
			id, err = m.ID, nil
		}
	}
	if err == nil {
		h.member, h.removedAt = id, time.Time{}
		if h.joins++; h.joins > 1 && !h.machine.APIServer {
			h.namesAt = c.Now().Add(namesAfter) // Its kubelet was never cut off.
		}
	}
	return err
}

func (c *Cluster) joinAsLearner(ctx context.Context, h *host) error {
	if err := c.addLearner(ctx, h); err != nil {
		return err
	}
	return c.etcd.Start(ctx, h.member, c.options.Distro.memberName(h.name(), h.joins))
}

// kubeletWorks reports whether the kubelet can reach an API server. On a stacked
// server it uses only its own, which uses only its own member.
func (c *Cluster) kubeletWorks(h *host, members []plan.Member) bool {
	return !h.off && !h.kubeletDead && !h.agentless && (!h.machine.APIServer || servesAPI(h, members))
}

func servesAPI(h *host, members []plan.Member) bool {
	m, _ := find(members, h.member)
	return h.machine.APIServer && !h.off && !h.apiDead && (!h.machine.Etcd || m.Role == plan.Voter && m.Health == plan.Healthy)
}

func (c *Cluster) runKubelet(h *host, members []plan.Member) {
	node := c.nodeOf(h)
	if c.kubeletWorks(h, members) {
		// A server that has come back registers and, a while later, names its new member.
		if !h.cutOffAt.IsZero() && h.namesAt.IsZero() {
			if h.namesAt = c.Now(); h.joins > 1 {
				h.namesAt = c.Now().Add(namesAfter)
			}
		}
		due := !h.namesAt.IsZero() && !c.Now().Before(h.namesAt)
		restores := h.namesAt.IsZero() && h.member != 0 && c.unnamed(node)
		if (due || restores) && (node != nil || c.nodes[h.name()] == nil) {
			c.register(h)
			h.namesAt = time.Time{}
		}
		h.cutOffAt = time.Time{}
		return
	}
	if h.cutOffAt.IsZero() {
		h.cutOffAt = c.Now()
	}
	if node != nil && c.Now().Sub(h.cutOffAt) >= notReadyAfter && node.Status.Conditions[0].Status != corev1.ConditionUnknown {
		node.Status.Conditions[0].Status = corev1.ConditionUnknown
		c.store(node)
	}
}

func (c *Cluster) runController(members []plan.Member) {
	state, reconcile := &c.controller, c.options.Distro.Reconcile
	if reconcile == nil || state.stopped {
		return
	}
	if state.holder == nil || !servesAPI(state.holder, members) {
		if state.holder != nil {
			state.resumes = c.Now().Add(leaseTime)
		}
		state.holder = c.hosts[slices.IndexFunc(c.hosts, func(h *host) bool { return servesAPI(h, members) })]
	}
	if c.Now().Before(state.resumes) {
		return
	}
	for _, h := range c.hosts {
		if c.nodeOf(h) == nil {
			continue
		}
		node := c.nodeOf(h).DeepCopy()
		changed := reconcile(node, members, func(id plan.MemberID) error {
			err := c.judgeRemoval(c.causes[h.name()], id, func() error { return c.removeDirectly(id) })
			members = c.etcd.Members()
			return err
		})
		// A controller that has removed its own member has nowhere to write.
		if !servesAPI(state.holder, members) || !hasQuorum(members) {
			return
		}
		if changed {
			erased := c.unnamed(node) && !c.unnamed(c.nodeOf(h))
			c.forgetNodeHost(c.nodeOf(h), node)
			if c.store(node); erased {
				c.judgePlaceholder(c.causes[h.name()])
			}
		}
	}
}

func (c *Cluster) manageLearners() {
	if !c.options.Distro.Rejoins || c.Now().Before(c.controller.nextPromotion) {
		return
	}
	c.judgeNames()
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	state := &c.controller
	for _, m := range c.etcd.Members() {
		switch {
		case m.Role != plan.Learner:
		case m.Health == plan.Healthy:
			if c.etcd.Promote(ctx, m.ID) != nil {
				return // A real learner needs real time to catch up.
			}
		case m.ID != state.stalled:
			state.stalled, state.stalledSince = m.ID, c.Now()
		case c.Now().Sub(state.stalledSince) > evictAfter:
			_ = c.etcd.Remove(ctx, m.ID) // It tries again next time.
		}
	}
	c.controller.nextPromotion = c.Now().Add(promoteEvery)
}
