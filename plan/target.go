package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/address"
)

// removal is a view with one target, which is to leave for good or, if its operation is an absence, for a while.
type removal struct {
	*view
	req Request
	// host is nil when no listed host is meant: its Node is gone, or it never had one.
	host *Host
	// seat is nil when the target has no member.
	seat *seat
	// op is the target's part of the record, at index, which is -1 while it is not stored.
	op    Operation
	index int
	// rival is a further member that fits a target with no host.
	rival *seat
	// alsoLeaving are the later victims of a scale-down.
	alsoLeaving []MemberID
}

// resolve works out what a request for a removal refers to.
func resolve(state *State, req Request, policy Policy) (*removal, error) {
	return resolveAs(Removal, state, req, policy)
}

func resolveAs(kind OperationKind, state *State, req Request, policy Policy) (*removal, error) {
	if err := req.Validate(); err != nil {
		return nil, err
	}
	v, err := newView(state, policy, "")
	if err != nil {
		return nil, err
	}
	r := v.target(kind, req)
	if req.HostStopped && r.host != nil {
		// That the host is off bears on which members it can have, and on their worth.
		if v, err = newView(state, policy, r.host.Name); err != nil {
			return nil, err
		}
		r = v.target(kind, req)
	}
	if r.mistyped() {
		return nil, r.unknownHost(req.Host)
	}
	r.op.note(state.Attempts)
	r.refresh()
	return r, nil
}

func (v *view) target(kind OperationKind, req Request) *removal {
	r := &removal{view: v, req: req, host: v.hostNamed(req.Host)}
	r.op = Operation{Kind: kind, Phase: Preparing, Host: req.Host, Member: req.Member}
	// The record remembers whose a member was, once the member list no longer shows it.
	for _, op := range v.record.ofKind(Removal) {
		if op.covers(req.Member) {
			r.op.Host = op.Host
			if h := v.hostNamed(op.Host); h != nil && !op.replacedBy(h) {
				r.host = h
			}
			break
		}
	}
	// An ID says exactly which member is meant, even where the other evidence does not.
	if r.seat = r.seatByID(req.Member); r.seat == nil {
		r.seat = r.seatOf(r.host)
	} else if r.host == nil && r.op.Host == "" {
		r.host = r.seat.host
	}
	if r.host != nil {
		r.op.Host = r.host.Name
	}
	if r.index = r.record.index(kind, r.op.Host, req.Member); r.index < 0 {
		r.index = r.record.index(kind, "", req.Member) // It was recorded before its host could be seen.
	}
	if host := r.op.Host; r.index >= 0 {
		r.op = r.record.Operations[r.index]
		r.op.Host = cmp.Or(r.op.Host, host)
	}
	if r.host == nil && r.seat == nil {
		r.findHostless()
	}
	return r
}

// findHostless looks for the member of a target that no listed host stands for. It
// takes only members that match no host.
func (r *removal) findHostless() {
	if r.seat = r.seatByID(r.op.Member); r.seat != nil || !r.ownsMembers {
		return
	}
	name := cmp.Or(r.op.Host, address.MemberStem(r.op.MemberName), r.op.MemberName)
	for s := range r.all() {
		named := name != "" && (strings.EqualFold(s.Name, name) || strings.EqualFold(r.baseName(s), name))
		// What works at the address of a stopped host belongs to a new one.
		newOwner := r.req.HostStopped && s.Health == Healthy && !named
		byAddress := r.op.hadPeer(s) && !newOwner
		// Once we know the member's ID and address, another of that name is not shown to be the target's.
		byName := named && r.op.Member == 0
		if s.hostless() && (byAddress || byName) {
			r.seat, r.rival = s, r.seat
		}
	}
}

// returned reports whether the target's member is one that joined after its removal.
func (r *removal) returned() bool {
	if r.seat == nil || r.isAbsence() {
		return false
	}
	return r.op.Gone() || r.op.claimed() && r.op.Member != r.seat.ID
}

// urgent reports whether the target has returned, and would take quorum with it if it
// were stopped now, as it may be. Then nothing is worth waiting for.
func (r *removal) urgent() bool { return r.returned() && r.returnCostsQuorum() }

// superseded reports whether the target's name now belongs to a newer host, which
// nothing said about the old one must be taken to mean.
func (r *removal) superseded() bool { return r.host == nil && r.hostNamed(r.op.Host) != nil }

// resembles reports whether the host has the name or the address of the operation's member.
func (op *Operation) resembles(h Host) bool {
	return strings.EqualFold(h.nodeName(), cmp.Or(address.MemberStem(op.MemberName), op.MemberName)) ||
		slices.ContainsFunc(op.peers(), func(p peer) bool { return h.has(p.host) })
}

func (r *removal) object() Object { return r.op.object() }

func (r *removal) name() string {
	if r.op.Host != "" && !r.superseded() {
		return r.op.Host
	}
	return "member " + r.op.Member.String()
}
