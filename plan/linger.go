package plan

import (
	"slices"
	"strings"
)

// Lingering returns the removed hosts that the inventory no longer lists, and that nobody has
// said to be off. Such a host was [Host.KeepsRunning], and can still join again, so it belongs
// in every state. One whose Node or address a listed host now has was put to a new use.
func (r Record) Lingering(inventory []Host) (hosts []Host) {
	for _, op := range r.ofKind(Removal) {
		if !op.notes.KeepsRunning || !op.MayReturn || op.Phase != MemberGone {
			continue
		}
		h := Host{Name: op.Host, Machine: op.Host, NodeName: op.notes.NodeName, Etcd: true, Life: Vanishing, KeepsRunning: true}
		for _, p := range op.peers() {
			h.Addresses = append(h.Addresses, p.host)
		}
		if !slices.ContainsFunc(inventory, h.succeededBy) {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

func (h *Host) succeededBy(listed Host) bool {
	sameNode := h.NodeName != "" && strings.EqualFold(h.NodeName, listed.NodeName)
	return strings.EqualFold(h.Name, listed.Name) || sameNode || slices.ContainsFunc(h.Addresses, listed.has)
}
