package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/address"
)

// checkSameCluster refuses a member list that is not shown to be that of these hosts.
func (v *view) checkSameCluster() *obstacle {
	return first(v.checkAddressesAgree, v.checkNoneLeftOut)
}

// comparable reports whether there are both members and hosts, from sources of their own.
func (v *view) comparable() bool { return v.Evidence != NodesOnly && v.HostsKnown && len(v.seats) > 0 }

// checkAddressesAgree goes by addresses, since clusters are often named alike. It takes a
// member at one of this cluster's, and more of those than of members that bear a host's
// name and are somewhere else. Saved files may lack addresses, so there names will do
// until addresses contradict them.
func (v *view) checkAddressesAgree() *obstacle {
	endpoints := v.datastoreEndpoints()
	servers, etcdHosts := 0, 0
	for i := range v.Hosts {
		if v.Hosts[i].Etcd {
			etcdHosts++
		}
		if v.Hosts[i].server() {
			servers++
		}
	}
	switch {
	case !v.comparable() || v.find(func(s *seat) bool { return len(s.peers) > 0 }) == nil:
		return nil
	case servers > 0 && etcdHosts == 0 && len(endpoints) == 0:
		return nil // The servers run no members, and do not say where those are.
	case slices.ContainsFunc(endpoints, func(e Endpoint) bool { return e.among(v.Etcd.Answered) }):
		return nil
	}
	var ours, elsewhere int
	for s := range v.all() {
		if v.atOurAddress(s) {
			ours++
		} else if slices.ContainsFunc(s.hosts(), s.contradicts) {
			elsewhere++
		}
	}
	if ours > elsewhere || v.Evidence == Saved && elsewhere == 0 && (len(endpoints) == 0 || etcdHosts == 0) {
		return nil
	}
	return blocked(DifferentCluster, Object{}, "check that the kubeconfig and the etcd endpoints are those of one cluster",
		fmt.Sprintf("these Nodes and this etcd are not shown to be one cluster: %d of %s are at an address of theirs", ours, count(len(v.seats), "member")))
}

func (v *view) atOurAddress(s *seat) bool {
	if len(v.datastoreEndpoints()) > 0 {
		return v.configured(s) || s.host != nil && v.onDatastorePort(s)
	}
	return v.publishedAt(s) || slices.ContainsFunc(v.Hosts, func(h Host) bool { return h.server() && s.on(&h) })
}

// contradicts reports whether the member and a server that it is not on both have known IP addresses.
func (s *seat) contradicts(h *Host) bool {
	return h.server() && slices.ContainsFunc(s.peers, func(p peer) bool { return address.IsIP(p.host) }) &&
		(h.MemberAddress != "" || slices.ContainsFunc(h.Addresses, address.IsIP))
}

// checkNoneLeftOut doubts a list that leaves out as many working hosts as it has voters.
// A server that restarts alone keeps the cluster's ID and its own. If it is the only one
// that we reach, its list looks sound, and shows every real voter's host as having no member.
// Hosts whose members were really removed stop working, so for them this passes by itself.
func (v *view) checkNoneLeftOut() *obstacle {
	var leftOut []string
	for i := range v.Hosts {
		if h := &v.Hosts[i]; v.comparable() && v.leftOut(h) {
			leftOut = append(leftOut, h.Name)
		}
	}
	voters := v.quorum(nil).Voters
	if len(leftOut) == 0 || len(leftOut) < voters {
		return nil
	}
	return wait(EvidenceConflicts, hostObject(leftOut[0]), "if those members were removed, wait a minute or stop their hosts; if not, give their etcd endpoints too",
		fmt.Sprintf("etcd lists only %s, and none for %s, which Kubernetes shows working; this may be a server that restarted alone", count(voters, "voter"), strings.Join(leftOut, ", ")))
}

// leftOut reports whether an etcd host works, has no member, and is not known to have had it removed.
func (v *view) leftOut(h *Host) bool {
	if !h.Etcd || v.outlivesMember(h) || h.Life == Stopped || !v.memberless(h) {
		return false
	}
	if e := v.entryOf(h); e != nil && e.committed() || h.Node != nil && v.acknowledged(h) {
		return false
	}
	if h.APIServer && v.publishes() && len(h.Addresses) > 0 {
		return v.published(h) && !v.addressShared(h)
	}
	return h.kubeletUp()
}
