//go:build e2e

// Package capitest runs Cluster API for tests: a management cluster with the real
// CRDs, webhooks and core manager, and workload clusters with a real API server on
// real etcd. The infrastructure provider, kubelets and distros are stand-ins.
package capitest

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/internal/testing/tool"
)

// The kinds of the stand-in providers.
var (
	infraMachineKind = schema.GroupVersionKind{Group: clusterv1.GroupVersionInfrastructure.Group, Version: "v1beta2", Kind: "TestMachine"}
	infraClusterKind = schema.GroupVersionKind{Group: clusterv1.GroupVersionInfrastructure.Group, Version: "v1beta2", Kind: "TestCluster"}
	controlPlaneKind = schema.GroupVersionKind{Group: clusterv1.GroupVersionControlPlane.Group, Version: "v1beta2", Kind: "TestControlPlane"}
)

// Management is a management cluster. It has no garbage collector.
type Management struct {
	*kubetest.Cluster
	// API is an administrator's client that knows Cluster API's types.
	API client.WithWatch
	// Manager is nil until StartManager.
	Manager *kubetest.Process

	// source is the folder of the Cluster API module.
	source  string
	cleanUp func() error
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
		Paths:              []string{filepath.Join(m.source, "config", "crd", "bases")},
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
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + kind.Group, Labels: map[string]string{"cluster.x-k8s.io/v1beta2": kind.Version}},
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

// StartManager starts Cluster API's core manager, and returns when its webhooks answer.
func (m *Management) StartManager() error {
	binary, err := tool.Find("capi-manager")
	if err != nil {
		return err
	}
	port, err := kubetest.FreePort()
	if err != nil {
		return err
	}
	webhooks := envtest.WebhookInstallOptions{
		Paths:            []string{filepath.Join(m.source, "config", "webhook", "manifests.yaml")},
		LocalServingHost: "127.0.0.1", LocalServingPort: port, MaxTime: kubetest.Patience,
	}
	if err := webhooks.Install(m.Config); err != nil {
		return err
	}
	m.cleanUp = webhooks.Cleanup

	m.Manager, err = kubetest.StartProcess(exec.Command(binary,
		"--kubeconfig="+m.Kubeconfig, "--webhook-port="+strconv.Itoa(port), "--webhook-cert-dir="+webhooks.LocalServingCertDir,
		"--health-addr=0", "--diagnostics-address=0", "--kube-api-qps=1000", "--kube-api-burst=1000",
		"--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields",
	), filepath.Join(m.Dir, "capi-manager.log"))
	if err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(context.Background(), 50*time.Millisecond, kubetest.Patience, true, func(context.Context) (bool, error) {
		select {
		case <-m.Manager.Exited():
			return false, fmt.Errorf("capi-manager exited:\n%s", m.Manager.Tail())
		default:
		}
		conn, err := net.Dial("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
		return err == nil && conn.Close() == nil, nil
	})
}

// Stop ends everything.
func (m *Management) Stop() {
	if m.Manager != nil {
		m.Manager.Stop()
	}
	if m.cleanUp != nil {
		_ = m.cleanUp()
	}
	m.Cluster.Stop()
}
