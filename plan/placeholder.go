package plan

import (
	"fmt"
	"slices"
)

// A removed k3s or RKE2 server joins again as a learner, and etcd allows only one learner. So
// while we keep a learner of our own in the list, the server cannot return, even if nobody is
// watching. That placeholder never starts and has no vote, so it has no part in quorum.
//
// It has three costs. No other host can join meanwhile. The distro evicts it after five minutes,
// so it has to be added again. And it is nameless, which crashes some releases of k3s if a
// server's Node does not name its member.

// PlaceholderURL is the peer URL of the learner that keeps a removed server out. Nothing
// listens there. It must not be the server's own, or the server would adopt it.
const PlaceholderURL = "https://127.0.0.1:2399"

// IsPlaceholder reports whether the member is offramp's placeholder, and so no host's.
func (m Member) IsPlaceholder() bool {
	return m.Name == "" && m.Role != Voter && slices.Equal(m.PeerURLs, []string{PlaceholderURL})
}

// keepsOut reports whether the target's host is to be kept out with the placeholder. Once that has
// begun it goes on until the host is off, whatever becomes of the arithmetic for a while.
func (r *removal) keepsOut() bool {
	possible := r.Traits.RejoinsAsLearner && r.seesEtcd && !r.handsOver()
	mayRun := r.hostMayRun() && r.op.Phase != HostOff && r.mayStillRun(r.op.Host)
	return possible && mayRun && (r.op.notes.Placeholder || r.returnCostsQuorum())
}

// placeholderUser returns a removal, other than the one at the index, that still needs the placeholder.
func (v *view) placeholderUser(except int) *Operation {
	for i, op := range v.record.ofKind(Removal) {
		if i != except && op.notes.Placeholder && op.Phase != HostOff && op.Phase != CalledOff && v.mayStillRun(op.Host) {
			return op
		}
	}
	return nil
}

// whyNoPlaceholder says why etcd would not take the placeholder or the distro could not bear it, once the
// given member has gone and the given host has its name back. Either may be nil. It is empty if nothing is wrong.
func (v *view) whyNoPlaceholder(gone *seat, renamed *Host) string {
	// etcd adds a member only while every voter is connected. With two, any quorum shows that.
	allConnected := v.countVoters(func(*seat) bool { return true }) <= 2 ||
		v.countVoters(func(s *seat) bool { return s != gone && s.Health != Healthy }) == 0
	switch {
	case !allConnected:
		return "a voter is not proven healthy"
	case v.some(func(s *seat) bool { return s != gone && s.Role == Learner }):
		return "etcd has a learner already"
	case v.someNodeLacksName(renamed):
		return "a server's Node does not name its member, or is about to lose that name"
	}
	return ""
}

// someNodeLacksName reports whether a server's Node does not name its member, or is about to
// stop doing so, since the answer to a removal annotation erases the name.
func (v *view) someNodeLacksName(except *Host) bool {
	for i := range v.Hosts {
		h := &v.Hosts[i]
		unanswered := h.annotated() && h.Node.Acknowledged != h.MemberName
		if v.KeepsNames && h != except && h.Etcd && h.Node != nil && (h.MemberName == "" || unanswered) {
			return true
		}
	}
	return false
}

// guardsFirst reports whether the placeholder is added before the member goes, so that there is
// no moment at which the server could return. One that has returned already must not wait for that.
func (r *removal) guardsFirst() bool {
	return r.placeholder == 0 && r.votes() && !r.returned() && r.keepsOut() && r.whyNoPlaceholder(nil, nil) == ""
}

// guardsLater reports whether it is added, or added again, once the member has gone.
func (r *removal) guardsLater() bool {
	// Stopping the host is the cure, so a placeholder that cannot be had does not stand in its way.
	failed := slices.ContainsFunc(r.Attempts, func(a Attempt) bool { return a.Step.Kind == AddPlaceholder && a.Outcome != Finished })
	return r.placeholder == 0 && !failed && r.keepsOut() && !r.guardsFirst() && r.whyNoPlaceholder(r.seat, r.renamed()) == ""
}

// guarded reports whether the placeholder is listed or about to be, so that no Node may lose its name.
func (r *removal) guarded() bool { return r.placeholder != 0 || r.guardsFirst() }

// renamed returns the target's host if one of its steps puts the member's name back.
func (r *removal) renamed() *Host {
	if len(r.nameSteps()) > 0 {
		return r.host
	}
	return nil
}

// guardSteps come after the member has gone, and before the host may stop.
func (r *removal) guardSteps() []Step {
	switch {
	case r.guardsLater():
		return []Step{{Kind: AddPlaceholder, Via: r.healthySurvivor(r.seat)}}
	case r.placeholder != 0 && r.op.notes.Placeholder && r.someNodeLacksName(r.renamed()):
		return []Step{r.unguard(r.seat)} // The watch for a return has to do.
	}
	return nil
}

// unguardSteps come once the host is off.
func (r *removal) unguardSteps() []Step {
	ours := r.placeholder != 0 && (r.op.notes.Placeholder || r.keepsOut()) && len(r.guardSteps()) == 0
	if (ours || r.guardsFirst() || r.guardsLater()) && r.placeholderUser(r.index) == nil {
		return []Step{r.unguard(r.seat)}
	}
	return nil
}

func (v *view) unguard(leaving *seat) Step {
	return Step{Kind: RemovePlaceholder, Member: v.placeholder, Via: v.healthySurvivor(leaving)}
}

// placeholderIsLeftOver reports whether the record has the placeholder, and it should go. One that the record
// does not have may be in another, such as a controller's, and is left for the distro to evict.
func (v *view) placeholderIsLeftOver() bool {
	recorded := slices.ContainsFunc(v.record.Operations, func(op Operation) bool { return op.notes.Placeholder })
	return v.placeholder != 0 && recorded && (v.placeholderUser(-1) == nil || v.someNodeLacksName(nil))
}

func (r *removal) targetsPlaceholder() bool {
	return r.placeholder != 0 && r.req.Member == r.placeholder
}

// checkPlaceholderUnused keeps the placeholder for as long as a recorded removal relies on it.
func (r *removal) checkPlaceholderUnused() *obstacle {
	if r.placeholderUser(-1) == nil {
		return nil
	}
	return &obstacle{verdict: Blocked, Finding: r.describePlaceholder()}
}

func (v *view) describePlaceholder() Finding {
	f := Finding{
		Reason: Placeholder, Object: memberObject(v.placeholder),
		Message: fmt.Sprintf("member %s is offramp's placeholder, which keeps a removed server out, and every other join too", v.placeholder),
		Remedy:  "once that server's host is off, finish its removal or remove this member by ID; otherwise the distro evicts it after five minutes",
	}
	if op := v.placeholderUser(-1); op != nil {
		name := op.object().Name
		f.Message = fmt.Sprintf("member %s is offramp's placeholder, which keeps %s from joining again, and every other host too", v.placeholder, name)
		f.Remedy = fmt.Sprintf("stop %s and finish its removal, or abort that", name)
	}
	return f
}

// placeholderRemarks say when one is called for and cannot be had.
func (r *removal) placeholderRemarks() []Finding {
	if r.placeholder != 0 || !r.Etcd.Linearizable || !r.keepsOut() {
		return nil
	}
	if why := r.whyNoPlaceholder(r.seat, r.renamed()); why != "" {
		return []Finding{unguarded(r.object(), why)}
	}
	return nil
}

func unguarded(target Object, why string) Finding {
	return Finding{Placeholder, target, "no placeholder keeps " + target.Name + " from joining again: " + why, "keep offramp watching until the host is off"}
}
