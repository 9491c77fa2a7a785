package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/plan"
)

// A controller manager that stops keeps its Lease, so its work pauses until that runs out.
// Clearing the Lease ends the pause. But a holder that is alive goes on leading for ten
// seconds whatever the Lease says, so it is cleared only on this proof that the holder has exited:
//
//  1. The holder is read first. It is a hostname, and an ID that is new with each process.
//  2. Afterwards the host of that name sees that program running, and then sees it gone.
//  3. Every other control-plane host is shown to have another name.

// leaseEditor is a [Cluster] that can, as [*API] can.
type leaseEditor interface {
	Leases(context.Context) ([]coordinationv1.Lease, error)
	UpdateLease(context.Context, *coordinationv1.Lease) error
}

// stopControllers runs the step's script, and frees the Leases of the programs that it saw exit.
func (d *driver) stopControllers(ctx context.Context, step plan.Step) (host.Facts, error) {
	api, edits := d.Cluster.(leaseEditor)
	var before []coordinationv1.Lease
	leaseErr := errors.New("the Remover's Cluster cannot edit Leases")
	if edits {
		before, leaseErr = api.Leases(ctx)
	}
	facts, err := d.runScript(ctx, step)
	if err != nil {
		return facts, err
	}
	for _, lease := range before {
		if exitedHolder(lease, facts) {
			if err := d.checkHostname(step.Host, facts.Values("hostname")[0], before); err != nil {
				leaseErr = err
			} else if err := clearLease(ctx, api, lease); err != nil {
				leaseErr = err
			}
		}
	}
	if leaseErr != nil {
		d.warn(plan.Finding{
			Reason: plan.HoldsLease, Object: plan.Object{Kind: "Host", Name: step.Host},
			Message: fmt.Sprintf("any lease of the controllers on %s was left to run out: %s", step.Host, leaseErr),
		})
	}
	return facts, nil
}

func holderOf(lease coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }

// exitedHolder reports whether the Lease was held by a program of the host that has exited.
func exitedHolder(lease coordinationv1.Lease, facts host.Facts) bool {
	id := holderOf(lease)
	end := strings.LastIndexByte(id, '_')
	return end > 0 && facts.Has("hostname "+id[:end]) && facts.Has("exited "+lease.Name)
}

// checkHostname goes by the Lease in which each API server gives its own hostname. A Node's name
// does not show that, and hosts made from one image may all have the same.
func (d *driver) checkHostname(target, hostname string, leases []coordinationv1.Lease) error {
	short := func(name string) string { label, _, _ := strings.Cut(strings.ToLower(name), "."); return label }
	for _, h := range d.seen.state.Hosts {
		if h.Name == target || !h.APIServer {
			continue
		}
		namesIt := func(lease coordinationv1.Lease) bool {
			own := lease.Labels[corev1.LabelHostname]
			isOwn := func(name string) bool { return short(name) == short(own) }
			return lease.Labels[kube.IdentityLabel] != "" && short(own) != short(hostname) && (isOwn(h.NodeName) || slices.ContainsFunc(h.Addresses, isOwn))
		}
		if !slices.ContainsFunc(leases, namesIt) {
			return fmt.Errorf("nothing shows that %s is not called %s too", h.Name, hostname)
		}
	}
	return nil
}

// clearLease leaves alone a Lease that has passed to another. One that was only renewed is read again.
func clearLease(ctx context.Context, api leaseEditor, lease coordinationv1.Lease) error {
	exited := holderOf(lease)
	for range maxConflicts {
		lease.Spec.HolderIdentity = ptr.To("")
		if err := api.UpdateLease(ctx, &lease); !apierrors.IsConflict(err) {
			return err
		}
		now, err := api.Leases(ctx)
		i := slices.IndexFunc(now, func(l coordinationv1.Lease) bool { return l.Name == lease.Name && holderOf(l) == exited })
		if i < 0 {
			return err
		}
		lease = now[i]
	}
	return fmt.Errorf("the Lease %s keeps changing", lease.Name)
}
