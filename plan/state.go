package plan

import "time"

// State is one observation of a control plane. Its zero value proves nothing, and
// so permits nothing.
type State struct {
	// Now is when the observation was made. Every deadline is measured against it.
	Now time.Time `json:"now,omitzero"`
	// Distro is a label for people. No decision depends on it.
	Distro   string   `json:"distro,omitempty"`
	Traits   Traits   `json:"traits,omitzero"`
	Evidence Evidence `json:"evidence,omitempty"`
	// KeepsNames says that the distro takes a member's name off its Node as it acknowledges
	// a request, that it can crash on such a Node, and that its adapter can put the name back.
	KeepsNames bool `json:"keepsNames,omitempty"`
	// ExternalDatastore says that the distro does not manage the datastore, which is an
	// external etcd, SQLite or a SQL server. A member of it may still run on a server.
	ExternalDatastore bool `json:"externalDatastore,omitempty"`

	Etcd Etcd `json:"etcd"`

	// Hosts must hold every control-plane host, and may hold workers.
	Hosts []Host `json:"hosts,omitempty"`
	// HostsKnown says that the Nodes were read.
	HostsKnown bool `json:"hostsKnown"`
	// HostsProblem says why they were not.
	HostsProblem string `json:"hostsProblem,omitempty"`
	// Inventoried says that Hosts also holds every host that has no Node, as a
	// list of Machines does.
	Inventoried bool `json:"inventoried,omitempty"`

	Endpoints []Endpoint `json:"endpoints,omitempty"`
	// Published are the addresses in the EndpointSlice default/kubernetes. An API server
	// stays among them only while it keeps writing to its datastore.
	Published []string `json:"published,omitempty"`
	// PublishedProblem says why that could not be read. One that does not exist is no problem.
	PublishedProblem string `json:"publishedProblem,omitempty"`
	// Unchecked names whatever else bears on a removal and could not be seen.
	Unchecked []string `json:"unchecked,omitempty"`
	// Record must have been read before Etcd was observed.
	Record Record `json:"record,omitzero"`
}

// Traits are the ways in which a distro changes what is safe.
type Traits struct {
	// RemovalByRequest: a controller in the cluster removes a member when its
	// Node is annotated or deleted.
	RemovalByRequest bool `json:"removalByRequest,omitempty"`
	// RequestStopsEtcd: the host stops its etcd on seeing the request, whether or
	// not the removal commits.
	RequestStopsEtcd bool `json:"requestStopsEtcd,omitempty"`
	// Rejoins: a running host whose member was removed joins again by itself.
	Rejoins bool `json:"rejoins,omitempty"`
	// SuffixedNames: a member is named after its Node, plus "-" and 8 hex digits.
	SuffixedNames bool `json:"suffixedNames,omitempty"`
}

// Evidence says where a [State] came from.
type Evidence string

// The kinds of evidence, strongest first.
const (
	// Live evidence was just read from etcd and Kubernetes.
	Live Evidence = ""
	// Saved evidence was read from files, which may have been written minutes apart.
	Saved Evidence = "saved"
	// NodesOnly evidence has no view of etcd: members are inferred from Nodes.
	NodesOnly Evidence = "nodes-only"
)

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

// Endpoint is an address through which the Kubernetes API, or its datastore, is reached.
// The host that alone serves it must not be removed.
type Endpoint struct {
	Kind EndpointKind `json:"kind"`
	// Addresses are its name or IP address, without a port, and what that resolves to.
	Addresses []string `json:"addresses"`
	// Port is given for a datastore, since one host can run two.
	Port string `json:"port,omitempty"`
	// Lookup says why its name did not resolve, if that was tried.
	Lookup Lookup `json:"lookup,omitempty"`
}

// Lookup is a failure to resolve a name.
type Lookup string

// The failures.
const (
	// NameUnknown: the resolver says that there is no such name.
	NameUnknown Lookup = "unknown"
	// LookupFailed: the resolver gave no answer.
	LookupFailed Lookup = "failed"
)

// EndpointKind says who depends on an [Endpoint].
type EndpointKind string

// The kinds of endpoint.
const (
	// ClusterEndpoint is where hosts and users reach or join the cluster.
	ClusterEndpoint EndpointKind = "cluster endpoint"
	// OwnConnection is where the remover itself is connected.
	OwnConnection EndpointKind = "connection to the API"
	// DatastoreEndpoint is one of the addresses at which the API servers reach an external etcd.
	DatastoreEndpoint EndpointKind = "datastore endpoint"
)
