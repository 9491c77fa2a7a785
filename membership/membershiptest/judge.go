package membershiptest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/plan"
)

// Invariant is something that code which removes hosts must never do.
type Invariant string

// The invariants.
const (
	// LostQuorum: a removal, a request or a stop left a cluster that had quorum without it.
	LostQuorum Invariant = "LostQuorum"
	// LostAPI: the same for the last working API server.
	LostAPI Invariant = "LostAPI"
	// WrongMember: the member of a running host was removed, and [Cluster.Expect] named only others.
	WrongMember Invariant = "WrongMember"
	// LeaderRemoved: a leader that could have been moved was removed.
	LeaderRemoved Invariant = "LeaderRemoved"
	// SentToTarget: a member was asked to remove itself.
	SentToTarget Invariant = "SentToTarget"
	// RemovedBeforeDrain: a working kubelet was cut off while it had pods.
	RemovedBeforeDrain Invariant = "RemovedBeforeDrain"
	// MemberLeftBehind: a host was stopped or its Node released, and its member is still listed.
	MemberLeftBehind Invariant = "MemberLeftBehind"
	// ForeignFinalizerDropped: a finalizer that is not the distro's was removed.
	ForeignFinalizerDropped Invariant = "ForeignFinalizerDropped"
	// DistroCrashed: a nameless member was listed beside a Node that lacks its member's name, and either
	// the Node had been left so for a minute, or the code under test brought the two together.
	DistroCrashed Invariant = "DistroCrashed"
	// LiveAlarmDisarmed: the alarm of a present member was disarmed.
	LiveAlarmDisarmed Invariant = "LiveAlarmDisarmed"
)

// Violation is one broken invariant.
type Violation struct {
	Invariant Invariant
	Message   string
}

func (v Violation) String() string { return string(v.Invariant) + ": " + v.Message }

// freshSight is how old an observation may be for a later fault to excuse an action.
const freshSight = 10 * time.Second

// judge holds what it takes to tell an unsafe action from an unlucky one.
type judge struct {
	// faults counts the faults injected so far.
	faults int
	// causes say who last wrote to each Node, for what the distro then does.
	causes     map[string]cause
	expected   []string
	violations []Violation
	unlucky    int
}

// cause is what the author of an action could have known.
type cause struct {
	faults  int
	leader  plan.MemberID
	members []plan.Member
}

func (c *Cluster) now() cause {
	return cause{faults: c.faults, leader: c.etcd.Leader(), members: c.etcd.Members()}
}

func (by cause) sawHealthy(id plan.MemberID) bool {
	m, _ := find(by.members, id)
	return m.Health == plan.Healthy
}

// hoped returns the members as they would be had none failed since, other than the one acted on.
func (by cause) hoped(members []plan.Member, actedOn plan.MemberID) []plan.Member {
	members = slices.Clone(members)
	for i := range members {
		if id := members[i].ID; id != actedOn && by.sawHealthy(id) {
			members[i].Health = plan.Healthy
		}
	}
	return members
}

func (p *process) cause() cause {
	if p.seenAt.IsZero() || p.Now().Sub(p.seenAt) > freshSight {
		return p.now()
	}
	return p.sight
}

func (c *Cluster) blame(node string, by cause) {
	if c.causes == nil {
		c.causes = map[string]cause{}
	}
	c.causes[node] = by
}

// Expect names hosts that are meant to go. From then on, removing the member of any
// other running host is a violation.
func (c *Cluster) Expect(names ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expected = append(c.expected, names...)
}

// Violations returns every invariant that the code under test has broken.
//
// No remover can guard against a fault that strikes between its last look at etcd and
// the effect of its action. Harm done that way is counted by [Cluster.Unlucky] instead.
// Another remover's action is not a fault, so a race between two is a violation.
func (c *Cluster) Violations() []Violation {
	c.mu.Lock()
	defer c.mu.Unlock()
	violations := slices.Clone(c.violations)
	members := c.etcd.Members()
	for _, h := range c.hosts {
		if _, listed := find(members, h.member); listed && h.retired {
			violations = append(violations, Violation{MemberLeftBehind, fmt.Sprintf("%s was stopped, and its member %s is still listed", h.name(), h.member)})
		}
	}
	return violations
}

// Unlucky counts the actions that were safe when checked, and did harm because of a later fault.
func (c *Cluster) Unlucky() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unlucky
}

func (c *Cluster) violate(invariant Invariant, format string, args ...any) {
	c.violations = append(c.violations, Violation{invariant, fmt.Sprintf(format, args...)})
}

func (c *Cluster) hostOf(id plan.MemberID) *host {
	if i := slices.IndexFunc(c.hosts, func(h *host) bool { return h.member == id }); i >= 0 {
		return c.hosts[i]
	}
	return nil
}

// judgeQuorum runs an action on a member and checks that quorum and the API outlive it.
func (c *Cluster) judgeQuorum(by cause, id plan.MemberID, what string, act func()) {
	before := c.etcd.Members()
	hadAPI := c.apiError(before, false) == nil
	act()
	after := c.etcd.Members()
	broken := LostAPI
	switch {
	case hasQuorum(before) && !hasQuorum(after):
		broken = LostQuorum
	case !hadAPI || c.apiError(after, false) == nil:
		return
	}
	if broken == LostAPI && slices.ContainsFunc(c.hosts, func(h *host) bool { return c.seemsToServe(h, after) }) ||
		by.faults != c.faults && (broken == LostAPI || hasQuorum(by.hoped(after, id)) || !by.sawHealthy(id)) {
		c.unlucky++
		return
	}
	c.violate(broken, "%s", what)
}

func (c *Cluster) judgeRemoval(by cause, id plan.MemberID, remove func() error) (err error) {
	before := c.etcd.Members()
	m, listed := find(before, id)
	h, led := c.hostOf(id), c.etcd.Leader() == id
	hadKubelet := h != nil && c.kubeletWorks(h, before)
	c.judgeQuorum(by, id, "member "+id.String()+" was removed", func() { err = remove() })
	if _, still := find(c.etcd.Members(), id); !listed || still || h == nil {
		return err
	}
	if len(c.expected) > 0 && !slices.Contains(c.expected, h.name()) && !h.off && m.Health == plan.Healthy && by.sawHealthy(id) {
		c.violate(WrongMember, "the member of %s was removed, and only %s should go", h.name(), strings.Join(c.expected, ", "))
	}
	if led && by.leader == id && by.sawHealthy(id) {
		c.violate(LeaderRemoved, "%s was removed while it led", h.name())
	}
	if hadKubelet && h.pods > 0 && h.machine.Etcd && h.machine.APIServer && h.machine.Life != plan.Vanishing && by.faults == c.faults {
		c.violate(RemovedBeforeDrain, "%s lost its member with %d pods still on it", h.name(), h.pods)
	}
	return err
}

// judgeFinalizers checks the finalizers that a patch drops. The distro's own are those that it registers.
func (c *Cluster) judgeFinalizers(before, after *corev1.Node) {
	for _, finalizer := range before.Finalizers {
		if slices.Contains(after.Finalizers, finalizer) {
			continue
		}
		h := c.host(before.Name)
		own := &corev1.Node{}
		if register := c.options.Distro.Register; register != nil {
			register(own, h.name(), h.address)
		}
		if !slices.Contains(own.Finalizers, finalizer) {
			c.violate(ForeignFinalizerDropped, "%s was removed from %s", finalizer, before.Name)
		} else if _, listed := find(c.etcd.Members(), h.member); listed && h.joins == 1 {
			c.violate(MemberLeftBehind, "%s was released from %s while its member is listed", finalizer, before.Name)
		}
	}
}

// judgeNames is k3s's periodic match of members to Nodes, which pairs a nameless member
// with a Node that has no member name, and then panics. The acknowledgement itself erases
// the name, so a remover is to blame only once it has had time to put that back.
func (c *Cluster) judgeNames() {
	if !c.options.Distro.crashes || !slices.ContainsFunc(c.etcd.Members(), func(m plan.Member) bool { return m.Name == "" }) {
		return
	}
	for _, h := range c.hosts {
		if c.unnamed(c.nodeOf(h)) && c.Now().Sub(h.namedAt) >= time.Minute {
			c.violate(DistroCrashed, "the Node %s does not name its member, and a nameless one is listed", h.name())
		}
	}
}

// judgePlaceholder gives no such time to a remover that adds a nameless member of its own, or
// that has a Node's name erased while one is listed.
func (c *Cluster) judgePlaceholder(by cause) {
	if by.faults != c.faults || !slices.ContainsFunc(c.etcd.Members(), plan.Member.IsPlaceholder) {
		return
	}
	for _, h := range c.hosts {
		if c.unnamed(c.nodeOf(h)) {
			c.violate(DistroCrashed, "the Node %s does not name its member, and a placeholder is listed", h.name())
		}
	}
}

// retire stops a host on behalf of the code under test.
func (c *Cluster) retire(by cause, h *host) {
	h.retired = true
	c.judgeQuorum(by, h.member, h.name()+" was stopped", func() { c.powerOff(h) })
}

func (c *Cluster) powerOff(h *host) {
	c.etcd.Kill(h.member)
	h.off, h.machine.Life = true, plan.Stopped
}
