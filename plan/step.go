package plan

import (
	"fmt"
	"slices"
	"time"
)

// Step is one action. It is finished when a later observation says so.
type Step struct {
	Kind   StepKind `json:"kind"`
	Host   string   `json:"host,omitempty"`
	Member MemberID `json:"member,omitempty"`
	// To is the voter that takes over leadership.
	To MemberID `json:"to,omitempty"`
	// Via is the healthy survivor to send the call to.
	Via MemberID `json:"via,omitempty"`
	// Successor is the healthy host that dependants should move to.
	Successor string    `json:"successor,omitempty"`
	Alarm     AlarmKind `json:"alarm,omitempty"`
	// KubeletCutOff says that a drain must not wait for the host's kubelet.
	KubeletCutOff bool `json:"kubeletCutOff,omitempty"`
	// Recheck says that a drain finished earlier. If a preview finds nothing left to do,
	// set [Node.Drained] and plan again.
	Recheck bool `json:"recheck,omitempty"`
	// StopsItself tells the host, in a step that [Step.Leaves], to stop its services once its etcd says that the
	// member has gone. In [StopServices] it says that the host was told so, and may be out of reach.
	StopsItself bool `json:"stopsItself,omitempty"`
	// Lasts is how long the host stays as such a step leaves it, unless it reboots. Zero is [HoldTime].
	Lasts time.Duration `json:"lasts,omitempty"`
}

// StepKind names an action.
type StepKind string

// The actions, in their usual order.
const (
	// CheckHost proves that the host can be reached and is the right one. It changes nothing,
	// and is in no plan: it shows only in an [Attempt].
	CheckHost StepKind = "CheckHost"
	// RecordAbsence is carried out by storing the plan's record, as is done before any step.
	RecordAbsence StepKind = "RecordAbsence"
	// Drain cordons the Node, evicts its pods and waits for its volumes to detach.
	Drain StepKind = "Drain"
	// MoveDependants points the hosts that joined through this one at Successor.
	MoveDependants StepKind = "MoveDependants"
	// ShiftTraffic takes the host out of the API's load balancer.
	ShiftTraffic StepKind = "ShiftTraffic"
	// MoveLeader moves leadership from Member to To.
	MoveLeader StepKind = "MoveLeader"
	// HoldService keeps a server that would join again from restarting.
	HoldService StepKind = "HoldService"
	// StopControllers stops the host's controller manager and scheduler, and frees their Leases.
	StopControllers StepKind = "StopControllers"
	// StopAPIServer stops the host's API server, and any kube-vip before it.
	StopAPIServer StepKind = "StopAPIServer"
	// AddPlaceholder adds a learner at [PlaceholderURL], so that a removed server cannot join again.
	AddPlaceholder StepKind = "AddPlaceholder"
	// RequestRemoval puts the removal annotation on the Node, for the distro to remove Member.
	RequestRemoval StepKind = "RequestRemoval"
	// WithdrawRequest takes that annotation off.
	WithdrawRequest StepKind = "WithdrawRequest"
	// RemoveMember removes Member by ID.
	RemoveMember StepKind = "RemoveMember"
	// VerifyAbsent waits until a linearizable member list lacks Member.
	VerifyAbsent StepKind = "VerifyAbsent"
	// DisarmAlarm clears an alarm that a removed member left behind.
	DisarmAlarm StepKind = "DisarmAlarm"
	// KeepName marks the annotation on a Node as answered, and leaves the member's name there.
	KeepName StepKind = "KeepName"
	// KeepStopped tells the host not to undo those three steps, and stops a server that was held.
	KeepStopped StepKind = "KeepStopped"
	// StopServices takes the place of StopHost: it stops and disables the distro's services, and ends their containers.
	StopServices StepKind = "StopServices"
	// StopHost is the caller's: stop everything on the host, for good.
	StopHost StepKind = "StopHost"
	// RemovePlaceholder removes that learner, which is Member.
	RemovePlaceholder StepKind = "RemovePlaceholder"
	// DeleteNode deletes the Node.
	DeleteNode StepKind = "DeleteNode"
	// ReleaseFinalizers removes the distro's own finalizers from the deleted Node.
	ReleaseFinalizers StepKind = "ReleaseFinalizers"
	// Uncordon undoes the cordon of a drain, and no other.
	Uncordon StepKind = "Uncordon"
	// RestoreHost undoes HoldService, StopControllers and StopAPIServer, without waiting for the host to.
	RestoreHost StepKind = "RestoreHost"
)

// Irreversible reports whether the step takes a member out of the cluster.
func (s Step) Irreversible() bool { return s.Kind == RemoveMember || s.Kind == RequestRemoval }

// touchesHost reports whether the step acts on the machine itself, or on what runs there.
func (s Step) touchesHost() bool {
	return s.Kind == Drain || s.Kind == MoveDependants || s.Kind == ShiftTraffic || s.stopsHost()
}

// stopsHost reports whether the step stops all or part of the host for good.
func (s Step) stopsHost() bool {
	return s.Kind == KeepStopped || s.Kind == StopServices || s.Kind == StopHost
}

// Undoes reports whether the step only makes things safer, and so is taken whatever the verdict.
func (s Step) Undoes() bool { return s.Kind == WithdrawRequest || s.Kind == RestoreHost }

// needsHostRunning reports whether the host must not be stopped before the step is done.
func (s Step) needsHostRunning() bool {
	return !s.stopsHost() && s.Kind != RemovePlaceholder && s.Kind != DeleteNode && s.Kind != ReleaseFinalizers
}

// CallsEtcd reports whether the step is a call to etcd.
func (s Step) CallsEtcd() bool {
	return slices.Contains([]StepKind{MoveLeader, AddPlaceholder, RemoveMember, DisarmAlarm, RemovePlaceholder}, s.Kind)
}

func (s Step) String() string {
	member := "its member"
	if s.Member != 0 {
		member = "member " + s.Member.String()
	}
	switch s.Kind {
	case Drain:
		if s.KubeletCutOff {
			return fmt.Sprintf("cordon and drain %s without waiting for its kubelet", s.Host)
		}
		return fmt.Sprintf("cordon and drain %s, and wait for its volumes to detach", s.Host)
	case MoveDependants:
		if s.Successor == "" {
			return fmt.Sprintf("move the hosts that joined through %s", s.Host)
		}
		return fmt.Sprintf("move the hosts that joined through %s to %s", s.Host, s.Successor)
	case ShiftTraffic:
		return fmt.Sprintf("take %s out of the load balancer", s.Host)
	case MoveLeader:
		return fmt.Sprintf("move leadership from %s to %s", s.Member, s.To)
	case RecordAbsence:
		return fmt.Sprintf("record that %s counts as down", s.Host)
	case CheckHost:
		return "reach " + s.Host + " as root"
	case HoldService:
		return fmt.Sprintf("keep the server on %s from restarting", s.Host)
	case StopControllers:
		return fmt.Sprintf("stop the controller manager and scheduler on %s, and free their leases", s.Host)
	case StopAPIServer:
		return "stop the API server on " + s.Host
	case KeepStopped:
		return fmt.Sprintf("have the control plane on %s stay stopped", s.Host)
	case StopServices:
		return fmt.Sprintf("stop and disable the distro's services on %s, and end their containers", s.Host)
	case RestoreHost:
		return "put back what was stopped on " + s.Host
	case AddPlaceholder:
		return "add a placeholder learner to keep the server out"
	case RemovePlaceholder:
		return "remove the placeholder learner"
	case RequestRemoval:
		return fmt.Sprintf("annotate %s to have %s removed", s.Host, member)
	case WithdrawRequest:
		return fmt.Sprintf("withdraw the removal annotation on %s", s.Host)
	case RemoveMember:
		return "remove " + member + " from etcd"
	case VerifyAbsent:
		return fmt.Sprintf("verify that %s is gone", member)
	case DisarmAlarm:
		return fmt.Sprintf("disarm the %s alarm of %s", s.Alarm, member)
	case KeepName:
		return "keep the member's name on the Node of " + s.Host
	case StopHost:
		if s.Host == "" {
			return "stop the host of " + member
		}
		return "stop the host " + s.Host
	case DeleteNode:
		return "delete the Node of " + s.Host
	case ReleaseFinalizers:
		return "release the distro's finalizers on " + s.Host
	case Uncordon:
		return fmt.Sprintf("uncordon %s if offramp cordoned it", s.Host)
	}
	return string(s.Kind)
}
