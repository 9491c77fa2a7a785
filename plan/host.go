package plan

import (
	"cmp"
	"time"
)

// Host is a server: a Node, a Machine, or both.
type Host struct {
	// Name is the caller's name for the host, and must be unique: the Machine's
	// where Machines are listed, and otherwise the Node's.
	Name string `json:"name"`
	// Machine names the Machine that owns the host, if one does.
	Machine string `json:"machine,omitempty"`
	// NodeName is the name of its Node, even if that has been deleted.
	NodeName string `json:"nodeName,omitempty"`
	// Node is nil when the host has no Node.
	Node       *Node  `json:"node,omitempty"`
	ProviderID string `json:"providerID,omitempty"`
	// Addresses are bare IP addresses and DNS names.
	Addresses []string `json:"addresses,omitempty"`

	// Etcd says that the host runs, or is meant to run, an etcd member.
	Etcd bool `json:"etcd,omitempty"`
	// APIServer says that the host runs, or is meant to run, an API server.
	APIServer bool `json:"apiServer,omitempty"`
	// API is the health of that API server, as its Node and pod show it. Both lag.
	API Health `json:"api,omitempty"`
	// APIAddress is the address that it advertises, if that is known.
	APIAddress string `json:"apiAddress,omitempty"`
	// AnyMember says that it also stores into other hosts' members, and so outlives its own.
	AnyMember bool `json:"anyMember,omitempty"`
	// MemberName and MemberAddress are what the distro itself says of the host's member.
	MemberName    string `json:"memberName,omitempty"`
	MemberAddress string `json:"memberAddress,omitempty"`

	Life    Life      `json:"life,omitempty"`
	Created time.Time `json:"created,omitzero"`
	// KeepsRunning says that deleting its Machine does nothing to the host. See [Record.Lingering].
	KeepsRunning bool `json:"keepsRunning,omitempty"`
	// Unlisted says that there is an inventory, and that it has nothing for this Node.
	Unlisted bool `json:"unlisted,omitempty"`
	// Marked asks for this host to go first in a scale-down, and Outdated for it to go next.
	Marked        bool   `json:"marked,omitempty"`
	Outdated      bool   `json:"outdated,omitempty"`
	FailureDomain string `json:"failureDomain,omitempty"`

	// JoinTarget says that other hosts were told to join through this one.
	JoinTarget bool `json:"joinTarget,omitempty"`
	// Founder says that it started the cluster, and has no server to join if it restarts.
	Founder bool `json:"founder,omitempty"`
	// Dependants name the hosts that must move elsewhere before this one goes.
	Dependants []string `json:"dependants,omitempty"`
	// Restarting says that the host is being reconfigured, so that its etcd may
	// stop for a while at any moment.
	Restarting bool `json:"restarting,omitempty"`
	// Leases name the leader-election Leases that its programs hold.
	Leases []string `json:"leases,omitempty"`
}

// Life says how certain it is that a host will still be there in a moment.
type Life string

// The stages of a host's life.
const (
	// Running: nobody has asked for the host to go.
	Running Life = ""
	// Held: it is being deleted, but a hook holds it. Its member still counts.
	Held Life = "held"
	// Vanishing: it is being deleted and nothing holds it. Its member counts as lost.
	Vanishing Life = "vanishing"
	// Stopped: it is off for good. A NotReady Node never shows this.
	Stopped Life = "stopped"
)

// Node is what matters of a Kubernetes Node.
type Node struct {
	UID string `json:"uid,omitempty"`
	// Kubelet is Healthy for Ready=True, Unhealthy for False and Unreachable for Unknown.
	Kubelet  Health `json:"kubelet,omitempty"`
	Cordoned bool   `json:"cordoned,omitempty"`
	// BootID changes each time that the host starts.
	BootID string `json:"bootID,omitempty"`
	// ExternalIPs are those of the host's addresses that the Node gives only as external.
	ExternalIPs []string `json:"externalIPs,omitempty"`
	// Drained says that a drain, or a preview of one, has just found nothing left to do.
	Drained bool `json:"drained,omitempty"`
	// Deleted is the deletion timestamp.
	Deleted time.Time `json:"deleted,omitzero"`
	// Finalizers lists only the distro's own, which may be released once the member is gone.
	Finalizers []string `json:"finalizers,omitempty"`
	// OtherFinalizers are never touched.
	OtherFinalizers []string `json:"otherFinalizers,omitempty"`

	// Learner and MemberFailing are what the distro last published about the member.
	// They can be minutes old, so a probe that succeeds outweighs them.
	Learner       bool `json:"learner,omitempty"`
	MemberFailing bool `json:"memberFailing,omitempty"`

	// Requested says that the Node carries the distro's removal annotation.
	Requested bool `json:"requested,omitempty"`
	// RequestedFor is the member that offramp put it there for, if it did.
	RequestedFor MemberID `json:"requestedFor,omitempty"`
	// Acknowledged is the member name that the distro says it has removed.
	Acknowledged string `json:"acknowledged,omitempty"`
}

func (h *Host) deleting() bool { return h.Node != nil && !h.Node.Deleted.IsZero() }

func (h *Host) annotated() bool { return h.Node != nil && h.Node.Requested }

func (h *Host) kubeletDown() bool {
	return h.Node != nil && (h.Node.Kubelet == Unhealthy || h.Node.Kubelet == Unreachable)
}

func (h *Host) kubeletUp() bool { return h.Node != nil && h.Node.Kubelet == Healthy }

// neverRegistered reports whether the host has not had a Node yet.
func (h *Host) neverRegistered() bool { return h.Node == nil && h.NodeName == "" }

func (h *Host) server() bool { return h.Etcd || h.APIServer }

// nodeName is the name after which distros name a member by default.
func (h *Host) nodeName() string { return cmp.Or(h.NodeName, h.Name) }
