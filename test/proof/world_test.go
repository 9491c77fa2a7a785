package proof

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/offramp/offramp/plan"
)

// sized picks a bound for -short, for a plain run, or for OFFRAMP_PROOF=full.
func sized[T any](short, plain, full T) T {
	switch {
	case os.Getenv("OFFRAMP_PROOF") == "full":
		return full
	case testing.Short():
		return short
	}
	return plain
}

// A seat is one member and its host.
type seat struct {
	learner bool
	health  plan.Health
	// doubted says that it seems down, and only our own probe says so.
	doubted bool
	alarm   bool
	life    plan.Life
	// pending says that a removal of this member was sent, and may commit at any time.
	pending bool
}

func (s seat) String() string {
	words := []string{string(s.health)}
	if s.health == plan.Unknown {
		words[0] = "unknown"
	}
	for _, mark := range []struct {
		on   bool
		word string
	}{{s.learner, "learner"}, {s.doubted, "doubted"}, {s.alarm, "alarm"}, {s.life != plan.Running, string(s.life)}, {s.pending, "pending"}} {
		if mark.on {
			words = append(words, mark.word)
		}
	}
	return strings.Join(words, "+")
}

// A flaw spoils an observation as a whole.
type flaw string

const (
	noFlaw          flaw = ""
	staleList       flaw = "the member list is not linearizable"
	alarmsNotRead   flaw = "alarms were not read"
	otherCluster    flaw = "an endpoint answers for another cluster"
	contradiction   flaw = "the evidence contradicts itself"
	onlyAPIServer   flaw = "only the target's API server works"
	endpointIsFirst flaw = "the cluster's endpoint is the target"
	connectedToIt   flaw = "the remover is connected to the target"
)

const noLeader = -1

// A world is a cluster in the oracle's terms. The target is seat 0.
type world struct {
	seats  []seat
	leader int
	traits plan.Traits
	policy plan.Policy
	flaw   flaw
	// gone says that the target's member has been removed, while its host runs on.
	gone bool
	// turn rotates the lists and IDs that the planner sees.
	turn int
}

func (w world) String() string {
	return fmt.Sprintf("seats %v, leader %d, gone %t, flaw %q, turn %d, %s, policy %d",
		w.seats, w.leader, w.gone, w.flaw, w.turn,
		[]string{"kubeadm", "k3s", "rke2"}[slices.Index(allTraits, w.traits)], slices.Index(somePolicies, w.policy))
}

var (
	kubeadmTraits = plan.Traits{}
	k3sTraits     = plan.Traits{RemovalByRequest: true, Rejoins: true, RejoinsAsLearner: true, SuffixedNames: true}
	rke2Traits    = plan.Traits{RemovalByRequest: true, Rejoins: true, RejoinsAsLearner: true, SuffixedNames: true, RequestStopsEtcd: true}
	allTraits     = []plan.Traits{kubeadmTraits, k3sTraits, rke2Traits}

	now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
)

const (
	maxSeats  = 7
	clusterID = plan.ClusterID(0xc1)
)

// A place holds the names that go with one position in the member list.
type place struct {
	host, suffixed  string
	addresses, urls []string
}

var places = func() (all [maxSeats]place) {
	for i := range all {
		host, address := fmt.Sprintf("cp-%d", i+1), fmt.Sprintf("192.0.2.%d", i+1)
		all[i] = place{host, host + "-0badcafe", []string{address}, []string{"https://" + address + ":2380"}}
	}
	return all
}()

func (w world) position(i int) int     { return (i + w.turn) % len(w.seats) }
func (w world) id(i int) plan.MemberID { return plan.MemberID(w.position(i) + 1) }
func (w world) host(i int) string      { return places[w.position(i)].host }

// seatOf returns the seat of a member, or -1.
func (w world) seatOf(id plan.MemberID) int {
	for i := range w.seats {
		if w.id(i) == id {
			return i
		}
	}
	return -1
}

// state is what a remover would observe of the world.
func (w world) state() plan.State {
	n := len(w.seats)
	s := plan.State{Now: now, Evidence: plan.Live, Traits: w.traits, HostsKnown: true, Inventoried: true, Hosts: make([]plan.Host, 0, n)}
	s.Etcd = plan.Etcd{ClusterID: clusterID, AlarmsKnown: w.flaw != alarmsNotRead}
	// A linearizable list comes from a healthy voter.
	s.Etcd.Linearizable = w.flaw != staleList && w.count(0, seat.votes) > 0
	s.Etcd.Members = make([]plan.Member, 0, n)
	if w.leader != noLeader {
		s.Etcd.Leader = w.id(w.leader)
	}
	for position, at := range places[:n] {
		i := (position + n - w.turn%n) % n
		seat, gone := w.seats[i], w.gone && i == 0
		member := plan.Member{ID: w.id(i), Name: at.host, PeerURLs: at.urls, Role: plan.Voter, Health: seat.health}
		if w.traits.SuffixedNames {
			member.Name = at.suffixed
		}
		host := plan.Host{
			Name: at.host, Machine: at.host, NodeName: at.host, Node: &plan.Node{UID: at.host, Kubelet: plan.Healthy},
			Addresses: at.addresses, Etcd: true, APIServer: true, API: plan.Unreachable,
			MemberName: member.Name, MemberAddress: at.addresses[0], Life: seat.life, Created: now.Add(time.Duration(position-n) * time.Hour),
		}
		if seat.learner {
			member.Role = plan.Learner
		} else if seat.health == plan.Healthy && !gone && (i == 0 || w.flaw != onlyAPIServer) {
			host.API = plan.Healthy
		}
		if seat.down() && !seat.doubted && w.leader != i {
			member.Contact = plan.OutOfContact
		}
		if seat.alarm {
			s.Etcd.Alarms = append(s.Etcd.Alarms, plan.Alarm{Member: member.ID, Kind: plan.Corrupt})
		}
		if seat.pending || gone {
			s.Record.Operations = append(s.Record.Operations, plan.Operation{
				Kind: plan.Removal, Phase: plan.Claimed, ClusterID: clusterID, Host: host.Name, NodeUID: host.Node.UID,
				Member: member.ID, MemberName: member.Name, PeerURLs: at.urls, Claimed: now.Add(-time.Minute),
			})
		}
		if !gone {
			s.Etcd.Members = append(s.Etcd.Members, member)
		}
		s.Hosts = append(s.Hosts, host)
	}
	target := places[w.position(0)].addresses
	switch w.flaw {
	case otherCluster:
		s.Etcd.Strangers = []plan.Stranger{{Endpoint: "https://192.0.2.99:2379", ClusterID: clusterID + 1}}
	case contradiction:
		s.Etcd.Problem = string(contradiction)
	case endpointIsFirst:
		s.Endpoints = []plan.Endpoint{{Kind: plan.ClusterEndpoint, Addresses: target}}
	case connectedToIt:
		s.Endpoints = []plan.Endpoint{{Kind: plan.OwnConnection, Addresses: target}}
	}
	return s
}
