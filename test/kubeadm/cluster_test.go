//go:build kubeadm && linux

package kubeadm

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
	"github.com/offramp/offramp/test/kubeadm/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// shared passes from each test to the next, unless the test fails.
var shared *harness.Cluster

// scene is a test's use of the shared cluster. It checks offramp's work with clients
// of its own, which go straight to one host.
type scene struct {
	testing.TB
	*harness.Cluster
	ctx context.Context
}

// newScene grows the shared cluster until it has at least that many hosts, all ready.
func newScene(t testing.TB, hosts int) *scene {
	ctx, cancel := context.WithTimeout(t.Context(), 5*kubetest.Patience)
	t.Cleanup(cancel)
	s := &scene{TB: t, ctx: ctx}
	began := time.Now()
	if shared == nil {
		var err error
		shared, err = harness.Start(ctx)
		s.check(err)
	}
	s.Cluster = shared
	t.Cleanup(func() {
		if t.Failed() {
			shared = nil
			s.check(s.Stop())
		}
	})
	for len(s.Hosts()) < hosts {
		_, err := s.Join(ctx)
		s.check(err)
	}
	s.check(s.AwaitReady(ctx))
	t.Logf("%v are ready after %.1f s", names(s.Hosts()), time.Since(began).Seconds())
	return s
}

func (s *scene) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func names(hosts []*harness.Host) (all []string) {
	for _, h := range hosts {
		all = append(all, h.Name)
	}
	slices.Sort(all)
	return all
}

func (s *scene) newest() *harness.Host { return s.Hosts()[len(s.Hosts())-1] }

func (s *scene) kube(h *harness.Host) kubernetes.Interface {
	client, err := s.Client(h)
	s.check(err)
	return client
}

// askEtcd repeats a call to one host's member until it succeeds.
func (s *scene) askEtcd(h *harness.Host, call func(context.Context, *clientv3.Client) error) {
	s.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"https://" + h.Address + ":2379"}, TLS: s.EtcdTLS, Logger: zap.NewNop()})
	s.check(err)
	defer client.Close()
	kubetest.Eventually(s, func() error {
		ctx, cancel := context.WithTimeout(s.ctx, 20*time.Second)
		defer cancel()
		return call(ctx, client)
	})
}

func (s *scene) members(via *harness.Host) (members []*etcdserverpb.Member) {
	s.Helper()
	s.askEtcd(via, func(ctx context.Context, c *clientv3.Client) error {
		list, err := c.MemberList(ctx)
		if err == nil {
			members = list.Members
		}
		return err
	})
	return members
}

// status returns the ID of a host's member, and that of the leader.
func (s *scene) status(h *harness.Host) (id, leader plan.MemberID) {
	s.Helper()
	s.askEtcd(h, func(ctx context.Context, c *clientv3.Client) error {
		status, err := c.Status(ctx, c.Endpoints()[0])
		if err == nil {
			id, leader = plan.MemberID(status.Header.MemberId), plan.MemberID(status.Leader)
		}
		return err
	})
	return id, leader
}

func (s *scene) makeLeader(h *harness.Host) {
	s.Helper()
	kubetest.Eventually(s, func() error {
		id, leader := s.status(h)
		if id == leader {
			return nil
		}
		for _, other := range s.Hosts() {
			s.askEtcd(other, func(ctx context.Context, c *clientv3.Client) error {
				_, _ = c.MoveLeader(ctx, uint64(id)) // All but the leader refuse.
				return nil
			})
		}
		return fmt.Errorf("%s leads, not %s", leader, id)
	})
}

// wantSettled requires the running hosts, and no others, to have a voter and an
// uncordoned Node, nothing to be left in offramp's record, and the cluster to take a write.
func (s *scene) wantSettled() {
	s.Helper()
	want, client := names(s.Hosts()), s.kube(s.newest())
	var voters, nodes []string
	for _, m := range s.members(s.newest()) {
		if voters = append(voters, m.Name); m.IsLearner {
			s.Errorf("member %x is a learner", m.ID)
		}
	}
	list, err := client.CoreV1().Nodes().List(s.ctx, metav1.ListOptions{})
	s.check(err)
	for _, node := range list.Items {
		if nodes = append(nodes, node.Name); node.Spec.Unschedulable {
			s.Errorf("Node %s is cordoned", node.Name)
		}
	}
	if slices.Sort(voters); !slices.Equal(voters, want) || !slices.Equal(nodes, want) {
		s.Errorf("the members are %q and the Nodes %q, want %q", voters, nodes, want)
	}
	record, _, err := membership.WrapClient(client, "").Store().Load(s.ctx)
	if s.check(err); !record.IsZero() {
		s.Errorf("the record still holds %+v", record)
	}
	written := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "written-"}}
	_, err = client.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(s.ctx, written, metav1.CreateOptions{})
	s.check(err)
}
