//go:build kubeadm && linux

package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// term is one process's time as the holder of a Lease.
type term struct {
	identity string
	pids     []int
	duration time.Duration
	expiry   time.Time
}

// terms are the current ones, by the name of the program and its Lease.
type terms map[string]term

// WatchLeaders follows the Leases of the controller manager and the scheduler through a
// host that stays. stop describes each time that there could be two leaders: a Lease was
// taken from a process that still ran and had reason to believe that it led. An overlap
// shorter than the watch's delay goes unseen. The hosts are those of the moment of the call.
func (c *Cluster) WatchLeaders(ctx context.Context, via *Host) (stop func() (overlaps []string, err error), err error) {
	client, err := c.Client(via)
	if err != nil {
		return nil, err
	}
	leases, hosts, current := client.CoordinationV1().Leases(metav1.NamespaceSystem), c.Hosts(), terms{}
	list, err := leases.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, lease := range list.Items {
		current.note(&lease, hosts)
	}
	// Listing again, as an informer may, could skip a holder.
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, list.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: leases.Watch})
	if err != nil {
		return nil, err
	}

	var overlaps []string
	var failures []error
	done := make(chan struct{})
	go func() {
		defer close(done)
		for event := range watcher.ResultChan() {
			lease, ok := event.Object.(*coordinationv1.Lease)
			if !ok {
				failures = append(failures, fmt.Errorf("watching the Leases: %w", apierrors.FromObject(event.Object)))
				continue
			}
			if event.Type == watch.Deleted {
				lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: lease.Name}}
			}
			if old := current[lease.Name]; old.isUsurped(lease) {
				overlaps = append(overlaps, fmt.Sprintf("the holder of %s became %q while %s still ran, with %.1f s of its lease left",
					lease.Name, holder(lease), old.identity, time.Until(old.expiry).Seconds()))
			}
			current.note(lease, hosts)
		}
	}()
	return func() ([]string, error) {
		watcher.Stop()
		<-done
		return overlaps, errors.Join(failures...)
	}, nil
}

// note begins, extends or ends a term. The holder would not know of an edit that shortened
// its lease, so none counts.
func (ts terms) note(lease *coordinationv1.Lease, hosts []*Host) {
	i := slices.IndexFunc(hosts, func(h *Host) bool { return h.holds(lease) })
	if i < 0 || !slices.Contains(elected, lease.Name) {
		delete(ts, lease.Name)
		return
	}
	t := ts[lease.Name]
	if t.identity != holder(lease) {
		t = term{identity: holder(lease), pids: hosts[i].Processes(lease.Name), duration: time.Duration(*lease.Spec.LeaseDurationSeconds) * time.Second}
	}
	// All hosts have the machine's clock.
	if renewed := lease.Spec.RenewTime; renewed != nil && renewed.Add(t.duration).After(t.expiry) {
		t.expiry = renewed.Add(t.duration)
	}
	ts[lease.Name] = t
}

func (t term) isUsurped(next *coordinationv1.Lease) bool {
	return holder(next) != t.identity && time.Now().Before(t.expiry) && !isReleased(next) &&
		slices.ContainsFunc(t.pids, func(pid int) bool { return runs(pid, next.Name) })
}

// isReleased tells a holder's own release from an edit that looks the same, by the API
// server's note of which program wrote the field.
func isReleased(lease *coordinationv1.Lease) bool {
	return holder(lease) == "" && slices.ContainsFunc(lease.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == lease.Name && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.Raw, []byte(`"f:holderIdentity"`))
	})
}
