package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// removal is a view with one target.
type removal struct {
	*view
	req Request
	// host is nil when no listed host is meant: its Node is gone, or it never had one.
	host *Host
	// seat is nil when the target has no member.
	seat *seat
	// entry is the target's part of the record, at index, which is -1 while it is not stored.
	entry Removal
	index int
	// rival is a further member that fits a target with no host.
	rival *seat
	// alsoLeaving are the later victims of a scale-down.
	alsoLeaving []MemberID
}

// resolve works out what a request refers to.
func resolve(state *State, req Request, policy Policy) (*removal, error) {
	if err := req.Validate(); err != nil {
		return nil, err
	}
	v, err := newView(state, policy, "")
	if err != nil {
		return nil, err
	}
	r := v.target(req)
	if req.HostStopped && r.host != nil {
		// That the host is off bears on which members it can have, and on their worth.
		if v, err = newView(state, policy, r.host.Name); err != nil {
			return nil, err
		}
		r = v.target(req)
	}
	if req.Host != "" && r.host == nil && r.seat == nil && !r.entry.begun() && (r.HostsKnown || r.Evidence == Saved && len(r.seats) > 0) {
		return nil, r.unknownHost(req.Host)
	}
	r.refresh()
	return r, nil
}

func (v *view) target(req Request) *removal {
	r := &removal{view: v, req: req, host: v.hostNamed(req.Host), entry: Removal{Host: req.Host, Member: req.Member}}
	if i := slices.IndexFunc(v.record.Removals, func(e Removal) bool { return e.covers(req.Member) }); i >= 0 {
		e := &v.record.Removals[i]
		r.entry.Host = e.Host
		if h := v.hostNamed(e.Host); h != nil && !e.replacedBy(h) {
			r.host = h
		}
	}
	// An ID says exactly which member is meant, even where the other evidence does not.
	if r.seat = r.seatByID(req.Member); r.seat == nil {
		r.seat = r.seatOf(r.host)
	} else if r.host == nil && r.entry.Host == "" {
		r.host = r.seat.host
	}
	if r.host != nil {
		r.entry.Host = r.host.Name
	}
	if r.index = r.record.index(r.entry.Host, req.Member); r.index < 0 {
		r.index = r.record.index("", req.Member) // It was recorded before its host could be seen.
	}
	if host := r.entry.Host; r.index >= 0 {
		r.entry = r.record.Removals[r.index]
		r.entry.Host = cmp.Or(r.entry.Host, host)
	}
	if r.host == nil && r.seat == nil {
		r.findHostless()
	}
	return r
}

// findHostless looks for the member of a target that no listed host stands for. It
// takes only members that no host claims.
func (r *removal) findHostless() {
	if r.seat = r.seatByID(r.entry.Member); r.seat != nil || r.ExternalDatastore {
		return
	}
	name := cmp.Or(r.entry.Host, stem(r.entry.MemberName), r.entry.MemberName)
	for s := range r.all() {
		named := name != "" && (strings.EqualFold(s.Name, name) || r.Traits.SuffixedNames && strings.EqualFold(stem(s.Name), name))
		// What answers at the address of a stopped host belongs to a new one.
		located := r.entry.hadPeer(s) && (!r.req.HostStopped || s.Health != Healthy || named)
		if s.unclaimed() && (located || named && r.entry.Member == 0) {
			r.seat, r.rival = s, r.seat
		}
	}
}

// checkIdentity refuses a target that may not be the one the caller means.
func (r *removal) checkIdentity() *obstacle {
	const byID = "work out which member is meant, and remove it by ID"
	h := r.host
	switch {
	case r.rival != nil:
		return blocked(AmbiguousMember, r.object(), byID, fmt.Sprintf("both %s and %s fit %s", r.rival, r.seat, r.name()))
	case h == nil:
		return nil
	case r.req.NodeUID != "" && h.uid() != "" && r.req.NodeUID != h.uid():
		return blocked(NodeReplaced, r.object(), "remove the old member by ID if it is still listed",
			h.Name+" is now a different Node from the one that was asked for")
	case r.entry.replacedBy(h):
		return blocked(NodeReplaced, r.object(), "remove the old member by ID if it is still listed; to remove the new Node, abort first",
			h.Name+" is now a different Node from the one whose removal was recorded")
	case r.seat != nil:
		return nil
	}
	if s := r.disputeOver(h); s != nil {
		return blocked(AmbiguousMember, memberObject(s.ID), byID, r.describeDispute(s))
	}
	if !h.server() && !r.entry.begun() {
		return blocked(NotControlPlane, r.object(), "drain and delete it like any worker", h.Name+" is not a control-plane host")
	}
	if s := r.mightRun(h); s != nil && r.entry.Member == 0 && !r.entry.Gone {
		return blocked(MemberUnidentified, s.object(), "if that is its member, remove it by ID; if not, stop "+h.Name+" and say so",
			fmt.Sprintf("no member matches %s, but no host claims %s, which may run there", h.Name, s))
	}
	return nil
}

// mightRun returns a voter that no evidence ties to a memberless host, yet could be running on it.
func (v *view) mightRun(h *Host) *seat {
	if !h.Etcd || v.life(h) == Stopped {
		return nil
	}
	return v.find(func(s *seat) bool {
		return s.Role != Learner && s.unclaimed() && !s.dead && (!v.configured(s) || len(h.Addresses) == 0)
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
	}
	if s.on(h) && !v.named(s, h) {
		return fmt.Sprintf("only an address ties %s to %s, which may have been given that address since", s, h.Name)
	}
	return fmt.Sprintf("%s fits %s by only one of its name and its address, and the rest disagrees", s, h.Name)
}

// returned reports whether the target's member is one that joined after its removal.
func (r *removal) returned() bool {
	return r.seat != nil && (r.entry.Gone || r.entry.claimed() && r.entry.Member != r.seat.ID)
}

// superseded reports whether the target's name now belongs to a newer host, which
// nothing said about the old one must be taken to mean.
func (r *removal) superseded() bool { return r.host == nil && r.hostNamed(r.entry.Host) != nil }

func (r *removal) object() Object { return r.entry.object() }

func (r *removal) name() string {
	if r.entry.Host != "" && !r.superseded() {
		return r.entry.Host
	}
	return "member " + r.entry.Member.String()
}

// urgent reports whether the target has returned, and would take quorum with it if it
// were stopped now, as it may be. Then nothing is worth waiting for.
func (r *removal) urgent() bool { return r.returned() && r.returnCostsQuorum() }

// returnCostsQuorum reports whether the cluster could not bear the death of a voter that
// the target added after its removal.
func (r *removal) returnCostsQuorum() bool {
	after := r.after(r.seat)
	return r.mayReturn() && after.Holds() && !quorumOf(after.Voters+1+len(r.returners()), after.Healthy).Holds()
}
