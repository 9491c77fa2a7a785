//go:build kubeadm && linux

package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/offramp/offramp/internal/testing/kubetest"
)

// elected are the static pods that work only while they hold the Lease of the same name.
var elected = []string{"kube-controller-manager", "kube-scheduler"}

func holder(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}

func (h *Host) holds(lease *coordinationv1.Lease) bool {
	return strings.HasPrefix(holder(lease), h.Name+"_")
}

// GiveLeases makes h's controller manager and scheduler the leaders, and returns once
// those of the other hosts are Ready to take over.
func (c *Cluster) GiveLeases(ctx context.Context, h *Host) error {
	client, err := c.Client(h)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, program := range elected {
		group.Go(func() error { return c.giveLease(ctx, client, h, program) })
	}
	return group.Wait()
}

// giveLease leaves h the only candidate, because a standby's identity is random and
// cannot be written into the Lease.
func (c *Cluster) giveLease(ctx context.Context, client kubernetes.Interface, h *Host, program string) error {
	leases := client.CoordinationV1().Leases(metav1.NamespaceSystem)
	lease, err := leases.Get(ctx, program, metav1.GetOptions{})
	if err != nil || h.holds(lease) {
		return err
	}
	rivals := slices.DeleteFunc(c.Hosts(), func(other *Host) bool { return other == h })
	var restorers []func() error
	for _, rival := range rivals {
		restore, err := rival.suspend(program)
		if err != nil {
			return err
		}
		restorers = append(restorers, restore)
	}

	err = eventually(ctx, h.Name+" to hold the Lease of "+program, func(ctx context.Context) error {
		if slices.ContainsFunc(rivals, func(rival *Host) bool { return len(rival.Processes(program)) > 0 }) {
			return errors.New("it still runs on another host")
		}
		lease, err := leases.Get(ctx, program, metav1.GetOptions{})
		if err != nil || h.holds(lease) {
			return err
		}
		if holder(lease) != "" {
			release := fmt.Appendf(nil, `{"metadata": {"resourceVersion": %q}, "spec": {"holderIdentity": ""}}`, lease.ResourceVersion)
			_, err = leases.Patch(ctx, program, types.MergePatchType, release, metav1.PatchOptions{})
		}
		return errors.Join(errors.New("it has not taken it"), err)
	})
	// A kubelet that has not finished with the old pod puts the new one off for over 10 s.
	// This makes that rarer.
	err = errors.Join(err, awaitMirrors(ctx, client, program, rivals, "gone", func(_ *corev1.Pod, err error) bool { return apierrors.IsNotFound(err) }))
	for _, restore := range restorers {
		err = errors.Join(err, restore())
	}
	if err != nil {
		return err
	}
	return awaitMirrors(ctx, client, program, rivals, "Ready", func(pod *corev1.Pod, err error) bool { return err == nil && kubetest.Healthy(pod) })
}

func awaitMirrors(ctx context.Context, client kubernetes.Interface, program string, hosts []*Host, state string, reached func(*corev1.Pod, error) bool) error {
	return eventually(ctx, "the mirror pods of "+program, func(ctx context.Context) error {
		for _, h := range hosts {
			if pod, err := client.CoreV1().Pods(metav1.NamespaceSystem).Get(ctx, program+"-"+h.Name, metav1.GetOptions{}); !reached(pod, err) {
				return errors.Join(fmt.Errorf("the one on %s is not %s", h.Name, state), err)
			}
		}
		return nil
	})
}

// suspend takes a static pod's manifest away. It comes back with a stamp that makes it a
// new pod, which the kubelet starts with no back-off.
func (h *Host) suspend(program string) (restore func() error, err error) {
	path, aside := h.file("/etc/kubernetes/manifests/"+program+".yaml"), h.file("/etc/kubernetes/"+program+".suspended")
	manifest, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var pod corev1.Pod
	if err := yaml.Unmarshal(manifest, &pod); err != nil {
		return nil, err
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "offramp.invalid/restarted", time.Now().Format(time.RFC3339Nano))
	if manifest, err = yaml.Marshal(pod); err != nil {
		return nil, err
	}
	return func() error { return os.Rename(aside, path) }, errors.Join(writeFile(aside, manifest), os.Remove(path))
}
