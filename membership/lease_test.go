package membership_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// oneLease is a cluster with the controller manager's Lease, and those in which its API servers give their hostnames.
type oneLease struct {
	membership.Cluster
	holder, version string
	hostnames       []string
}

func (c *oneLease) Leases(context.Context) ([]coordinationv1.Lease, error) {
	holder := c.holder
	leases := []coordinationv1.Lease{{
		ObjectMeta: metav1.ObjectMeta{Name: "kube-controller-manager", ResourceVersion: c.version},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder},
	}}
	for _, name := range c.hostnames {
		labels := map[string]string{kube.IdentityLabel: "kube-apiserver", corev1.LabelHostname: name}
		leases = append(leases, coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "apiserver-" + name, Labels: labels}})
	}
	return leases, nil
}

func (c *oneLease) UpdateLease(_ context.Context, lease *coordinationv1.Lease) error {
	if lease.ResourceVersion != c.version {
		return apierrors.NewConflict(coordinationv1.Resource("leases"), lease.Name, errors.New("it has changed"))
	}
	c.holder = *lease.Spec.HolderIdentity
	return nil
}

func TestALeaseIsClearedOnlyIfItsHolderWasSeenToExit(t *testing.T) {
	const exited = "hostname cp-2; exited kube-controller-manager; exit 0"
	all := []string{"cp-1.example.test", "cp-2", "CP-3"}
	for name, c := range map[string]struct {
		// The Lease has one holder before the script, and another after it.
		before, after, facts string
		hostnames            []string
		cleared              bool
	}{
		"it exited":                       {"cp-2_a", "cp-2_a", exited, all, true},
		"it was never seen":               {"cp-2_a", "cp-2_a", "hostname cp-2; exited kube-scheduler; exit 0", all, false},
		"the script failed":               {"cp-2_a", "cp-2_a", "hostname cp-2; exited kube-controller-manager; exit 1", all, false},
		"it is on another host":           {"cp-1_a", "cp-1_a", exited, all, false},
		"its host's name begins alike":    {"cp-2_b_a", "cp-2_b_a", exited, all, false},
		"a standby has taken over":        {"cp-2_a", "cp-1_b", exited, all, false},
		"a new process has taken over":    {"cp-2_a", "cp-2_b", exited, all, false},
		"another host may have that name": {"cp-2_a", "cp-2_a", exited, slices.Clone(all[:2]), false},
		"another host has that name":      {"cp-3_a", "cp-3_a", "hostname cp-3; exited kube-controller-manager; exit 0", []string{"cp-1", "cp-3"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			_, r, h := withHost(t, membershiptest.Options{})
			cluster := &oneLease{Cluster: r.Cluster, holder: c.before, version: "1", hostnames: c.hostnames}
			r.Cluster = cluster
			h.answers["stop_controllers"] = func() string {
				cluster.holder, cluster.version = c.after, "2"
				return c.facts
			}
			p, err := r.Run(t.Context(), second)
			must(t, err)
			if want := map[bool]string{false: c.after}[c.cleared]; cluster.holder != want {
				t.Errorf("the holder is %q, want %q", cluster.holder, want)
			}
			if inDoubt := len(c.hostnames) < len(all); found(p, plan.HoldsLease) != inDoubt {
				t.Errorf("the findings are %v", p.Findings)
			}
		})
	}
}
