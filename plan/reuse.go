package plan

import (
	"fmt"
	"slices"

	"github.com/offramp/offramp/internal/address"
)

// A dead host's address soon goes to another. Whatever is then sent there, such as a
// command to power off, hits the newcomer.

// addresses are all that the target is known by. One with no Node has only its member's.
func (r *removal) addresses() []string {
	if r.host != nil && len(r.host.Addresses) > 0 {
		return r.host.Addresses
	}
	var all []string
	for _, p := range r.peers() {
		all = append(all, p.host)
	}
	return all
}

func (r *removal) peers() []peer {
	if r.seat != nil {
		return r.seat.peers
	}
	return r.op.peers()
}

func (r *removal) ownAddresses() []string {
	return slices.DeleteFunc(slices.Clone(r.addresses()), func(a string) bool { return r.takenBy(a) != Object{} })
}

// takenBy returns the live host or member, other than the target, that has the address.
func (r *removal) takenBy(a string) Object {
	// The target's own member answers there, so the address is still its own.
	vouchedFor := r.host != nil && r.seat != nil && r.seat.Health == Healthy && r.seat.at(a)
	if address.IsLocal(a) || vouchedFor {
		return Object{}
	}
	for i := range r.Hosts {
		h := &r.Hosts[i]
		if h == r.host || !h.has(a) || h.Life == Stopped || h.kubeletDown() {
			continue
		}
		// A Node goes on saying Ready for a while after its host has died.
		s := r.seatOf(h)
		if diedThere := s != nil && s.dead && s.at(a) && !r.outlivesMember(h); !diedThere {
			return hostObject(h.Name)
		}
	}
	if s := r.find(func(s *seat) bool { return s != r.seat && s.at(a) && r.alive(s) }); s != nil {
		return s.object()
	}
	return Object{}
}

// checkAddress stops every step against a host whose own address another has taken. That
// is the one that its member used, or else its first: hosts may well share a second, such
// as a bridge's. A Machine is stopped by its name, so there addresses do not matter.
func (r *removal) checkAddress() *obstacle {
	stoppedByName := r.host != nil && r.host.Machine != "" && r.Inventoried
	nothingToStop := r.hostStopped() || r.host == nil && !r.mayReturn()
	if stoppedByName || nothingToStop {
		return nil
	}
	all := r.addresses()
	i := slices.IndexFunc(all, func(a string) bool {
		return slices.ContainsFunc(r.peers(), func(p peer) bool { return p.host == address.Canonical(a) })
	})
	if i < 0 {
		i = slices.IndexFunc(all, address.IsIP)
	}
	if i < 0 || r.takenBy(all[i]) == (Object{}) {
		return nil
	}
	other := r.takenBy(all[i])
	owner := other.Name
	if other.Kind == memberObject(0).Kind {
		owner = "member " + owner
	}
	o := blocked(AddressReused, other, fmt.Sprintf("the address of %s, %s, now belongs to %s, so nothing is sent there", r.name(), all[i], owner),
		"make sure that "+r.name()+" itself is off, then say that it is stopped")
	if r.host != nil && r.host.kubeletUp() {
		o.verdict = Wait // One of the two will soon stop saying Ready.
	}
	return o
}
