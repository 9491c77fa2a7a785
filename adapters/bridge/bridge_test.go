package bridge_test

import (
	"errors"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/offramp/offramp/adapters/bridge"
	"github.com/offramp/offramp/plan"
)

func TestMisconfigurationIsAnErrorThatNamesTheField(t *testing.T) {
	whole, bare := fake.NewClientBuilder().Build(), fake.NewClientBuilder().WithScheme(runtime.NewScheme()).Build()
	workload := func(clients bridge.Clients, cluster *clusterv1.Cluster) error {
		_, err := clients.Workload(cluster)
		return err
	}
	_, unknownKind := bridge.Cluster(bare, &rest.Config{})
	_, noConfig := bridge.Cluster(whole, nil)
	for field, err := range map[string]error{
		"Clients.Client is nil": workload(bridge.Clients{Reader: whole}, &clusterv1.Cluster{}),
		"Clients.Reader":        workload(bridge.Clients{Client: whole}, &clusterv1.Cluster{}),
		"Clients.Cache":         workload(bridge.Clients{Client: whole, Reader: whole, Cache: (*struct{ bridge.ClusterCache })(nil)}, &clusterv1.Cluster{}),
		"the Cluster":           workload(bridge.Clients{Client: whole, Reader: whole}, nil),
		"lacks *v1.ConfigMap":   workload(bridge.Clients{Client: bare, Reader: bare}, &clusterv1.Cluster{}),
		"lacks *v1.Node":        unknownKind,
		"or rest.Config is nil": noConfig,
	} {
		if !errors.Is(err, plan.ErrInvalid) || !strings.Contains(err.Error(), field) {
			t.Errorf("%s: got %v", field, err)
		}
	}
}
