package cli

import (
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/plan"
)

// leasesOf names the leader-election Leases whose holder runs on the host.
func leasesOf(h *plan.Host, leases []coordinationv1.Lease) (held []string) {
	names := slices.Concat([]string{h.NodeName}, h.Addresses) // Its hostname is among them.
	for _, lease := range leases {
		if lease.Spec.HolderIdentity == nil || lease.Labels[kube.IdentityLabel] != "" {
			continue
		}
		// Controllers follow the hostname with "_" and an ID of their own.
		holder, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
		if holder != "" && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, holder) }) {
			held = append(held, lease.Name)
		}
	}
	return held
}
