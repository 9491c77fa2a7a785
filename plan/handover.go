package plan

import (
	"fmt"
	"slices"
	"time"
)

// Removing a member leaves the API server beside it running, and hung: it closes no
// connection, and its controllers keep their leases until those run out. With access to the
// host, they are stopped first. A server that would join again is kept from restarting.
//
// The host undoes all that after [HoldTime], unless its own etcd says that the member has gone. It
// has to decide for itself, since a kubelet without its API server lets nobody in.

// HoldTime is how long a host stays as a step left it, before it puts things back by itself.
// It is less than the time in which a kubelet without its API server is marked as down.
const HoldTime = 20 * time.Second

// absenceHold is how long the last such step before an absence lasts, if no reboot comes to undo it.
const absenceHold = 5 * time.Minute

// holdMargin is how long before its end a hold no longer counts. It leaves time for a removal to be sent.
const holdMargin = 5 * time.Second

// lasts is [Step.Lasts] for a kind of leaving step.
func (r *removal) lasts(kind StepKind) time.Duration {
	if r.isAbsence() && kind == StopAPIServer {
		return absenceHold
	}
	return 0
}

// hold is the last of the leaving steps that finished. Each renews those before it.
type hold struct {
	Step StepKind  `json:"step"`
	At   time.Time `json:"at"`
	// StopsItself is the step's.
	StopsItself bool `json:"stopsItself,omitempty"`
}

// maxAPIStops bounds how often one removal stops the API server, since each may be an outage.
const maxAPIStops = 2

// leavingSteps come before the member goes, in this order.
var leavingSteps = []StepKind{HoldService, StopControllers, StopAPIServer}

// OnHost reports whether the step is a script, run as root on the host.
func (s Step) OnHost() bool {
	return s.Leaves() || s.Kind == KeepStopped || s.Kind == StopServices || s.Kind == RestoreHost
}

// Leaves reports whether it is one that comes before the member goes, and that the host would undo.
func (s Step) Leaves() bool { return slices.Contains(leavingSteps, s.Kind) }

// can reports whether a step of that kind can be taken on the target's host. It takes a Node to prove which that is.
func (r *removal) can(kind StepKind) bool {
	return slices.Contains(r.HostSteps, kind) && r.host != nil && r.host.Node != nil && r.host.server()
}

// holds reports whether a leaving step is in effect, as the request wants it.
func (r *removal) holds(kind StepKind) bool {
	last := r.op.notes.Hold
	covers := slices.Index(leavingSteps, kind) <= slices.Index(leavingSteps, last.Step)
	return covers && r.Now.Sub(last.At) < max(r.lasts(last.Step), HoldTime)-holdMargin && last.StopsItself == r.req.StopServices
}

// leavesInOrder reports whether the target works, and so has anything to hand over. One
// that is down or has returned is better gone at once.
func (r *removal) leavesInOrder() bool {
	if len(r.HostSteps) == 0 || r.host == nil || !r.host.kubeletUp() || r.hostStopped() || r.handsOver() || r.checkAddress() != nil {
		return false
	}
	if r.seat == nil {
		return !r.lostMember() && !r.op.Gone()
	}
	return !r.targetDown() && !r.returned() && !r.op.annotated()
}

// calledFor reports whether the target takes a step that comes before its member goes.
func (r *removal) calledFor(kind StepKind) bool {
	switch {
	case !r.can(kind) || !r.leavesInOrder():
		return false
	case r.isAbsence():
		// We must be able to record that it has been done.
		return kind != HoldService && r.host.APIServer && !r.acceptsOutage() && !r.connectedToTarget()
	case kind == HoldService:
		return r.mayReturn()
	}
	// One that outlives the member hangs nobody, and is stopped only with the rest of the host. Without
	// etcd the member goes by annotation, and the controller for that may need this API server.
	hangs := r.seat != nil && r.seesEtcd && !r.outlivesMember(r.host)
	return r.host.APIServer && (hangs || kind == StopControllers && r.req.StopServices)
}

func (r *removal) leavingSteps() (steps []Step) {
	for _, kind := range leavingSteps {
		if r.calledFor(kind) && !r.holds(kind) {
			steps = append(steps, Step{Kind: kind, Host: r.host.Name, StopsItself: r.req.StopServices, Lasts: r.lasts(kind)})
		}
	}
	return steps
}

// held reports whether something on the host may have been stopped, or is about to be.
func (r *removal) held() bool {
	return r.op.notes.Held || slices.ContainsFunc(leavingSteps, r.calledFor)
}

// stopSteps end with the host off: by our script if that was asked for and works, or else by the caller.
func (r *removal) stopSteps() []Step {
	// Reaching a host takes seconds, in which nothing watches for its return.
	keptOut := r.held() || r.placeholder != 0 || !r.returnCostsQuorum()
	failed := slices.ContainsFunc(r.Attempts, func(a Attempt) bool { return a.Step.Kind == StopServices && a.Outcome != Finished })
	if r.req.StopServices && r.can(StopServices) && keptOut && !failed {
		last := r.op.notes.Hold
		return []Step{{Kind: StopServices, Host: r.op.Host, StopsItself: last.StopsItself && r.lostMember() && r.Now.Sub(last.At) < HoldTime}}
	}
	stop := Step{Kind: StopHost, Host: r.op.Host}
	if stop.Host == "" {
		stop.Member = r.op.Member
	}
	if r.held() && r.can(KeepStopped) && !r.op.notes.Kept && !r.req.StopServices && (r.seat != nil || r.lostMember()) {
		return []Step{{Kind: KeepStopped, Host: r.op.Host}, stop}
	}
	return []Step{stop}
}

// noteLeaving writes down a step that is about to stop something, so that a crash during it leaves a trace.
func (r *removal) noteLeaving(op *Operation, next Step) {
	n := &op.notes
	if next.Leaves() {
		n.Held, n.Kept = true, false
	}
	if next.Kind == StopAPIServer && r.apiIsBack() {
		n.APIStops, n.APIStopped, n.APIDown = n.APIStops+1, r.Now, true
	}
}

// apiIsBack reports whether to stop the target's API server would be a new stop, and not the last one seen through.
func (r *removal) apiIsBack() bool {
	return !r.op.notes.APIDown || r.Now.Sub(r.op.notes.APIStopped) >= HoldTime
}

// stopsAPIServer reports whether the target's API server is still to be stopped.
func (r *removal) stopsAPIServer() bool {
	return r.calledFor(StopAPIServer) && !r.holds(StopAPIServer)
}

// checkAPIStops ends a cycle in which the API server is stopped, the removal cannot follow, and the host starts it again.
func (r *removal) checkAPIStops() *obstacle {
	if r.op.notes.APIStops < maxAPIStops || !r.apiIsBack() {
		return nil
	}
	return blocked(HandOverFailed, r.object(),
		fmt.Sprintf("the API server on %s was stopped twice, and the %s did not follow", r.name(), r.op.Kind),
		"check that clients reach the other API servers; then call it off and start again, or go on without host access")
}

// restoreSteps undo the leaving steps, while there is a member for the host to go back to.
func (r *removal) restoreSteps() []Step {
	if !r.op.notes.Held || !r.can(RestoreHost) || r.lostMember() || r.returned() {
		return nil
	}
	return []Step{{Kind: RestoreHost, Host: r.host.Name}}
}

// lasts reports whether it is worth putting the host back at once. Most waits pass within moments.
func (o *obstacle) lasts() bool { return o.verdict == Blocked || o.Reason == LastAPIServer }

// hostSetback stops a removal whose host cannot be reached as was planned. Once the member
// has gone it is only a finding, since the caller can stop the host in any case.
func (v *view) hostSetback(p *Plan, o *obstacle, a Attempt) *obstacle {
	f := Finding{HostAccessFailed, hostObject(a.Step.Host), fmt.Sprintf("could not %s: %s", a.Step, a.Why.Message), ""}
	switch {
	case len(v.HostSteps) == 0:
		return nil // The caller has gone on without.
	case a.Step.Kind == KeepStopped && p.operation().notes.APIStops > 0:
		return nil // Its kubelet lets nobody in, and it goes by what its etcd says.
	case a.Step.Kind != CheckHost && !a.Step.Leaves():
		if a.Step.Kind == RestoreHost {
			lasts := HoldTime
			if p.Kind == Absence {
				lasts = absenceHold
			}
			f.Remedy = fmt.Sprintf("the host does that by itself, when it reboots or %s after the last step there", lasts)
		}
		p.Findings = append(p.Findings, f)
		return nil
	case o != nil && o.verdict == Blocked:
		return nil // It names something more basic.
	case a.Why.Reason == WrongHost:
		return blocked(WrongHost, f.Object, f.Message, "check where the host access leads")
	}
	// A host whose API server we have stopped lets nobody in through its kubelet, until it has put that back.
	comingBack := a.Step.Kind == CheckHost && v.Now.Sub(v.record.notesOn(a.Step.Host).APIStopped) < 3*HoldTime
	if f.Remedy = "repair the host access, or go on without it"; a.Outcome == Refused && !comingBack {
		return &obstacle{verdict: Blocked, Finding: f}
	}
	return &obstacle{verdict: Wait, Finding: f}
}

// clientRemarks say what it costs to have no access to the host.
func (r *removal) clientRemarks() []Finding {
	h := r.host
	if r.req.WithoutHost == "" || h == nil || !h.APIServer || r.outlivesMember(h) || r.hostStopped() || r.op.notes.Kept {
		return nil
	}
	if r.seat != nil && r.seat.dead || r.seat == nil && !r.op.irrevocable() && h.kubeletDown() {
		return nil // It has no clients left.
	}
	return []Finding{{ClientsHang, r.object(),
		fmt.Sprintf("once its member has gone, clients of the API server on %s hang until the host is stopped; stopping it first takes host access (%s)", h.Name, r.req.WithoutHost),
		"take it out of the load balancer beforehand, and stop the host as soon as it may be"}}
}
