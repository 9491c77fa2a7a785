package plan

import (
	"slices"
	"strings"
	"time"
)

// steps lists all that remains of the removal.
func (r *removal) steps() []Step { return r.sequence(!r.req.SkipDrain) }

// sequence puts the steps in order. The drain normally leads, because removing the member
// cuts off the host's API server, and with it the kubelet that has to stop the pods.
func (r *removal) sequence(drain bool) []Step {
	leave := slices.Concat(r.memberSteps(), r.nameSteps(), r.guardSteps())
	if r.memberFirst() {
		return slices.Concat(leave, r.vacateSteps(drain, r.cutOffWithoutMember()), r.hostSteps())
	}
	return slices.Concat(r.vacateSteps(drain, r.hostStopped()), leave, r.hostSteps())
}

// cutOffWithoutMember reports whether the target's kubelet is of no use once its member has gone.
func (r *removal) cutOffWithoutMember() bool {
	return r.host == nil || !r.outlivesMember(r.host) || r.host.kubeletDown() || r.hostStopped()
}

// memberFirst reports whether nothing is gained by draining before the member goes.
func (r *removal) memberFirst() bool {
	h, s := r.host, r.seat
	switch {
	case h == nil:
		return true
	case r.controllersTurn():
		return true // Once it is our turn again, the Node is looked at first.
	case r.returned():
		// It must go at once. But pods that have come back to a working Node go first, if quorum can wait.
		broken := s.dead || s.Health == Unhealthy || s.Role == Learner || h.kubeletDown()
		return broken || r.urgent()
	case s == nil:
		return r.lostMember()
	}
	// A dead voter blocks its replacement's join, and a dead kubelet finishes no drain.
	noKubelet := h.Node == nil || h.kubeletDown() || r.hostStopped() || r.leaving(h)
	return r.targetDown() && noKubelet
}

// controllersTurn reports whether our annotation is on the Node, and the distro may still act on it.
func (r *removal) controllersTurn() bool {
	return r.host.annotated() && r.op.annotated() && (r.seat == nil || r.byAnnotation())
}

// lostMember reports whether the target should have a member and has none.
func (r *removal) lostMember() bool {
	return r.seat == nil && (r.host == nil || r.op.Member != 0 || r.host.Etcd)
}

func (r *removal) vacateSteps(drain, kubeletCutOff bool) []Step {
	h, n := r.host, r.op.notes
	if h == nil {
		return nil
	}
	var steps []Step
	// Pods can come to a Node for as long as its host runs, whatever the record says.
	emptyForGood := n.Drained && r.op.Gone() && r.hostStopped()
	if drain && h.Node != nil && !h.Node.Drained && !emptyForGood {
		steps = append(steps, Step{Kind: Drain, Host: h.Name, KubeletCutOff: kubeletCutOff, Recheck: n.Drained})
	}
	if len(h.Dependants) > 0 {
		steps = append(steps, Step{Kind: MoveDependants, Host: h.Name, Successor: r.successor(nil)})
	}
	if r.req.ShiftTraffic && h.APIServer && !n.TrafficShifted {
		steps = append(steps, Step{Kind: ShiftTraffic, Host: h.Name})
	}
	return steps
}

func (r *removal) memberSteps() []Step {
	var steps []Step
	var id MemberID
	via := r.healthySurvivor(r.seat)
	if r.seat != nil {
		id = r.seat.ID
		if move, ok := r.leaderMove(); ok {
			steps, via = append(steps, move), move.To
		}
	}
	// Leadership moves first, as a tunnel to the member may not outlast the API server beside it.
	steps = append(steps, r.leavingSteps()...)
	if r.seat != nil {
		if r.guardsFirst() {
			steps = append(steps, Step{Kind: AddPlaceholder, Via: via})
		}
		switch {
		case r.handsOver():
			return steps
		case !r.byAnnotation():
			steps = append(steps, Step{Kind: RemoveMember, Member: id, Via: via})
		case !r.host.annotated() || !r.op.annotated():
			steps = append(steps, Step{Kind: RequestRemoval, Host: r.host.Name, Member: id})
		}
		steps = append(steps, Step{Kind: VerifyAbsent, Member: id})
	}
	// etcd keeps a removed member's alarms, and they go on stopping writes. Another member's
	// alarm protects data that is still in use, so it is never touched.
	for _, a := range r.Etcd.Alarms {
		if targets := id != 0 && a.Member == id; targets || r.op.covers(a.Member) {
			steps = append(steps, Step{Kind: DisarmAlarm, Member: a.Member, Via: via, Alarm: a.Kind})
		}
	}
	return steps
}

// hostSteps stop the host before its Node is deleted, since a kubelet that runs may register again.
func (r *removal) hostSteps() []Step {
	if r.handsOver() {
		return nil
	}
	var steps []Step
	h := r.host
	if r.hostMayRun() && (h != nil || r.mayReturn()) {
		steps = r.stopSteps()
	}
	steps = append(steps, r.unguardSteps()...)
	if h == nil || h.Node == nil {
		return steps
	}
	deletes := !h.deleting() && !r.req.KeepNode
	if deletes {
		steps = append(steps, Step{Kind: DeleteNode, Host: h.Name})
	}
	if len(h.Node.Finalizers) > 0 && (deletes || h.deleting()) {
		steps = append(steps, Step{Kind: ReleaseFinalizers, Host: h.Name})
	}
	return steps
}

// handsOver reports whether another controller will remove the member. None of them removes one
// whose host has no Node, one of an external etcd, or one that has returned. Nor is it left to do
// so unsafely: the owners of k3s and RKE2 hosts annotate regardless, and watch for no return.
func (r *removal) handsOver() bool {
	hasNode := r.host != nil && r.host.Node != nil
	if !r.req.OwnerRemoves || r.seat == nil || !hasNode || !r.ownsMembers || r.returned() {
		return false
	}
	unsafe := r.Traits.RequestStopsEtcd && !r.canSpare() || r.Traits.RejoinsAsLearner && r.returnCostsQuorum()
	return !unsafe || !r.seesEtcd
}

// byAnnotation reports whether the distro's controller is to remove the member. That is
// the way that the distro expects, so it is taken wherever it is as safe as going by ID.
func (r *removal) byAnnotation() bool {
	switch {
	case !r.seesEtcd:
		return r.host != nil
	case !r.canAnnotate() || !strings.EqualFold(r.host.MemberName, r.seat.Name):
		return false // The controller would find no member, or another.
	case r.seat.Role == Learner || r.returned():
		return false // It must go before it is promoted or its host is stopped.
	case r.calledFor(StopAPIServer):
		return false // The controller may be on the target, and would be cut off.
	case r.Traits.RequestStopsEtcd && !r.canSpare():
		return false // It would be stopped while still a voter.
	case r.guarded() || r.some(func(s *seat) bool { return s.Name == "" }):
		// The acknowledgement erases the Node's member name. k3s then takes that Node for
		// the nameless member's, and some releases crash.
		return false
	}
	// The controller also acknowledges an annotation for which it found no member.
	answered := r.op.annotated() && strings.EqualFold(r.host.Node.Acknowledged, r.seat.Name)
	return !answered && !r.annotationOverdue(r.policy.RequestDeadline)
}

// canAnnotate reports whether the Node has what the controller needs to find the member.
func (r *removal) canAnnotate() bool {
	h := r.host
	if !r.Traits.RemovalByRequest || h == nil || h.Node == nil {
		return false
	}
	return !h.deleting() && h.MemberName != "" && h.MemberAddress != ""
}

func (r *removal) annotationOverdue(deadline time.Duration) bool {
	return r.op.annotated() && r.Now.Sub(r.op.notes.Annotated) >= deadline
}

// mayReturn reports whether the target could add a member again while it runs: by
// its distro's nature, or because its first join has not finished.
func (r *removal) mayReturn() bool {
	h, s := r.host, r.seat
	switch {
	case r.op.MayReturn:
		return true
	case !r.ownsMembers:
		return false
	case h == nil:
		return r.Traits.Rejoins && s != nil && !r.silent(s)
	}
	joining := h.neverRegistered() || s != nil && s.Role == Learner
	return (h.Etcd || s != nil) && (r.Traits.Rejoins || joining)
}
