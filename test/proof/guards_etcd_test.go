package proof

import (
	"context"
	"net"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// balancer sends status requests to member 1, and member lists to member 2.
type balancer struct {
	pb.UnimplementedClusterServer
	pb.UnimplementedMaintenanceServer
}

func (*balancer) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Header: &pb.ResponseHeader{ClusterId: 7, MemberId: 1}, Version: "3.6.6", Leader: 2}, nil
}

func (*balancer) MemberList(context.Context, *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	return &pb.MemberListResponse{
		Header:  &pb.ResponseHeader{ClusterId: 7, MemberId: 2},
		Members: []*pb.Member{{ID: 1, Name: "cp-1"}, {ID: 2, Name: "cp-2"}},
	}, nil
}

func TestOneMembersReadDoesNotProveAnother(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	pb.RegisterClusterServer(server, &balancer{})
	pb.RegisterMaintenanceServer(server, &balancer{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	client, err := etcd.New(etcd.Config{Endpoints: []string{listener.Addr().String()}, ProbeTimeout: etcd.MaxProbeTimeout})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if seen := client.Observe(t.Context(), etcd.Hints{}); len(seen.Members) != 2 || seen.Members[0].Health == plan.Healthy {
		t.Errorf("got %+v", seen)
	}
}

// slowStore lets a probe overtake its Load, if the remover would allow that.
type slowStore struct {
	membership.Store
	probed    chan struct{}
	overtaken bool
}

func (s *slowStore) Load(ctx context.Context) (plan.Record, membership.Version, error) {
	select {
	case <-s.probed:
		s.overtaken = true
	case <-time.After(100 * time.Millisecond):
	}
	return s.Store.Load(ctx)
}

type noisyEtcd struct {
	membership.Etcd
	probed chan struct{}
}

func (e noisyEtcd) Observe(ctx context.Context, hints etcd.Hints) plan.Etcd {
	close(e.probed)
	return e.Etcd.Observe(ctx, hints)
}

// Were etcd seen first, a whole removal could fall between the two, and show in neither.
func TestTheRecordIsReadBeforeEtcd(t *testing.T) {
	remover := membershiptest.ForTest(t, membershiptest.Options{Servers: 1}).Remover()
	store := &slowStore{Store: remover.Store, probed: make(chan struct{})}
	remover.Store, remover.Etcd = store, noisyEtcd{remover.Etcd, store.probed}
	if p, err := remover.Step(t.Context(), plan.Request{Host: "cp-1"}); err != nil || p.Reason != plan.LastVoter || store.overtaken {
		t.Errorf("got %s, %v; etcd was probed first: %t", p, err, store.overtaken)
	}
}

// A process that is paused after its look at etcd must not act on it much later.
func TestAChangeExpiresWithItsObservation(t *testing.T) {
	for distro, kind := range map[string]membershiptest.CallKind{"kubeadm": membershiptest.RemoveMember, "k3s-clears": membershiptest.PatchNode} {
		s := setting{distro: distro, servers: 3, second: sameTarget, machines: true}
		stalled := false
		r := s.play(func(at point) (upset, bool) {
			first := at.call == kind && !stalled
			stalled = stalled || first
			return upset{kind: stall, lasts: pastTurn}, first
		})
		if !slices.ContainsFunc(r.log, func(e event) bool { return e.what == pastDeadline }) || len(r.failures) > 0 {
			t.Errorf("the %s call had no deadline, or the run failed:\n%s", kind, r.story())
		}
	}
}
