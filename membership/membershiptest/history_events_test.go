package membershiptest

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/plan"
)

// An event is something that happens to a host, whether or not anybody is removing it.
type event struct {
	name   string
	weight int
	fits   func(*history, *host) bool
	do     func(*history, *host)
}

func running(_ *history, s *host) bool     { return isServer(s) && !s.off }
func hasMember(h *history, s *host) bool   { return !s.off && h.isListed(s) }
func hasNode(h *history, s *host) bool     { return isServer(s) && h.nodeOf(s) != nil }
func anyServer(_ *history, s *host) bool   { return isServer(s) }
func lostMember(h *history, s *host) bool  { return isServer(s) && s.member != 0 && !h.isListed(s) }
func freeAddress(h *history, s *host) bool { return s.off && h.hostAt(s.address) == nil }

func byName(method func(*Cluster, string)) func(*history, *host) {
	return func(h *history, s *host) { method(h.Cluster, s.name()) }
}

var events = []event{
	{"etcd crashes", 3, hasMember, byName((*Cluster).Kill)},
	{"etcd freezes", 2, hasMember, byName((*Cluster).Freeze)},
	{"etcd is cut off from its peers", 1, hasMember, byName((*Cluster).Partition)},
	{"etcd's port is closed to us", 6, hasMember, byName((*Cluster).Firewall)},
	{"the kubelet dies", 1, running, byName((*Cluster).KillKubelet)},
	{"the API server crashes", 5, running, byName((*Cluster).KillAPIServer)},
	{"is destroyed", 6, running, byName((*Cluster).Destroy)},
	{"is repaired", 4, running, func(h *history, s *host) { h.repair(s) }},
	{"takes the lead", 2, hasMember, func(h *history, s *host) { _ = h.Lead(h.ctx, s.name()) }},
	{"loses a link", 3, hasMember, func(h *history, s *host) {
		if other := h.hostWhere(func(o *host) bool { return o != s && hasMember(h, o) }); other != nil {
			h.note("  to %s", other.name())
			h.Cut(s.name(), other.name())
		}
	}},

	{"gets pods that their budget cannot spare", 3, hasNode, func(h *history, s *host) {
		if !h.nodeOf(s).Spec.Unschedulable && h.kubeletWorks(s, h.Members()) {
			s.pods, s.drainBlocker = 2, &drain.Blocker{Reason: drain.ReasonBudgetExhausted, Object: "PodDisruptionBudget default/db"}
		}
	}},
	{"is cordoned by hand", 2, hasNode, func(h *history, s *host) { h.cordon(s, true) }},
	{"is put back to work", 8, func(h *history, s *host) bool { return hasNode(h, s) && h.nodeOf(s).Spec.Unschedulable }, func(h *history, s *host) {
		h.cordon(s, false)
		if h.chance(40) {
			h.note("  and later cordoned by hand")
			h.cordon(s, true)
		}
	}},
	{"loses its Node and Machine", 4, hasNode, func(h *history, s *host) { h.forget(s) }},
	{"has its member removed by hand", 2, hasMember, func(h *history, s *host) { _ = h.RemoveMember(h.ctx, s.name()) }},
	{"is reset and joins again", 8, func(h *history, s *host) bool { return lostMember(h, s) && (!s.off || freeAddress(h, s)) }, (*history).rebuild},

	{"gives its address to a new worker", 8, freeAddress, func(h *history, s *host) { h.register(h.newHost("worker", s.address, false)) }},
	{"gives its address to a new server", 8, freeAddress, func(h *history, s *host) { h.join(h.newHost("cp", s.address, true)) }},
	{"comes back as a worker", 3, freeAddress, func(h *history, s *host) {
		h.forget(s)
		worker := h.addHost(s.name(), s.address, false, false)
		worker.pods = 2
		h.register(worker)
	}},
	{"swaps addresses with a worker", 1, running, func(h *history, s *host) {
		if worker := h.hostWhere(func(w *host) bool { return !isServer(w) && !w.off }); worker != nil {
			h.Kill(s.name()) // etcd cannot listen where it did.
			at := s.address
			h.movedFrom[s] = cmp.Or(h.movedFrom[s], at)
			h.move(s, worker.address)
			h.move(worker, at)
		}
	}},
	{"is joined by a new server", 2, anyServer, func(h *history, _ *host) { h.join(h.newHost("cp", h.etcd.NewAddress(), true)) }},
	{"is joined by a server whose kubelet never starts", 2, anyServer, func(h *history, _ *host) {
		_ = h.FailJoin(h.ctx, fmt.Sprint("cp-", len(h.hosts)+1))
	}},
}

// happen lets one event that fits take place.
func (h *history) happen() {
	var lots []*event
	for i := range events {
		if e := &events[i]; slices.ContainsFunc(h.hosts, func(s *host) bool { return h.host(s.name()) == s && e.fits(h, s) }) {
			lots = append(lots, slices.Repeat([]*event{e}, e.weight)...)
		}
	}
	if len(lots) == 0 {
		return
	}
	e := oneOf(h, lots...)
	s := h.hostWhere(func(s *host) bool { return e.fits(h, s) })
	h.note("%s %s", s.name(), e.name)
	h.byHand(func() { e.do(h, s) })
}

func (h *history) isListed(s *host) bool {
	_, listed := find(h.Members(), s.member)
	return listed
}

func (h *history) hostAt(address string) *host {
	if i := slices.IndexFunc(h.hosts, func(s *host) bool { return !s.off && s.address == address }); i >= 0 {
		return h.hosts[i]
	}
	return nil
}

// repair ends a host's faults, unless its member belongs at an address that it has lost.
func (h *history) repair(s *host) {
	m, listed := find(h.Members(), s.member)
	if listed && h.atOwnAddress(s) && m.Name != "" || !listed && (s.member != 0 || !s.machine.Etcd) {
		_ = h.Heal(h.ctx, s.name())
	}
}

func (h *history) atOwnAddress(s *host) bool {
	m, listed := find(h.Members(), s.member)
	return listed && m.PeerURLs[0] == "https://"+s.address+":2380"
}

func (h *history) works(s *host) bool {
	m, _ := find(h.Members(), s.member)
	return m.Health == plan.Healthy
}

func (h *history) cordon(s *host, on bool) {
	h.EditNode(s.name(), func(n *corev1.Node) { n.Spec.Unschedulable = on })
	if s.ourCordon = false; !on && h.kubeletWorks(s, h.Members()) {
		s.pods = 2
	}
}

// forget deletes a host's Node, and with it its pods.
func (h *history) forget(s *host) {
	h.DropNode(s.name())
	s.machine.Machine, s.pods, s.drainBlocker = "", 0, nil
}

func (h *history) newHost(prefix, at string, server bool) *host {
	s := h.addHost(fmt.Sprint(prefix, "-", len(h.hosts)+1), at, server && !h.options.Colocated, server && !h.options.EtcdOnly)
	s.pods = 2
	h.note("  %s, at %s", s.name(), at)
	return s
}

// join gives a new server its member and its Node. If etcd refuses, only a server that
// uses an external etcd gets as far as a Node.
func (h *history) join(s *host) (joined bool) {
	_ = h.etcd.Settle(h.ctx)
	joined = h.joinAsLearner(h.ctx, s) == nil && h.etcd.Promote(h.ctx, s.member) == nil
	for _, other := range h.hosts {
		if other != s && other.member == s.member {
			other.member = 0 // The join took over the nameless learner that an earlier one left.
		}
	}
	if joined && h.options.Colocated {
		h.configMaps = kubeadmConfig(externalEtcd(slices.DeleteFunc(h.Members(), func(m plan.Member) bool { return m.Name == "" })))
	}
	if joined || h.options.Colocated {
		h.register(s)
	} else {
		h.note("  etcd refuses the join")
		s.kubeletDead, s.halted, s.pods = true, true, 0
	}
	return joined
}

// rebuild wipes a host and joins it again under its old name, with its old Node if that is still there.
func (h *history) rebuild(s *host) {
	fresh := host{machine: s.machine, address: s.address, member: s.member, joins: s.joins}
	fresh.machine.Life, fresh.machine.Machine = plan.Running, s.name()
	if node := h.nodeOf(s); node != nil && node.DeletionTimestamp != nil {
		return
	}
	*s = fresh
	if h.join(s) {
		h.rebuilt[s.member] = true
		h.cordon(s, false)
	}
}

func (h *history) move(s *host, to string) {
	s.address, s.machine.Addresses = to, []string{to}
	if node := h.nodeOf(s); node != nil && h.kubeletWorks(s, h.Members()) {
		node.Status.Addresses[0].Address = to
		h.store(node)
	}
}
