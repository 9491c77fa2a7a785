package plan

import (
	"fmt"
	"slices"

	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/internal/words"
)

// The rules in this file refuse a member list that is not shown to be that of these hosts.

// comparable reports whether there are both members and hosts, from sources of their own.
func (v *view) comparable() bool { return v.seesEtcd && v.HostsKnown && len(v.seats) > 0 }

// checkAddressesAgree goes by addresses, since clusters are often named alike. It takes a
// member at one of this cluster's, and more of those than of members that bear a host's
// name and are somewhere else. Where addresses may not have been collected, names will do
// until an address contradicts them.
func (v *view) checkAddressesAgree() *obstacle {
	endpoints := v.datastoreEndpoints()
	hasServers := slices.ContainsFunc(v.Hosts, func(h Host) bool { return h.server() })
	hasEtcdHosts := slices.ContainsFunc(v.Hosts, func(h Host) bool { return h.Etcd })
	switch {
	case !v.some(func(s *seat) bool { return len(s.peers) > 0 }):
		return nil
	case hasServers && !hasEtcdHosts && len(endpoints) == 0:
		return nil // The servers run no members, and do not say where those are.
	case slices.ContainsFunc(endpoints, func(e Endpoint) bool { return e.among(v.Etcd.Answered) }):
		return nil // It answered where the API servers reach theirs.
	}
	var ours, elsewhere int
	for s := range v.all() {
		if v.atOurAddress(s) {
			ours++
		} else if slices.ContainsFunc(s.hosts(), s.contradicts) {
			elsewhere++
		}
	}
	addressesGiven := len(endpoints) > 0 && hasEtcdHosts
	namesWillDo := v.gapsExpected && elsewhere == 0 && !addressesGiven
	if ours > elsewhere || namesWillDo {
		return nil
	}
	return blocked(DifferentCluster, Object{},
		fmt.Sprintf("these Nodes and this etcd are not shown to be one cluster: %d of %s are at an address of theirs", ours, words.Count(len(v.seats), "member")),
		"check that the kubeconfig and the etcd endpoints are those of one cluster")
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
		if h := &v.Hosts[i]; v.leftOut(h) {
			leftOut = append(leftOut, h.Name)
		}
	}
	voters := v.roster.quorum().Voters
	if len(leftOut) == 0 || len(leftOut) < voters {
		return nil
	}
	return wait(EvidenceConflicts, hostObject(leftOut[0]),
		fmt.Sprintf("etcd lists only %s, and none for %s, which Kubernetes shows working; this may be a server that restarted alone",
			words.Count(voters, "voter"), words.Few(leftOut, 5)),
		"if those members were removed, wait a minute or stop their hosts; if not, give their etcd endpoints too")
}

// leftOut reports whether an etcd host works, has no member, and is not known to have had it removed.
func (v *view) leftOut(h *Host) bool {
	if !h.Etcd || v.outlivesMember(h) || h.Life == Stopped || !v.memberless(h) {
		return false
	}
	op := v.removalOf(h)
	removedByUs := op != nil && op.irrevocable()
	removedByDistro := h.Node != nil && v.acknowledged(h)
	if removedByUs || removedByDistro {
		return false
	}
	if h.APIServer && v.publishes() && len(h.Addresses) > 0 {
		return v.publishedAlone(h)
	}
	return h.kubeletUp()
}
