package plan

import (
	"fmt"
	"slices"

	"github.com/offramp/offramp/internal/words"
)

// remarks are what a person should know of this removal, whatever the verdict.
func (r *removal) remarks() []Finding {
	var found []Finding
	if r.seat != nil {
		found = r.memberRemarks()
	}
	if h := r.host; h != nil && h.JoinTarget && !r.hostStopped() {
		f := Finding{JoinTargetLeaving, r.object(), "other hosts joined through " + r.name(), "point new hosts at a survivor"}
		if h.Founder {
			f.Message = r.name() + " founded the cluster; restarted after its removal, it may form a second one"
			f.Remedy = "stop it for good, and " + f.Remedy
		}
		found = append(found, f)
	}
	for _, what := range r.unchecked() {
		found = append(found, Finding{Reason: NotChecked, Message: what})
	}
	return slices.Concat(found, r.placeholderRemarks(), r.floatingRemarks(), r.leaseRemarks(), r.clientRemarks())
}

func (r *removal) memberRemarks() (found []Finding) {
	for s := range r.all() {
		if r.ahead(s) {
			found = append(found, Finding{OtherRemoval, s.object(),
				fmt.Sprintf("%s is being removed too, and is not counted among those that remain", s),
				"abort that removal if it is not meant to go on"})
		}
	}
	s := r.seat
	if len(s.disputed) > 0 {
		found = append(found, Finding{AmbiguousMember, memberObject(s.ID), r.describeDispute(s),
			"no host is drained or stopped for it, so see to that yourself"})
	}
	failsProbe := s.Role == Voter && s.Health != Unknown && !r.alive(s)
	if failsProbe && !r.targetDown() && r.Etcd.Linearizable {
		found = append(found, Finding{HealthUnknown, r.object(),
			s.troubled() + ", but nothing else shows it to be dead, so the rules for a live member apply",
			"if its host is off for good, say so"})
	}
	return found
}

// unchecked says what bears on the removal of a host that runs, and could not be seen.
func (r *removal) unchecked() []string {
	if r.host == nil || r.hostStopped() || !r.HostsKnown {
		return nil
	}
	what := slices.Clone(r.Unchecked)
	for _, e := range r.Endpoints {
		if r.unresolved(e) && r.checkResolves(e) == nil {
			what = append(what, fmt.Sprintf("it is not known where the %s, %s, leads", e.Kind, e.Addresses[0]))
		}
	}
	if !r.ownsMembers && len(r.seats) == 0 && !r.host.Etcd {
		what = append(what, "the external datastore was not seen; nothing shows a part of it to run on "+r.name())
	}
	return what
}

// leaseRemarks warn of the roles that the host must hand over when it stops.
func (r *removal) leaseRemarks() (found []Finding) {
	h := r.host
	if h == nil {
		return nil
	}
	var controllers []string
	for _, lease := range h.Leases {
		handedOver := isKubeVIP(lease) || lease == "kube-controller-manager" || lease == "kube-scheduler"
		if handedOver && r.calledFor(StopAPIServer) {
			continue
		}
		if !isKubeVIP(lease) {
			controllers = append(controllers, lease)
			continue
		}
		found = append(found, Finding{HoldsVIP, Object{Kind: "Lease", Name: lease},
			fmt.Sprintf("%s holds kube-vip's lease %s, and keeps the address for as long as kube-vip runs there", h.Name, lease),
			"stop kube-vip on it, and check that the address answers from a survivor"})
	}
	if len(controllers) > 0 {
		found = append(found, Finding{HoldsLease, Object{Kind: "Lease", Name: controllers[0]},
			fmt.Sprintf("%s holds the lease of %s", h.Name, words.Few(controllers, 5)),
			"expect a pause in that work until the lease expires and a survivor takes over"})
	}
	return found
}
