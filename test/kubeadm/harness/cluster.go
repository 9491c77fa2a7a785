//go:build kubeadm && linux

package harness

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership/etcd"
)

// The administrator's files, for commands in the hub. Kubeconfig leads to the balancer.
const (
	Kubeconfig = sharedDir + "/admin.conf"
	EtcdCACert = sharedDir + "/pki/etcd/ca.crt"
	EtcdCert   = sharedDir + "/pki/etcd/healthcheck-client.crt"
	EtcdKey    = sharedDir + "/pki/etcd/healthcheck-client.key"
)

// joinFiles, in /etc/kubernetes, must be the same on every control-plane host.
var joinFiles = []string{
	"pki/ca.crt", "pki/ca.key", "pki/etcd/ca.crt", "pki/etcd/ca.key",
	"pki/front-proxy-ca.crt", "pki/front-proxy-ca.key", "pki/sa.pub", "pki/sa.key",
}

// Cluster is a kubeadm cluster whose hosts all run the control plane and take
// workloads. There can be one at a time.
type Cluster struct {
	// Config is the administrator's, through the Balancer.
	Config *rest.Config
	// EtcdTLS holds the client certificate that kubeadm issued.
	EtcdTLS  *tls.Config
	Balancer *Balancer

	hosts []*Host
}

// Start runs kubeadm init on a new host.
func Start(ctx context.Context) (_ *Cluster, err error) {
	h, err := StartHost(ctx)
	if err != nil {
		return nil, err
	}
	c := &Cluster{hosts: []*Host{h}}
	if c.Balancer, err = startBalancer(); err != nil {
		return nil, errors.Join(err, h.Stop())
	}
	if err := c.initialise(ctx, h); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *Cluster) initialise(ctx context.Context, h *Host) (err error) {
	c.Balancer.add(h)
	if err := h.kubeadm(ctx, "init", kubetest.Patience); err != nil {
		return err
	}
	files := append([]string{"admin.conf", "pki/etcd/healthcheck-client.crt", "pki/etcd/healthcheck-client.key"}, joinFiles...)
	if err := copyFiles(h.file("/etc/kubernetes"), sharedDir, files); err != nil {
		return err
	}
	if c.Config, err = clientcmd.BuildConfigFromFlags("", Kubeconfig); err != nil {
		return err
	}
	if c.EtcdTLS, err = etcd.LoadTLS(EtcdCACert, EtcdCert, EtcdKey); err != nil {
		return err
	}
	return c.startChecks(h)
}

// Join runs kubeadm join on a new host.
func (c *Cluster) Join(ctx context.Context) (*Host, error) {
	h, err := c.prepare(ctx)
	if err != nil {
		return nil, err
	}
	c.hosts = append(c.hosts, h)
	if err := h.kubeadm(ctx, "join", kubetest.Patience); err != nil {
		return nil, err
	}
	c.Balancer.add(h)
	return h, c.startChecks(h)
}

// JoinWithoutKubelet runs kubeadm join on a new host whose kubelet never starts, and
// then destroys the host. kubeadm, which waits for etcd for the given time, should
// fail: its error is returned.
func (c *Cluster) JoinWithoutKubelet(ctx context.Context, etcdTimeout time.Duration) (*Host, error) {
	h, err := c.prepare(ctx)
	if err != nil {
		return nil, err
	}
	// kubeadm only warns that it cannot start the kubelet.
	if _, err = output(h.Command(ctx, "systemctl", "mask", "--now", "kubelet")); err == nil {
		err = h.kubeadm(ctx, "join", etcdTimeout)
	}
	return h, errors.Join(err, h.Stop())
}

func (c *Cluster) prepare(ctx context.Context) (*Host, error) {
	h, err := StartHost(ctx)
	if err != nil {
		return nil, err
	}
	if err := copyFiles(sharedDir, h.file("/etc/kubernetes"), joinFiles); err != nil {
		return nil, errors.Join(err, h.Stop())
	}
	return h, nil
}

func (c *Cluster) startChecks(h *Host) error {
	client, err := c.Client(h)
	if err == nil {
		go c.Balancer.check(h, client.Discovery().RESTClient())
	}
	return err
}

// Hosts returns the hosts that have joined and have not been stopped, the oldest first.
func (c *Cluster) Hosts() []*Host {
	return slices.DeleteFunc(slices.Clone(c.hosts), (*Host).isStopped)
}

// ConfigFor returns the administrator's configuration for the API server of one host.
func (c *Cluster) ConfigFor(h *Host) *rest.Config {
	config := rest.CopyConfig(c.Config)
	config.Host = h.Server()
	return config
}

// Client returns a client of one host's API server, with no rate limit.
func (c *Cluster) Client(h *Host) (kubernetes.Interface, error) { return kube.Client(c.ConfigFor(h)) }

// AwaitReady waits until every host is in the Balancer, with its Node and its static
// pods Ready.
func (c *Cluster) AwaitReady(ctx context.Context) error {
	for _, h := range c.Hosts() {
		if err := eventually(ctx, h.Name, func(ctx context.Context) error { return c.ready(ctx, h) }); err != nil {
			return err
		}
	}
	return nil
}

// eventually repeats a check until it passes.
func eventually(ctx context.Context, awaited string, check func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, kubetest.Patience, true, func(ctx context.Context) (bool, error) {
		last = check(ctx)
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for %s: %w", awaited, errors.Join(err, last))
	}
	return nil
}

func (c *Cluster) ready(ctx context.Context, h *Host) error {
	if !c.Balancer.isReady(h) {
		return errors.New("its API server fails /readyz")
	}
	client, err := c.Client(h)
	if err != nil {
		return err
	}
	node, err := client.CoreV1().Nodes().Get(ctx, h.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	if _, labelled := node.Labels[kube.ControlPlaneLabel]; !ready || !labelled || len(node.Spec.Taints) > 0 {
		return fmt.Errorf("its Node is ready: %t, labelled: %t, tainted: %v", ready, labelled, node.Spec.Taints)
	}
	for _, name := range staticPods {
		pod, err := client.CoreV1().Pods(metav1.NamespaceSystem).Get(ctx, name+"-"+h.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if !kubetest.Healthy(pod) {
			return fmt.Errorf("pod %s is not Ready", pod.Name)
		}
	}
	return nil
}

// Stop destroys every host, which makes way for another Cluster. The last one need not
// be stopped.
func (c *Cluster) Stop() error {
	errs := []error{c.Balancer.listener.Close()}
	for _, h := range c.hosts {
		errs = append(errs, h.Stop())
	}
	return errors.Join(errs...)
}

// kubeadm runs "kubeadm init" or "kubeadm join".
func (h *Host) kubeadm(ctx context.Context, verb string, etcdTimeout time.Duration) error {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	const path = "/etc/kubernetes/kubeadm.yaml"
	err := render(h.file(path), "kubeadm.yaml", struct {
		*Host
		Joins                                   bool
		Version, Endpoint, Kubeconfig, PatchDir string
		EtcdTimeout                             time.Duration
		MaxOpenFiles                            uint64
	}{h, verb == "join", hub.version, endpoint, Kubeconfig, patchDir, etcdTimeout, files.Max})
	if err != nil {
		return err
	}
	out, err := output(h.Command(ctx, "kubeadm", verb, "--config", path))
	return errors.Join(err, writeFile(h.log("kubeadm"), []byte(out)))
}

func copyFiles(from, to string, names []string) error {
	for _, name := range names {
		data, err := os.ReadFile(from + "/" + name)
		if err != nil {
			return err
		}
		if err := errors.Join(writeFile(to+"/"+name, data), os.Chmod(to+"/"+name, 0o600)); err != nil {
			return err
		}
	}
	return nil
}
