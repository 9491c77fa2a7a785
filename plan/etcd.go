package plan

// Etcd is what etcd said about itself.
type Etcd struct {
	ClusterID ClusterID `json:"clusterID,omitempty"`
	// Leader is zero when there is none, or none is known.
	Leader  MemberID `json:"leader,omitempty"`
	Members []Member `json:"members,omitempty"`
	// Linearizable says that a quorum confirmed Members. Otherwise the list is one
	// member's memory, good only for diagnosis.
	Linearizable bool    `json:"linearizable"`
	Alarms       []Alarm `json:"alarms,omitempty"`
	// AlarmsKnown tells "no alarms" from "not asked".
	AlarmsKnown bool `json:"alarmsKnown"`
	// Answered are the URLs at which this cluster answered, which may be a balancer's.
	Answered []string `json:"answered,omitempty"`
	// Strangers are endpoints that answered for another cluster, which may have the same ID.
	Strangers []Stranger `json:"strangers,omitempty"`
	// Problem says why Members is empty, or how the evidence contradicts itself.
	// While it is set, nothing is changed.
	Problem string `json:"problem,omitempty"`
}

// Member is one entry of etcd's member list, with the result of probing it.
type Member struct {
	ID MemberID `json:"id"`
	// Name is empty until the member has started once.
	Name       string   `json:"name,omitempty"`
	PeerURLs   []string `json:"peerURLs,omitempty"`
	ClientURLs []string `json:"clientURLs,omitempty"`
	Role       Role     `json:"role,omitempty"`
	Health     Health   `json:"health,omitempty"`
	// Detail says why the member is not Healthy.
	Detail string `json:"detail,omitempty"`
	// Contact is what its peers say of it. They are asked only if it is not Healthy.
	Contact Contact `json:"contact,omitempty"`
	// Silence stays the same for as long as one leader hears nothing from the member. It
	// is empty if the leader could not be asked.
	Silence string `json:"silence,omitempty"`
}

// Contact says whether the other members hear from one. The zero value is unknown.
type Contact string

// What the peers can say.
const (
	InContact    Contact = "heard"
	OutOfContact Contact = "lost"
)

// Role says whether a member votes. The zero value is unknown.
type Role string

// The roles.
const (
	Voter   Role = "voter"
	Learner Role = "learner"
)

// Health is what a probe showed. Only Healthy ever counts.
type Health string

// The results of a probe.
const (
	// Unknown: it was not probed, or the failure may be ours (a tunnel, a certificate).
	Unknown Health = ""
	// Healthy: for a voter, a linearizable read succeeded on that very member. A
	// learner serves none, so for a learner it means only that it answers.
	Healthy Health = "healthy"
	// Unhealthy: it answers, but does not work.
	Unhealthy Health = "unhealthy"
	// Unreachable: it does not answer us, or has never started. The first does not show
	// that it is dead: its port may be closed to us alone.
	Unreachable Health = "unreachable"
)

// Alarm is an active etcd alarm. Any alarm stops writes in the whole cluster.
type Alarm struct {
	// Member is zero when etcd found corruption and could not tell whose.
	Member MemberID  `json:"member"`
	Kind   AlarmKind `json:"kind"`
}

// AlarmKind is etcd's name for an alarm.
type AlarmKind string

// The alarms that etcd raises.
const (
	NoSpace AlarmKind = "NOSPACE"
	Corrupt AlarmKind = "CORRUPT"
)

// Stranger is an endpoint that belongs to a different etcd cluster.
type Stranger struct {
	Endpoint  string    `json:"endpoint"`
	ClusterID ClusterID `json:"clusterID"`
}
