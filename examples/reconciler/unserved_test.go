//go:build e2e

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/offramp/offramp/internal/testing/capitest"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/plan"
)

func TestAClusterThatCannotBeServedIsReportedOnce(t *testing.T) {
	t.Parallel()
	workload := capitest.NewWorkload(t, capitest.RKE2)
	m, err := shared()
	check(t, err)
	namespace := m.Namespace(t)
	stranger := rest.AnonymousClientConfig(workload.Config)
	stranger.BearerToken = "revoked"

	noSecret, refused := capitest.NewCluster(namespace, "no-secret"), capitest.NewCluster(namespace, "refused")
	objects := append(workload.Secrets(t, refused, stranger), workload.Secrets(t, noSecret, workload.Config)[0])
	for _, object := range append(objects, []client.Object{noSecret, refused, capitest.NewMachine(noSecret, "cp-1"), capitest.NewMachine(refused, "cp-1")}...) {
		check(t, m.API.Create(t.Context(), object))
	}
	s := &scene{Cluster: &capitest.Cluster{Object: noSecret}, t: t, management: m, reconciler: launch(t, m, namespace, "--sweep-period=50ms")}
	s.awaitEvent("no-secret", string(plan.NeedsEtcdAccess))
	s.awaitEvent("refused", "SweepFailed")
	kubetest.Eventually(t, func() error {
		if passes, _ := s.reconciler.metric("controller_runtime_reconcile_total"); passes < 60 {
			return fmt.Errorf("only %v passes", passes)
		}
		return nil
	})

	log, err := os.ReadFile(s.reconciler.log)
	check(t, err)
	if errors, named := strings.Count(string(log), `"level":"ERROR"`), strings.Count(string(log), "no-secret-etcd"); errors != 1 || named != 1 {
		t.Errorf("the log has %d errors, and names the missing Secret %d times; want one of each", errors, named)
	}
}
