//go:build kubeadm && linux

package harness

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/testing/kubetest"
)

func TestOnlyALeaseTakenFromALiveHolderIsAnOverlap(t *testing.T) {
	if !inHub(t) {
		return
	}
	ctx := t.Context()
	c, err := Start(ctx)
	check(t, err)
	first := c.Hosts()[0]
	second, err := c.Join(ctx)
	check(t, err)
	check(t, c.AwaitReady(ctx))
	client, err := c.Client(first)
	check(t, err)
	stop, err := c.WatchLeaders(ctx, first)
	check(t, err)

	// The scheduler releases its Lease. The controller manager's is cleared once it has exited.
	check(t, c.GiveLeases(ctx, second))

	const robbed = "kube-scheduler"
	leases := client.CoordinationV1().Leases(metav1.NamespaceSystem)
	_, err = leases.Patch(ctx, robbed, types.MergePatchType, []byte(`{"spec": {"holderIdentity": ""}}`), metav1.PatchOptions{})
	check(t, err)
	kubetest.Eventually(t, func() error {
		lease, err := leases.Get(ctx, robbed, metav1.GetOptions{})
		if err == nil && (holder(lease) == "" || lease.Spec.RenewTime.Equal(lease.Spec.AcquireTime)) {
			return fmt.Errorf("nobody has renewed %s", robbed)
		}
		return err
	})
	overlaps, err := stop()
	check(t, err)
	if len(overlaps) != 1 || !strings.Contains(overlaps[0], robbed) || !strings.Contains(overlaps[0], second.Name) {
		t.Errorf("the overlaps are %q, want one of %s on %s", overlaps, robbed, second.Name)
	}
}
