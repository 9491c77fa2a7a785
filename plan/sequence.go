package plan

import (
	"slices"
	"strings"
	"time"
)

// steps lists all that remains of the removal.
func (r *removal) steps() []Step {
	if r.memberFirst() {
		return slices.Concat(r.memberSteps(), r.nameSteps(), r.vacateSteps(r.cutOffWithoutMember()), r.hostSteps())
	}
	return slices.Concat(r.vacateSteps(r.hostStopped()), r.memberSteps(), r.nameSteps(), r.hostSteps())
}

// cutOffWithoutMember reports whether the target's kubelet is of no use once its member has gone.
func (r *removal) cutOffWithoutMember() bool {
	return r.host == nil || !r.outlivesMember(r.host) || r.host.kubeletDown() || r.hostStopped()
}

// memberFirst reports whether nothing is gained by draining before the member goes.
// Normally the drain leads, because removing the member cuts off the host's API
// server and with it the kubelet.
func (r *removal) memberFirst() bool {
	switch {
	case r.host == nil:
		return true
	case r.host.requested() && !r.entry.Requested.IsZero() && (r.seat == nil || r.byRequest()):
		return true // It is the controller's turn. Once it is ours again, the Node is looked at first.
	case r.returned():
		// It must go at once. But pods that have come back to a working Node go first, if quorum can wait.
		return r.seat.dead || r.seat.Health == Unhealthy || r.seat.Role == Learner || r.host.kubeletDown() || r.urgent()
	case r.seat == nil:
		return r.lostMember()
	}
	// A dead voter blocks its replacement's join, and a dead kubelet finishes no drain.
	return r.targetDown() && (r.host.Node == nil || r.host.kubeletDown() || r.hostStopped() || r.leaving(r.host))
}

// lostMember reports whether the target should have a member and has none.
func (r *removal) lostMember() bool {
	return r.seat == nil && (r.host == nil || r.entry.Member != 0 || r.host.Etcd)
}

func (r *removal) vacateSteps(kubeletCutOff bool) []Step {
	h := r.host
	if h == nil {
		return nil
	}
	var steps []Step
	// Pods can come to a Node for as long as its host runs, whatever the record says.
	over := r.entry.Drained && r.entry.Gone && r.hostStopped()
	if h.Node != nil && !r.req.SkipDrain && !h.Node.Drained && !over {
		steps = append(steps, Step{Kind: Drain, Host: h.Name, KubeletCutOff: kubeletCutOff, Recheck: r.entry.Drained})
	}
	if len(h.Dependants) > 0 {
		steps = append(steps, Step{Kind: MoveDependants, Host: h.Name, Successor: r.successor()})
	}
	if r.req.ShiftTraffic && h.APIServer && !r.entry.TrafficShifted {
		steps = append(steps, Step{Kind: ShiftTraffic, Host: h.Name})
	}
	return steps
}

func (r *removal) memberSteps() []Step {
	var steps []Step
	var id MemberID
	via := r.via()
	if r.seat != nil {
		id = r.seat.ID
		if move, ok := r.handover(); ok {
			steps = append(steps, move)
		}
		switch {
		case r.handsOver():
			return steps
		case !r.byRequest():
			steps = append(steps, Step{Kind: RemoveMember, Member: id, Via: via})
		case !r.host.requested() || r.entry.Requested.IsZero():
			steps = append(steps, Step{Kind: RequestRemoval, Host: r.host.Name, Member: id})
		}
		steps = append(steps, Step{Kind: VerifyAbsent, Member: id})
	}
	for _, a := range r.Etcd.Alarms {
		if id != 0 && a.Member == id || r.entry.covers(a.Member) {
			steps = append(steps, Step{Kind: DisarmAlarm, Member: a.Member, Via: via, Alarm: a.Kind})
		}
	}
	return steps
}

func (r *removal) hostSteps() []Step {
	if r.handsOver() {
		return nil
	}
	var steps []Step
	if !r.hostStopped() && (r.host != nil || r.mayReturn()) {
		stop := Step{Kind: StopHost, Host: r.entry.Host}
		if stop.Host == "" {
			stop.Member = r.entry.Member
		}
		steps = append(steps, stop)
	}
	if r.host == nil || r.host.Node == nil {
		return steps
	}
	deletes := !r.host.deleting() && !r.req.KeepNode
	if deletes {
		steps = append(steps, Step{Kind: DeleteNode, Host: r.host.Name})
	}
	if len(r.host.Node.Finalizers) > 0 && (deletes || r.host.deleting()) {
		steps = append(steps, Step{Kind: ReleaseFinalizers, Host: r.host.Name})
	}
	return steps
}

// handsOver reports whether another controller will remove the member. None of them
// removes one whose host has no Node, or one of an external etcd.
func (r *removal) handsOver() bool {
	return r.req.OwnerRemoves && r.seat != nil && r.host != nil && r.host.Node != nil && !r.ExternalDatastore
}

// byRequest reports whether the distro's controller is to remove the member.
func (r *removal) byRequest() bool {
	switch {
	case r.Evidence == NodesOnly:
		return r.host != nil
	case !r.canRequest() || r.seat.Role == Learner || r.returned() || !strings.EqualFold(r.host.MemberName, r.seat.Name):
		return false
	case r.Traits.RequestStopsEtcd && !r.canSpare(r.seat):
		return false
	case r.find(func(s *seat) bool { return s.Name == "" }) != nil:
		// The acknowledgement erases the Node's member name. k3s then takes that Node for
		// the nameless member's, and some releases crash.
		return false
	}
	// The controller also acknowledges a request for which it found no member.
	answered := !r.entry.Requested.IsZero() && strings.EqualFold(r.host.Node.Acknowledged, r.seat.Name)
	return !answered && !r.requestOverdue(r.policy.RequestDeadline)
}

// canRequest reports whether the Node has what the controller needs to find the member.
func (r *removal) canRequest() bool {
	h := r.host
	return r.Traits.RemovalByRequest && h != nil && h.Node != nil && !h.deleting() && h.MemberName != "" && h.MemberAddress != ""
}

func (r *removal) requestOverdue(deadline time.Duration) bool {
	return !r.entry.Requested.IsZero() && r.Now.Sub(r.entry.Requested) >= deadline
}

// mayReturn reports whether the target could add a member again while it runs: by
// its distro's nature, or because its first join has not finished.
func (r *removal) mayReturn() bool {
	switch {
	case r.entry.MayReturn:
		return true
	case r.ExternalDatastore:
		return false
	case r.host == nil:
		return r.Traits.Rejoins && r.seat != nil && !r.silent(r.seat)
	}
	h := r.host
	joining := h.Node == nil && h.NodeName == "" || r.seat != nil && r.seat.Role == Learner
	return (h.Etcd || r.seat != nil) && (r.Traits.Rejoins || joining)
}
