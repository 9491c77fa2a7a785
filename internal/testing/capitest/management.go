//go:build e2e

// Package capitest runs Cluster API for tests: a management cluster with the real
// CRDs, webhooks, core manager and kubeadm control plane manager (KCP), and workload
// clusters with a real API server on real etcd. The infrastructure and bootstrap
// providers, kubelets and distros are stand-ins.
package capitest

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/offramp/offramp/internal/testing/kubetest"
)

// contractLabel on a provider's CRD names the version of it that meets Cluster API's contract.
const contractLabel = "cluster.x-k8s.io/v1beta2"

// The kinds of the stand-in providers.
var (
	infraMachineKind  = schema.GroupVersionKind{Group: clusterv1.GroupVersionInfrastructure.Group, Version: "v1beta2", Kind: "TestMachine"}
	infraTemplateKind = schema.GroupVersionKind{Group: clusterv1.GroupVersionInfrastructure.Group, Version: "v1beta2", Kind: "TestMachineTemplate"}
	infraClusterKind  = schema.GroupVersionKind{Group: clusterv1.GroupVersionInfrastructure.Group, Version: "v1beta2", Kind: "TestCluster"}
	controlPlaneKind  = schema.GroupVersionKind{Group: clusterv1.GroupVersionControlPlane.Group, Version: "v1beta2", Kind: "TestControlPlane"}
)

// Management is a management cluster. It has no garbage collector.
type Management struct {
	*kubetest.Cluster
	// API is an administrator's client that knows Cluster API's types.
	API client.WithWatch
	// Manager is nil until StartManager, and KCPManager until StartKCPManager.
	Manager, KCPManager *kubetest.Process

	// source is the folder of the Cluster API module.
	source string
	stops  []func()
}

// StartManagement starts an API server with Cluster API's CRDs.
func StartManagement() (*Management, error) {
	log.SetLogger(logr.Discard())
	source, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/cluster-api").Output()
	if err != nil {
		return nil, fmt.Errorf("find the Cluster API module: %w", err)
	}
	cluster, err := kubetest.Start(kubetest.Options{})
	if err != nil {
		return nil, err
	}
	m := &Management{Cluster: cluster, source: strings.TrimSpace(string(source))}
	if err := m.install(); err != nil {
		m.Stop()
		return nil, err
	}
	return m, nil
}

func (m *Management) install() error {
	config := rest.CopyConfig(m.Config)
	config.QPS = -1
	_, err := envtest.InstallCRDs(config, envtest.CRDInstallOptions{
		Paths:              []string{crdFolder(m.source)},
		CRDs:               []*apiextensionsv1.CustomResourceDefinition{providerCRD(infraMachineKind), providerCRD(infraClusterKind), providerCRD(controlPlaneKind)},
		ErrorIfPathMissing: true,
		MaxTime:            kubetest.Patience,
	})
	if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, clusterv1.AddToScheme)
	if err := builder.AddToScheme(scheme); err != nil {
		return err
	}
	m.API, err = client.NewWithWatch(config, client.Options{Scheme: scheme})
	return err
}

// providerCRD accepts any fields, and claims the v1beta2 provider contract.
func providerCRD(kind schema.GroupVersionKind) *apiextensionsv1.CustomResourceDefinition {
	plural := strings.ToLower(kind.Kind) + "s"
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + kind.Group, Labels: map[string]string{contractLabel: kind.Version}},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: kind.Group,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind.Kind, Plural: plural},
			Scope: apiextensionsv1.NamespaceScoped,
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: kind.Version, Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: ptr.To(true)},
				},
			}},
		},
	}
}

// Stop ends everything.
func (m *Management) Stop() {
	for _, stop := range slices.Backward(m.stops) {
		stop()
	}
	m.Cluster.Stop()
}
