//go:build e2e

package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/internal/testing/tool"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

// far is the round trip from a management cluster.
const far = 50 * time.Millisecond

// rig is the API server and the programs, as seen from some distance.
type rig struct {
	*testing.B
	kube                   *kubetest.Cluster
	etcd, etcdctl, offramp string

	roundTrip  time.Duration
	config     *rest.Config
	kubeconfig string
}

// newRigs returns one API server, seen from near and from far.
func newRigs(b *testing.B) (near, distant *rig) {
	tool := func(name string) string {
		path, err := tool.Find(name)
		must(b, err)
		return path
	}
	r := rig{B: b, etcd: tool("etcd-3.6"), etcdctl: tool("etcdctl"), offramp: os.Getenv("OFFRAMP_BIN")}
	if r.offramp == "" {
		r.offramp = tool("offramp")
	}
	r.kube = kubetest.New(b, kubetest.Options{})
	_, err := r.kube.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(b.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "kubeadm-config"},
		Data:       map[string]string{"ClusterConfiguration": "etcd: {local: {dataDir: /var/lib/etcd}}"},
	}, metav1.CreateOptions{})
	must(b, err)

	at := func(roundTrip time.Duration, config *rest.Config) *rig {
		r := r
		r.roundTrip, r.config, r.kubeconfig = roundTrip, config, filepath.Join(b.TempDir(), "kubeconfig")
		must(b, kubetest.WriteKubeconfig(config, r.kubeconfig))
		return &r
	}
	return at(0, r.kube.Counted), at(far, kubetest.Distant(b, r.kube.Counted, far))
}

// startEtcd starts that many clusters of three, and returns a function that waits for them.
func (r *rig) startEtcd(n int, timing etcdtest.Timing) func() []*etcdtest.Cluster {
	clusters := make([]*etcdtest.Cluster, n)
	var group errgroup.Group
	for i := range clusters {
		group.Go(func() (err error) {
			ctx, cancel := context.WithTimeout(r.Context(), kubetest.Patience)
			defer cancel()
			clusters[i], err = etcdtest.New(ctx, etcdtest.Options{Binary: r.etcd, Timing: timing, TLS: true, Fsync: true, RoundTrip: r.roundTrip})
			if err == nil {
				r.Cleanup(clusters[i].Close)
			}
			return err
		})
	}
	return func() []*etcdtest.Cluster {
		must(r, group.Wait())
		return clusters
	}
}

// register makes the members of c the control plane, with no removal on record.
func (r *rig) register(c *etcdtest.Cluster) {
	ctx, nodes, pods := r.Context(), r.kube.Client.CoreV1().Nodes(), r.kube.Client.CoreV1().Pods(metav1.NamespaceSystem)
	must(r, nodes.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: kube.ControlPlaneLabel}))
	must(r, pods.DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
	store := membership.NewLeaseStore(r.kube.Client.CoordinationV1().Leases(kube.RecordNamespace), kube.RecordName)
	_, version, err := store.Load(ctx)
	must(r, err)
	_, err = store.Save(ctx, plan.Record{}, version)
	must(r, err)

	for _, m := range c.Members() {
		must(r, r.addNode(m.Name, etcdtest.Address(m), map[string]string{kube.ControlPlaneLabel: ""}))
		for component, flags := range map[string][]string{
			"etcd":           {"--name=" + m.Name, "--initial-advertise-peer-urls=" + m.PeerURLs[0]},
			"kube-apiserver": {"--advertise-address=" + etcdtest.Address(m)},
		} {
			_, err := pods.Create(ctx, &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: component + "-" + m.Name, Labels: map[string]string{"component": component}},
				Spec:       corev1.PodSpec{NodeName: m.Name, Containers: []corev1.Container{{Name: component, Image: component, Args: flags}}},
			}, metav1.CreateOptions{})
			must(r, err)
		}
	}
}

func (r *rig) addNode(name, address string, labels map[string]string) error {
	_, err := r.kube.Client.CoreV1().Nodes().Create(r.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			NodeInfo:   corev1.NodeSystemInfo{KubeletVersion: "v1.34.3"},
		},
	}, metav1.CreateOptions{})
	return err
}

// access is how a client reaches one etcd cluster.
type access struct {
	*rig
	cluster   *etcdtest.Cluster
	endpoints []string
}

func (r *rig) access(c *etcdtest.Cluster) access { return access{r, c, c.Endpoints()} }

// connect returns a Remover that has made no connection yet.
func (a access) connect() (remover *membership.Remover, hangUp func(), err error) {
	api, err := membership.Connect(a.config)
	if err != nil {
		return nil, nil, err
	}
	client, err := etcd.New(etcd.Config{Endpoints: a.endpoints, TLS: a.cluster.TLS()})
	if err != nil {
		return nil, nil, err
	}
	remover = &membership.Remover{Adapter: kubeadm.New(), Cluster: api, Store: api.Store(), Etcd: client}
	return remover, func() { _, _ = client.Close(), api.Close() }, nil
}

// connected returns a Remover whose connections are open, as a controller's are.
func (a access) connected() (remover *membership.Remover, hangUp func()) {
	remover, hangUp, err := a.connect()
	must(a, err)
	_, err = remover.Observe(a.Context())
	must(a, err)
	return remover, hangUp
}

func (a access) runEtcdctl(wantStatus int, endpoints []string, args ...string) error {
	c := a.cluster.Credentials()
	return a.run(a.etcdctl, wantStatus, append(args,
		"--endpoints="+strings.Join(endpoints, ","), "--cacert="+c.CAFile, "--cert="+c.CertFile, "--key="+c.KeyFile))
}

func (a access) runOfframp(wantStatus int, args ...string) error {
	c := a.cluster.Credentials()
	return a.run(a.offramp, wantStatus, append(args, "--kubeconfig="+a.kubeconfig,
		"--etcd-endpoints="+strings.Join(a.endpoints, ","), "--etcd-cacert="+c.CAFile, "--etcd-cert="+c.CertFile, "--etcd-key="+c.KeyFile))
}

func (r *rig) run(program string, wantStatus int, args []string) error {
	ctx, cancel := context.WithTimeout(r.Context(), kubetest.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	output, err := cmd.CombinedOutput()
	if status := cmd.ProcessState.ExitCode(); status != wantStatus {
		return errors.Join(fmt.Errorf("%s exited with %d, want %d:\n%s", cmd, status, wantStatus, output), err)
	}
	return nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
