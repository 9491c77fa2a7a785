package cli

import (
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/offramp/offramp/plan"
)

// Reasons that only the command gives.
const (
	holdsVIP       plan.Reason = "HoldsVIP"
	holdsLease     plan.Reason = "HoldsLease"
	ownedByMachine plan.Reason = "OwnedByMachine"
)

// leaseFindings warn of the roles that a host must hand over when it stops.
func leaseFindings(h *plan.Host, leases []coordinationv1.Lease) []plan.Finding {
	names := slices.Concat([]string{h.NodeName}, h.Addresses) // Its hostname is among them.
	var findings []plan.Finding
	var controllers []string
	for _, lease := range leases {
		if lease.Spec.HolderIdentity == nil || lease.Labels["apiserver.kubernetes.io/identity"] != "" {
			continue
		}
		// Controllers follow the hostname with "_" and an ID of their own.
		holder, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
		switch {
		case holder == "" || !slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, holder) }):
		case strings.HasPrefix(lease.Name, "plndr-"):
			findings = append(findings, plan.Finding{
				Reason: holdsVIP, Object: plan.Object{Kind: "Lease", Name: lease.Name},
				Message: fmt.Sprintf("%s holds kube-vip's lease %s, and keeps the address for as long as kube-vip runs there", h.Name, lease.Name),
				Remedy:  "stop kube-vip on it, and check that the address answers from a survivor",
			})
		default:
			controllers = append(controllers, lease.Name)
		}
	}
	if len(controllers) > 0 {
		findings = append(findings, plan.Finding{
			Reason: holdsLease, Object: plan.Object{Kind: "Lease", Name: controllers[0]},
			Message: fmt.Sprintf("%s holds the lease of %s", h.Name, few(controllers, 4)),
			Remedy:  "expect a pause in that work until the lease expires and a survivor takes over",
		})
	}
	return findings
}
