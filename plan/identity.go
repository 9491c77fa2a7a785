package plan

import (
	"fmt"
	"slices"
	"strings"
)

// checkIdentity refuses a target that may not be the one the caller means. Names and
// addresses get reused, and a wrong guess would drain or stop a host that nobody asked about.
func (r *removal) checkIdentity() *obstacle {
	const byID = "work out which member is meant, and remove it by ID"
	h := r.host
	switch {
	case r.rival != nil:
		return blocked(AmbiguousMember, r.object(), fmt.Sprintf("both %s and %s fit %s", r.rival, r.seat, r.name()), byID)
	case h == nil:
		return nil
	case h.hasOtherNode(r.req.NodeUID):
		return blocked(NodeReplaced, r.object(), h.Name+" is now a different Node from the one that was asked for",
			"remove the old member by ID if it is still listed")
	case r.op.replacedBy(h):
		return blocked(NodeReplaced, r.object(), h.Name+" is now a different Node from the one whose removal was recorded",
			"remove the old member by ID if it is still listed; to remove the new Node, abort first")
	case r.seat != nil:
		return nil
	}
	if s := r.disputeOver(h); s != nil {
		return blocked(AmbiguousMember, memberObject(s.ID), r.describeDispute(s), byID)
	}
	if !h.server() && !r.op.begun() {
		return blocked(NotControlPlane, r.object(), h.Name+" is not a control-plane host", "drain and delete it like any worker")
	}
	memberNeverSeen := r.op.Member == 0 && !r.op.Gone()
	if s := r.mightRun(h); s != nil && memberNeverSeen {
		return blocked(MemberUnidentified, s.object(),
			fmt.Sprintf("no member matches %s, but no host matches %s, which may run there", h.Name, s),
			"if that is its member, remove it by ID; if not, stop "+h.Name+" and say so")
	}
	return nil
}

// mightRun returns a voter that no evidence ties to a memberless host, yet could be running
// on it. Stopping that host would then stop a voter that is still listed.
func (v *view) mightRun(h *Host) *seat {
	if !h.Etcd || v.life(h) == Stopped {
		return nil
	}
	return v.find(func(s *seat) bool {
		// The API servers reach it at an address that is known not to be this host's.
		elsewhere := v.configured(s) && len(h.Addresses) > 0
		return s.votes && s.hostless() && !s.dead && !elsewhere
	})
}

func (v *view) describeDispute(s *seat) string {
	h := s.disputed[0]
	other := v.find(func(other *seat) bool { return other != s && slices.Contains(other.disputed, h) })
	switch {
	case len(s.disputed) > 1:
		return fmt.Sprintf("the name and address of %s fit more than one host: %s", s, strings.Join(hostNames(s.disputed), ", "))
	case other != nil:
		return fmt.Sprintf("both %s and %s fit %s", s, other, h.Name)
	case s.on(h) && !v.named(s, h):
		return fmt.Sprintf("only an address ties %s to %s, which may have been given that address since", s, h.Name)
	}
	return fmt.Sprintf("%s fits %s by only one of its name and its address, and the rest disagrees", s, h.Name)
}

// replacedBy reports whether the host is a newer one under the recorded name. A host that
// goes by its Machine's name stays the same host when its Node registers again.
func (op *Operation) replacedBy(h *Host) bool {
	namedForMachine := h.Machine == h.Name && h.Name != h.NodeName
	return h.hasOtherNode(op.NodeUID) && !namedForMachine
}

// hasOtherNode reports whether the host's Node is known to have another UID than the given one.
func (h *Host) hasOtherNode(uid string) bool {
	return uid != "" && h.Node != nil && h.Node.UID != "" && h.Node.UID != uid
}
