package plan

// When k3s acknowledges a removal annotation, it takes the member's name off the Node. Its leader
// then pairs that Node with any nameless member, as every join makes for a moment, and
// some releases crash. With the name back, and equal to the acknowledged one, the
// controller has nothing more to do.

// unnamed reports whether the host's Node has lost its member's name in that way.
func (v *view) unnamed(h *Host) bool {
	return v.KeepsNames && h.Node != nil && h.Node.Acknowledged != "" && h.MemberName == ""
}

// aboutToBeUnnamed reports whether an annotation is still unanswered although its member has
// gone. The answer can come a minute later, when nobody is looking any more, and would
// also take any member with which the host had joined again.
func (v *view) aboutToBeUnnamed(h *Host) bool {
	unanswered := h.annotated() && h.Node.Acknowledged == "" && h.MemberName != ""
	return v.KeepsNames && unanswered && v.seatOf(h) == nil && v.disputeOver(h) == nil
}

// nameSteps leaves the name while an alarm stops all writes, or the host could never be stopped.
func (r *removal) nameSteps() []Step {
	h := r.host
	if h == nil || r.handsOver() || len(r.Etcd.Alarms) > 0 {
		return nil
	}
	// An owner annotates the Node once we let the host go. Answered beforehand, that erases nothing.
	ownerWillAnnotate := r.req.OwnerRemoves && r.op.notes.Placeholder && r.seat == nil && r.hostMayRun() &&
		r.KeepsNames && h.Node != nil && h.Node.Acknowledged == "" && h.MemberName != ""
	if r.unnamed(h) || r.aboutToBeUnnamed(h) || ownerWillAnnotate {
		return []Step{{Kind: KeepName, Host: h.Name}}
	}
	return nil
}

func unnamedFinding(h *Host) Finding {
	return Finding{
		Reason: NodeUnnamed, Object: hostObject(h.Name), Remedy: "finish its removal or apply the sweep, either of which puts the name back",
		Message: "the Node of " + h.Name + " does not name its member, which can crash the etcd leader's server when another joins",
	}
}
