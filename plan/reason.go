package plan

// Reason is a stable code, fit for a Kubernetes condition.
type Reason string

// Reasons for Proceed and Done.
const (
	Safe           Reason = "Safe"
	QuorumHolds    Reason = "QuorumHolds"
	MayJoin        Reason = "MayJoin"
	MemberReturned Reason = "MemberReturned"
	Removed        Reason = "Removed"
	HandedOver     Reason = "HandedOver"
	ClusterDeleted Reason = "ClusterDeleted"
	NothingToDo    Reason = "NothingToDo"
	Aborted        Reason = "Aborted"
	Drained        Reason = "Drained"
	ChecksWaived   Reason = "ChecksWaived"
	NotLeader      Reason = "NotLeader"
	MayGoDown      Reason = "MayGoDown"
	Resumed        Reason = "Resumed"
)

// Reasons that concern the evidence.
const (
	EtcdUnreachable   Reason = "EtcdUnreachable"
	APIUnavailable    Reason = "APIUnavailable"
	EvidenceMissing   Reason = "EvidenceMissing"
	EvidenceConflicts Reason = "EvidenceConflicts"
	HealthUnknown     Reason = "HealthUnknown"
	NeedsEtcdAccess   Reason = "NeedsEtcdAccess"
	UnknownDistro     Reason = "UnknownDistro"
	WeakEvidence      Reason = "WeakEvidence"
	NotChecked        Reason = "NotChecked"
)

// Reasons that concern quorum and leadership.
const (
	QuorumLost        Reason = "QuorumLost"
	QuorumUnproven    Reason = "QuorumUnproven"
	WouldLoseQuorum   Reason = "WouldLoseQuorum"
	LastVoter         Reason = "LastVoter"
	NoSpareVoter      Reason = "NoSpareVoter"
	NoLeader          Reason = "NoLeader"
	LeaderUnreachable Reason = "LeaderUnreachable"
	LeaderNotMoved    Reason = "LeaderNotMoved"
	ClusterIDMismatch Reason = "ClusterIDMismatch"
	AlarmActive       Reason = "AlarmActive"
	OrphanAlarm       Reason = "OrphanAlarm"
	MemberUnhealthy   Reason = "MemberUnhealthy"
)

// Reasons that concern which member is meant.
const (
	AmbiguousMember    Reason = "AmbiguousMember"
	MemberUnidentified Reason = "MemberUnidentified"
	NodeReplaced       Reason = "NodeReplaced"
	NotControlPlane    Reason = "NotControlPlane"
	DuplicateName      Reason = "DuplicateName"
	DifferentCluster   Reason = "DifferentCluster"
	AddressReused      Reason = "AddressReused"
	HostStillRuns      Reason = "HostStillRuns"
	NeedsConfirmation  Reason = "NeedsConfirmation"
)

// Reasons that concern the rest of the cluster.
const (
	LastAPIServer      Reason = "LastAPIServer"
	EndpointIsTarget   Reason = "EndpointIsTarget"
	EndpointUnresolved Reason = "EndpointUnresolved"
	JoinTargetLeaving  Reason = "JoinTargetLeaving"
	DependantsNotMoved Reason = "DependantsNotMoved"
	SurvivorDown       Reason = "SurvivorDown"
	SurvivorRestarting Reason = "SurvivorRestarting"
	Suspended          Reason = "Suspended"
	AbsenceOverdue     Reason = "AbsenceOverdue"
	OtherRemoval       Reason = "OtherRemoval"
	Paused             Reason = "Paused"
	OtherHooks         Reason = "OtherHooks"
	JoinInProgress     Reason = "JoinInProgress"
	OwnedByMachine     Reason = "OwnedByMachine"
	NeedsWatching      Reason = "NeedsWatching"
	Placeholder        Reason = "Placeholder"
	HoldsVIP           Reason = "HoldsVIP"
	HoldsLease         Reason = "HoldsLease"
	ClientsHang        Reason = "ClientsHang"
)

// Reasons that come from the [Policy].
const (
	BelowMinVoters      Reason = "BelowMinVoters"
	AwaitingReplacement Reason = "AwaitingReplacement"
)

// Reasons that concern a step under way.
const (
	Draining          Reason = "Draining"
	TrafficNotShifted Reason = "TrafficNotShifted"
	AwaitingRemoval   Reason = "AwaitingRemoval"
	RequestIgnored    Reason = "RequestIgnored"
	EtcdRefused       Reason = "EtcdRefused"
	OutcomeUnknown    Reason = "OutcomeUnknown"
	RecordUnwritable  Reason = "RecordUnwritable"
	HostNotStopped    Reason = "HostNotStopped"
	NotBack           Reason = "NotBack"
	NodeNotGone       Reason = "NodeNotGone"
	CannotUndo        Reason = "CannotUndo"
	HostAccessFailed  Reason = "HostAccessFailed"
	WrongHost         Reason = "WrongHost"
	HandOverFailed    Reason = "HandOverFailed"
)

// Reasons that concern leftovers.
const (
	OrphanMember         Reason = "OrphanMember"
	StaleLearner         Reason = "StaleLearner"
	UnclaimedMember      Reason = "UnclaimedMember"
	MemberMissing        Reason = "MemberMissing"
	HostUnprotected      Reason = "HostUnprotected"
	StaleRequest         Reason = "StaleRequest"
	NodeUnnamed          Reason = "NodeUnnamed"
	StuckFinalizer       Reason = "StuckFinalizer"
	GracePeriod          Reason = "GracePeriod"
	MostMembersUnmatched Reason = "MostMembersUnmatched"
)
