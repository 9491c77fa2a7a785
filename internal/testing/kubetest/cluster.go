// Package kubetest runs a real kube-apiserver on loopback for tests, with real
// controllers and a fake kubelet if asked. Tests that start one carry the build
// tag e2e.
package kubetest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/offramp/offramp/internal/kube"
)

// Patience is how long a test waits for what should take a moment. It allows
// for a heavily loaded machine.
const Patience = 3 * time.Minute

// Options choose the parts of a Cluster. The zero value is an API server alone.
type Options struct {
	// EtcdEndpoints replace the embedded etcd. Pass any TLS flags in APIServerFlags.
	EtcdEndpoints []string
	// APIServerFlags come last, and so override the harness's own.
	APIServerFlags []string
	// Controllers, such as "disruption", are run by kube-controller-manager.
	Controllers []string
	// Kubelet runs the fake kubelet and scheduler.
	Kubelet bool
}

// Cluster is a running control plane with RBAC on. Pods need no ServiceAccount,
// and new Nodes get no not-ready taint.
type Cluster struct {
	// Config is an administrator's, with client-go's defaults.
	Config *rest.Config
	// Counted is a second administrator's, whose requests Requests counts.
	Counted *rest.Config
	// Client uses Config without a rate limit.
	Client kubernetes.Interface
	// Kubeconfig is the path of a file that holds Config.
	Kubeconfig string
	// Dir holds logs and keys until Stop.
	Dir string

	APIServer *Process
	// ControllerManager and Kubelet are nil unless Options ask for them.
	ControllerManager *Process
	Kubelet           *Kubelet

	stops []func()
}

// New starts a Cluster that stops when the test ends.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	c, err := Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Stop)
	return c
}

// Start starts a Cluster, as from TestMain, and returns when its API server is
// ready. Controllers may take a moment longer.
func Start(options Options) (*Cluster, error) {
	c := &Cluster{}
	if err := c.start(options); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

// Stop ends everything and removes Dir. It may be called twice.
func (c *Cluster) Stop() {
	for _, stop := range slices.Backward(c.stops) {
		stop()
	}
	c.stops = nil
}

// Requests returns how many requests the API server has had from Counted.
func (c *Cluster) Requests() (int, error) {
	log, err := os.ReadFile(c.path("audit.log"))
	return bytes.Count(log, []byte("\n")), err
}

func (c *Cluster) path(name string) string { return filepath.Join(c.Dir, name) }

func (c *Cluster) start(options Options) (err error) {
	if c.Dir, err = os.MkdirTemp("", "kubetest-"); err != nil {
		return err
	}
	c.stops = append(c.stops, func() { _ = os.RemoveAll(c.Dir) })

	if len(options.EtcdEndpoints) == 0 {
		endpoint, err := c.startEtcd()
		if err != nil {
			return fmt.Errorf("starting etcd: %w", err)
		}
		options.EtcdEndpoints = []string{endpoint}
	}
	// Another program can take the port while the API server starts.
	for range 3 {
		if err = c.startAPIServer(options); err == nil || !strings.Contains(err.Error(), "address already in use") {
			break
		}
	}
	if err != nil {
		return err
	}
	if len(options.Controllers) > 0 {
		c.ControllerManager, err = c.run("kube-controller-manager",
			"--kubeconfig="+c.Kubeconfig, "--controllers="+strings.Join(options.Controllers, ","),
			"--leader-elect=false", "--secure-port=0", "--kube-api-qps=2000", "--kube-api-burst=2000")
		if err != nil {
			return err
		}
	}
	if options.Kubelet {
		c.Kubelet = StartKubelet(c.Client)
		c.stops = append(c.stops, c.Kubelet.Stop)
	}
	return nil
}

func (c *Cluster) run(name string, args ...string) (*Process, error) {
	path, err := Binary(name)
	if err != nil {
		return nil, err
	}
	p, err := StartProcess(exec.Command(path, args...), c.path(name+".log"))
	if err != nil {
		return nil, err
	}
	c.stops = append(c.stops, p.Stop)
	return p, nil
}

func (c *Cluster) startEtcd() (endpoint string, err error) {
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config := embed.NewConfig()
	config.Dir = c.path("etcd")
	config.ListenClientUrls, config.AdvertiseClientUrls = anyPort, anyPort
	config.ListenPeerUrls, config.AdvertisePeerUrls = anyPort, anyPort
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.TickMs, config.ElectionMs = 10, 100
	config.UnsafeNoFsync = true
	config.EnableGRPCGateway = false
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return "", err
	}
	c.stops = append(c.stops, etcd.Close)
	select {
	case <-etcd.Server.ReadyNotify():
		return "http://" + etcd.Clients[0].Addr().String(), nil
	case <-time.After(Patience):
		return "", errors.New("not ready in time")
	}
}

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules: [{level: Metadata, users: [counted]}]
`

func (c *Cluster) startAPIServer(options Options) error {
	port, err := FreePort()
	if err != nil {
		return err
	}
	servingCert, servingKey, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{"localhost"})
	if err != nil {
		return err
	}
	accountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	user := func() *rest.Config {
		return &rest.Config{
			Host:            fmt.Sprintf("https://127.0.0.1:%d", port),
			BearerToken:     rand.Text(),
			TLSClientConfig: rest.TLSClientConfig{CAData: servingCert},
		}
	}
	c.Config, c.Counted, c.Kubeconfig = user(), user(), c.path("kubeconfig")
	for name, data := range map[string][]byte{
		"serving.crt": servingCert,
		"serving.key": servingKey,
		"account.key": accountKey,
		"audit.yaml":  []byte(auditPolicy),
		"audit.log":   nil,
		"tokens.csv": fmt.Appendf(nil, "%s,admin,1,system:masters\n%s,counted,2,system:masters\n",
			c.Config.BearerToken, c.Counted.BearerToken),
	} {
		if err := os.WriteFile(c.path(name), data, 0o600); err != nil {
			return err
		}
	}
	if err := WriteKubeconfig(c.Config, c.Kubeconfig); err != nil {
		return err
	}
	if c.Client, err = kube.Client(c.Config); err != nil {
		return err
	}
	c.APIServer, err = c.run("kube-apiserver", append([]string{
		"--etcd-servers=" + strings.Join(options.EtcdEndpoints, ","),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprintf("--secure-port=%d", port),
		"--tls-cert-file=" + c.path("serving.crt"), "--tls-private-key-file=" + c.path("serving.key"),
		"--token-auth-file=" + c.path("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.path("account.key"),
		"--service-account-signing-key-file=" + c.path("account.key"),
		"--audit-policy-file=" + c.path("audit.yaml"), "--audit-log-path=" + c.path("audit.log"),
		"--service-cluster-ip-range=10.96.0.0/16", "--endpoint-reconciler-type=none",
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition", "--allow-privileged",
	}, options.APIServerFlags...)...)
	if err != nil {
		return err
	}

	var notReady error
	err = wait.PollUntilContextTimeout(context.Background(), 50*time.Millisecond, Patience, true, func(ctx context.Context) (bool, error) {
		select {
		case <-c.APIServer.Exited():
			return false, errors.New("it exited")
		default:
		}
		// The system namespaces are made in the background, after readiness.
		for _, path := range []string{"/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/kube-node-lease"} {
			notReady = c.Client.CoreV1().RESTClient().Get().AbsPath(path).MaxRetries(0).Timeout(10 * time.Second).Do(ctx).Error()
			if notReady != nil {
				return false, nil
			}
		}
		return true, nil
	})
	if err != nil {
		return fmt.Errorf("starting kube-apiserver: %w\n%s", errors.Join(err, notReady), c.APIServer.Tail())
	}
	return nil
}

// WriteKubeconfig saves the server, TLS settings, credentials and impersonated
// user of config.
func WriteKubeconfig(config *rest.Config, path string) error {
	const name = "test"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{name: {
			Server: config.Host, TLSServerName: config.ServerName,
			CertificateAuthority: config.CAFile, CertificateAuthorityData: config.CAData,
		}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {
			Token: config.BearerToken, Impersonate: config.Impersonate.UserName,
			ClientCertificate: config.CertFile, ClientCertificateData: config.CertData,
			ClientKey: config.KeyFile, ClientKeyData: config.KeyData,
		}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}

// Eventually fails the test unless check returns nil within Patience.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still after %s: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}
