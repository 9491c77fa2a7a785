//go:build e2e

package capitest

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/offramp/offramp/internal/testing/kubetest"
)

// KCP's kinds are used without their Go types, which would add modules to go.mod.
var (
	kcpKind           = schema.GroupVersionKind{Group: clusterv1.GroupVersionControlPlane.Group, Version: "v1beta2", Kind: "KubeadmControlPlane"}
	kubeadmConfigKind = schema.GroupVersionKind{Group: clusterv1.GroupVersionBootstrap.Group, Version: "v1beta2", Kind: "KubeadmConfig"}
)

// KCP is a Cluster whose ControlPlane is a KubeadmControlPlane under the real manager.
// The servers that it adds are named cp- and five random characters.
type KCP struct{ *Cluster }

// ManageWithKCP hands a Workload from [NewKCPWorkload] to a KubeadmControlPlane of three
// replicas, and waits until the Machine controller has found every Node. The Cluster's
// endpoint is an address that no server has, and nothing listens there.
func (m *Management) ManageWithKCP(t testing.TB, w *Workload, namespace, name string) KCP {
	t.Helper()
	k := KCP{m.newCluster(t, w, namespace, name)}
	k.Object.Spec.ControlPlaneEndpoint.Host = w.Etcd.NewAddress()
	k.Object.Spec.ControlPlaneRef = reference(kcpKind, name)
	k.ControlPlane = newKCP(namespace, name)
	k.finishInit()

	objects := w.Secrets(t, k.Object, w.Config)
	for _, secret := range objects {
		// As a user's are. KCP would adopt any other kubeconfig, and rotate a certificate that ours lacks.
		secret.(*corev1.Secret).Type = corev1.SecretTypeOpaque
	}
	template := provided(infraTemplateKind, namespace, name, map[string]any{
		"spec": map[string]any{"template": map[string]any{"spec": map[string]any{}}},
	})
	k.create(append(objects, template, k.ControlPlane))
	t.Cleanup(func() { k.abandon(m) })

	for _, s := range w.Servers() {
		machine := NewMachine(k.Object, s.Name)
		machine.Spec.Version = s.version
		machine.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(k.ControlPlane, kcpKind)}
		check(t, m.API.Create(t.Context(), k.infrastructure(s)))
		check(t, m.API.Create(t.Context(), machine))
	}
	k.mustPatch(`{"metadata":{"annotations":{%q:null}}}`, clusterv1.PausedAnnotation)
	background(t, func(ctx context.Context) { wait.UntilWithContext(ctx, k.nudge, time.Second) })
	k.awaitNodeRefs()
	return k
}

// newKCP is paused, or it would found a cluster of its own before it had the Machines.
func newKCP(namespace, name string) *unstructured.Unstructured {
	kcp := provided(kcpKind, namespace, name, map[string]any{"spec": map[string]any{
		"replicas":      int64(len(founders)),
		"version":       kubernetesVersion,
		"machineNaming": map[string]any{"template": MachineOf(name, "cp-{{ .random }}")},
		"machineTemplate": map[string]any{
			// Told no expiry, KCP would ask each new server's API server, which is only a pod object.
			"metadata": map[string]any{"annotations": map[string]any{clusterv1.MachineCertificatesExpiryDateAnnotation: "2100-01-01T00:00:00Z"}},
			"spec": map[string]any{
				"infrastructureRef": map[string]any{"apiGroup": infraTemplateKind.Group, "kind": infraTemplateKind.Kind, "name": name},
			},
		},
	}})
	kcp.SetAnnotations(map[string]string{
		clusterv1.PausedAnnotation:                      "",
		"controlplane.cluster.x-k8s.io/skip-coredns":    "",
		"controlplane.cluster.x-k8s.io/skip-kube-proxy": "",
	})
	return kcp
}

// finishInit adds what else kubeadm would have left in the workload cluster, and KCP reads.
func (k KCP) finishInit() {
	k.t.Helper()
	for _, s := range k.Servers() {
		kubetest.Eventually(k.t, func() error { return k.runComponents(k.t.Context(), s) })
	}
	config := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "kubeadm-config"},
		Data: map[string]string{"ClusterConfiguration": fmt.Sprintf(
			"apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: %s\ncontrolPlaneEndpoint: %s\n",
			kubernetesVersion, k.Object.Spec.ControlPlaneEndpoint.String())},
	}
	kubetest.Eventually(k.t, func() error {
		_, err := k.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(k.t.Context(), config, metav1.CreateOptions{})
		return client.IgnoreAlreadyExists(err)
	})
}

// nudge wakes KCP, which otherwise sleeps for up to 30 seconds whenever it waits.
func (k KCP) nudge(ctx context.Context) {
	_, _ = k.patch(ctx, `{"metadata":{"annotations":{"test.offramp.io/nudged":%q}}}`, time.Now().Format(time.RFC3339Nano))
}

// abandon keeps the managers, which other tests share, from working on a cluster that
// has gone. If the test failed, it shows what KCP said of this one.
func (k KCP) abandon(m *Management) {
	ctx, cancel := context.WithTimeout(context.Background(), kubetest.Patience)
	defer cancel()
	if err := k.api.Patch(ctx, k.Object.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(`{"spec":{"paused":true}}`))); err != nil {
		k.t.Error(err)
	}
	if !k.t.Failed() && os.Getenv("OFFRAMP_TEST_LOGS") == "" {
		return
	}
	log, _ := os.ReadFile(m.logOf("kcp-manager"))
	var lines []string
	for line := range strings.Lines(string(log)) {
		if strings.Contains(line, k.Object.Namespace) && !strings.Contains(line, `"Reconcile KubeadmControlPlane"`) {
			lines = append(lines, line)
		}
	}
	k.t.Logf("KCP:\n%s", strings.Join(lines[max(len(lines)-40, 0):], ""))
}

// Scale sets the number of replicas.
func (k KCP) Scale(replicas int) {
	k.t.Helper()
	k.mustPatch(`{"spec":{"replicas":%d}}`, replicas)
}

// Upgrade sets the Kubernetes version, so that KCP replaces every Machine.
func (k KCP) Upgrade(version string) {
	k.t.Helper()
	k.mustPatch(`{"spec":{"version":%q}}`, version)
}

// AwaitPass waits until KCP has begun and finished a pass without an error. It changes a
// setting that no test depends on, to see the new generation observed.
func (k KCP) AwaitPass() {
	k.t.Helper()
	kcp := k.ControlPlane.DeepCopy()
	check(k.t, k.api.Get(k.t.Context(), client.ObjectKeyFromObject(kcp), kcp))
	kcp = k.mustPatch(`{"spec":{"remediation":{"maxRetry":%d}}}`, 1000+kcp.GetGeneration()) // Never the same twice.
	generation := kcp.GetGeneration()
	kubetest.Eventually(k.t, func() error {
		err := k.api.Get(k.t.Context(), client.ObjectKeyFromObject(kcp), kcp)
		if observed, _, _ := unstructured.NestedInt64(kcp.Object, "status", "observedGeneration"); err == nil && observed < generation {
			return fmt.Errorf("KCP has observed generation %d, want %d", observed, generation)
		}
		return err
	})
}

// CheckHealth creates a MachineHealthCheck, by which the core manager asks KCP to
// remediate a Machine as soon as its Node is unreachable.
func (k KCP) CheckHealth() {
	k.t.Helper()
	check(k.t, k.api.Create(k.t.Context(), &clusterv1.MachineHealthCheck{
		ObjectMeta: metav1.ObjectMeta{Namespace: k.Object.Namespace, Name: k.Object.Name},
		Spec: clusterv1.MachineHealthCheckSpec{
			ClusterName: k.Object.Name,
			Selector:    metav1.LabelSelector{MatchLabels: map[string]string{clusterv1.MachineControlPlaneLabel: ""}},
			Checks: clusterv1.MachineHealthCheckChecks{UnhealthyNodeConditions: []clusterv1.UnhealthyNodeCondition{
				{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, TimeoutSeconds: ptr.To[int32](0)},
			}},
		},
	}))
}

// patch applies a JSON merge patch to the KubeadmControlPlane, and returns the result.
func (k KCP) patch(ctx context.Context, format string, args ...any) (*unstructured.Unstructured, error) {
	kcp := k.ControlPlane.DeepCopy()
	return kcp, k.api.Patch(ctx, kcp, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...)))
}

func (k KCP) mustPatch(format string, args ...any) *unstructured.Unstructured {
	k.t.Helper()
	kcp, err := k.patch(k.t.Context(), format, args...)
	check(k.t, err)
	return kcp
}
