//go:build e2e

package capi_test

import (
	"fmt"
	"os"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/internal/testing/capitest"
	"github.com/offramp/offramp/internal/testing/kubetest"
)

func TestWorkloadReachesEtcdOnlyThroughTheAPIServer(t *testing.T) {
	cluster := capitest.NewWorkload(t, capitest.K3s)
	ca := cluster.Etcd.Credentials()
	w := &capi.Workload{
		Name: "edge", Store: capi.RecordStore(cluster.Client.CoordinationV1().Leases("default"), &metav1.ObjectMeta{Name: "edge"}),
		Secrets: vault{
			"edge-kubeconfig": {"value": must(os.ReadFile(cluster.Kubeconfig))},
			"edge-etcd":       {"tls.crt": ca.CACert, "tls.key": ca.CAKey},
		}.get,
	}
	defer w.Close()
	sees := func(members int) func() error {
		return func() error {
			state, err := must(w.Remover(t.Context())).Observe(t.Context())
			if err == nil && (state.Distro != "k3s" || len(state.Etcd.Members) != members) {
				return fmt.Errorf("got %q with %+v", state.Distro, state.Etcd)
			}
			return err
		}
	}
	kubetest.Eventually(t, sees(3))

	// The members still listen at their Nodes' addresses, but nothing is left to forward to.
	w.Close()
	if err := cluster.Client.CoreV1().Pods(metav1.NamespaceSystem).DeleteCollection(t.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}); err != nil {
		t.Fatal(err)
	}
	kubetest.Eventually(t, sees(0))
}
