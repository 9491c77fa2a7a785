//go:build e2e

package capitest

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/internal/testing/tool"
)

// StartManager starts Cluster API's core manager, and returns when its webhooks answer.
func (m *Management) StartManager() (err error) {
	m.Manager, err = m.runManager("capi-manager", m.source)
	return err
}

// StartKCPManager installs KCP's CRDs, starts its manager, and returns when its webhooks answer.
func (m *Management) StartKCPManager() (err error) {
	kcp, bootstrap := filepath.Join(m.source, "controlplane", "kubeadm"), filepath.Join(m.source, "bootstrap", "kubeadm")
	read := envtest.CRDInstallOptions{Paths: []string{crdFolder(kcp), crdFolder(bootstrap)}, ErrorIfPathMissing: true}
	if err := envtest.ReadCRDFiles(&read); err != nil {
		return err
	}
	for _, crd := range read.CRDs {
		metav1.SetMetaDataLabel(&crd.ObjectMeta, contractLabel, kcpKind.Version) // A release gets it from kustomize.
	}
	crds := append([]*apiextensionsv1.CustomResourceDefinition{providerCRD(infraTemplateKind)}, read.CRDs...)
	if _, err := envtest.InstallCRDs(m.Config, envtest.CRDInstallOptions{CRDs: crds, MaxTime: kubetest.Patience}); err != nil {
		return err
	}
	// By default each look at a member that is down costs KCP 15 seconds.
	m.KCPManager, err = m.runManager("kcp-manager", kcp, "--etcd-dial-timeout-duration=2s", "--etcd-call-timeout-duration=2s", "--etcd-client-log-level=error")
	return err
}

func crdFolder(source string) string { return filepath.Join(source, "config", "crd", "bases") }

// runManager runs a tool, with the webhooks that the folder of its source declares.
func (m *Management) runManager(name, source string, flags ...string) (*kubetest.Process, error) {
	binary, err := tool.Find(name)
	if err != nil {
		return nil, err
	}
	port, err := kubetest.FreePort()
	if err != nil {
		return nil, err
	}
	certDir, err := m.installWebhooks(name, source, port)
	if err != nil {
		return nil, err
	}
	manager, err := kubetest.StartProcess(exec.Command(binary, append([]string{
		"--kubeconfig=" + m.Kubeconfig, "--webhook-port=" + strconv.Itoa(port), "--webhook-cert-dir=" + certDir,
		"--health-addr=0", "--diagnostics-address=0", "--kube-api-qps=1000", "--kube-api-burst=1000",
		"--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields",
	}, flags...)...), m.logOf(name))
	if err != nil {
		return nil, err
	}
	m.stops = append(m.stops, manager.Stop)
	return manager, wait.PollUntilContextTimeout(context.Background(), 50*time.Millisecond, kubetest.Patience, true, func(context.Context) (bool, error) {
		select {
		case <-manager.Exited():
			return false, fmt.Errorf("%s exited:\n%s", name, manager.Tail())
		default:
		}
		conn, err := net.Dial("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
		return err == nil && conn.Close() == nil, nil
	})
}

func (m *Management) logOf(manager string) string { return filepath.Join(m.Dir, manager+".log") }

func (m *Management) installWebhooks(manager, source string, port int) (certDir string, err error) {
	webhooks := envtest.WebhookInstallOptions{
		Paths:            []string{filepath.Join(source, "config", "webhook", "manifests.yaml")},
		LocalServingHost: "127.0.0.1", LocalServingPort: port, MaxTime: kubetest.Patience,
	}
	m.stops = append(m.stops, func() { _ = webhooks.Cleanup() })
	if err := webhooks.PrepWithoutInstalling(); err != nil {
		return "", err
	}
	// In the source, every manager's configurations have the same names.
	for _, configuration := range webhooks.MutatingWebhooks {
		configuration.Name = manager + "-" + configuration.Name
	}
	for _, configuration := range webhooks.ValidatingWebhooks {
		configuration.Name = manager + "-" + configuration.Name
	}
	return webhooks.LocalServingCertDir, webhooks.Install(m.Config)
}
