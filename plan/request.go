package plan

import "time"

// Request names what is to be removed, suspended or resumed, and which steps the caller keeps for itself.
type Request struct {
	// Host is the name of a host, its Node or its Machine. Set Host or Member.
	Host string `json:"host,omitempty"`
	// NodeUID, if set, stops the removal from touching a newer Node of that name.
	NodeUID string `json:"nodeUID,omitempty"`
	// Member is removed with the host that runs it, if it clearly has one.
	Member MemberID `json:"member,omitempty"`
	// Confirmed, if set, is what a person agreed to. Anything more is Blocked.
	Confirmed *Confirmation `json:"confirmed,omitempty"`

	// SkipDrain leaves the drain to the caller.
	SkipDrain bool `json:"skipDrain,omitempty"`
	// ShiftTraffic adds a step that takes the host out of its load balancer.
	ShiftTraffic bool `json:"shiftTraffic,omitempty"`
	// StopServices has the host stopped through host access. If that fails, it is the caller's to stop.
	StopServices bool `json:"stopServices,omitempty"`
	// WithoutHost says why the caller has no host access. The plan then has a finding that says what that costs.
	WithoutHost string `json:"withoutHost,omitempty"`
	// KeepNode leaves deleting the Node to the caller.
	KeepNode bool `json:"keepNode,omitempty"`
	// OwnerRemoves says that another controller removes the member of a host that
	// has a Node. The plan then checks, moves leadership and ends as [HandedOver].
	OwnerRemoves bool `json:"ownerRemoves,omitempty"`
	// OwnerStops says that the host is stopped as a matter of course once it may be, as a
	// Machine's is. That is then no wait, and the verdict is Proceed.
	OwnerStops bool `json:"ownerStops,omitempty"`

	// Deferral says that the caller is not ready for the member to go.
	Deferral *Deferral `json:"deferral,omitempty"`
	// SpareMachines refuses a host that has a Machine, for a caller that is not its controller.
	SpareMachines bool `json:"spareMachines,omitempty"`
	// Unwatched states that nobody will go on planning until the host is stopped. It
	// refuses a server that would join again, where that could cost quorum.
	Unwatched bool `json:"unwatched,omitempty"`

	// HostStopped states that the host is off for good. It is refused while its member answers.
	HostStopped bool `json:"hostStopped,omitempty"`
	// Rebooted has [Resume] wait for a new boot ID. Without it, a host that has been told to reboot
	// and has not begun to would pass for one that is back.
	Rebooted bool `json:"rebooted,omitempty"`
	// Teardown states that the whole cluster is being deleted. Nothing is checked.
	Teardown bool `json:"teardown,omitempty"`
}

// Deferral makes a removal wait for the caller's own drain or hooks. It is passed over when
// waiting would do harm, as for a dead member whose kubelet will finish no drain.
type Deferral struct {
	// Why is what the caller waits for, and Since is when that last made progress.
	Why   Finding   `json:"why"`
	Since time.Time `json:"since,omitzero"`
	// Yields says that the caller cannot keep the host any longer, so that a removal which
	// would wait is left to its owner, and ends as [HandedOver].
	Yields bool `json:"yields,omitempty"`
}
