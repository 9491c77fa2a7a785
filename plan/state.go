package plan

import "time"

// State is one observation of a control plane, and what has come of the steps taken since
// the record was stored. Its zero value proves nothing, and so permits nothing.
type State struct {
	// Now is when the observation was made. Every deadline is measured against it, so
	// it is required unless the record is empty and the plan claims nothing.
	Now time.Time `json:"now,omitzero"`
	// Distro is a label for people. No decision depends on it.
	Distro   string   `json:"distro,omitempty"`
	Traits   Traits   `json:"traits,omitzero"`
	Evidence Evidence `json:"evidence,omitempty"`
	// KeepsNames says that the distro takes a member's name off its Node as it acknowledges
	// a removal annotation, that it can crash on such a Node, and that its adapter can put the name back.
	KeepsNames bool `json:"keepsNames,omitempty"`
	// HostSteps are the kinds of step that can be taken on a host. There are none without access to it.
	HostSteps []StepKind `json:"hostSteps,omitempty"`
	// ExternalDatastore says that the distro does not manage the datastore, which is an
	// external etcd, SQLite or a SQL server. A member of it may still run on a server.
	ExternalDatastore bool `json:"externalDatastore,omitempty"`

	Etcd Etcd `json:"etcd"`

	// Hosts must list every control-plane host, and may list workers.
	Hosts []Host `json:"hosts,omitempty"`
	// HostsKnown says that the Nodes were read.
	HostsKnown bool `json:"hostsKnown"`
	// HostsProblem says why they were not.
	HostsProblem string `json:"hostsProblem,omitempty"`
	// Inventoried says that Hosts also lists every host that has no Node, as a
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
	// Attempts are what the record does not know yet, oldest first. Add one that did not
	// finish only to the very state that its step was planned from.
	Attempts []Attempt `json:"attempts,omitempty"`
	// WaitingSince times a wait that the record cannot, as when it is out of reach.
	WaitingSince time.Time `json:"waitingSince,omitzero"`

	// Unobserved says why the caller has not looked at the cluster at all.
	Unobserved Unobserved `json:"unobserved,omitempty"`
	// Why has the particulars of [Waived] and [Unserved].
	Why Finding `json:"why,omitzero"`
}

// Unobserved is a reason not to look at a cluster. [Remove] and [Sweep] answer from it alone.
type Unobserved string

// The reasons.
const (
	// ClusterPaused: its owner has told controllers to leave it alone.
	ClusterPaused Unobserved = "paused"
	// NeverStarted: its first server never brought it up, so it has no member.
	NeverStarted Unobserved = "never started"
	// BeingDeleted: the whole cluster is going, as with [Request.Teardown].
	BeingDeleted Unobserved = "being deleted"
	// NotConnected: no connection could be made. [State.HostsProblem] says why.
	NotConnected Unobserved = "not connected"
	// Unserved: none can be made until somebody supplies what is missing.
	Unserved Unobserved = "unserved"
	// Waived: the caller lets the host go unchecked, and sees to its member itself. A
	// [Request.Deferral] is still waited for.
	Waived Unobserved = "waived"
)

// Traits are the ways in which a distro changes what is safe.
type Traits struct {
	// RemovalByRequest: a controller in the cluster removes a member when its
	// Node is annotated or deleted.
	RemovalByRequest bool `json:"removalByRequest,omitempty"`
	// RequestStopsEtcd: the host stops its etcd on seeing that annotation, whether or
	// not the removal commits.
	RequestStopsEtcd bool `json:"requestStopsEtcd,omitempty"`
	// Rejoins: a running host whose member was removed joins again by itself.
	Rejoins bool `json:"rejoins,omitempty"`
	// RejoinsAsLearner: it does so as a learner, so that a placeholder keeps it out. See [PlaceholderURL].
	RejoinsAsLearner bool `json:"rejoinsAsLearner,omitempty"`
	// SuffixedNames: a member is named after its Node, plus "-" and 8 hex digits.
	SuffixedNames bool `json:"suffixedNames,omitempty"`
}

// Evidence says where a [State] came from. The zero value earns the allowances of no kind.
type Evidence string

// The kinds of evidence, strongest first.
const (
	// Live evidence was just read from etcd and Kubernetes.
	Live Evidence = "live"
	// Saved evidence was read from files, which may have been written minutes apart.
	Saved Evidence = "saved"
	// NodesOnly evidence has no view of etcd: members are inferred from Nodes.
	NodesOnly Evidence = "nodes-only"
)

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
