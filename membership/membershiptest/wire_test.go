package membershiptest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// wire answers the real etcd client from the model, call by call and address by
// address. So a history covers how answers are put together, and not only the planner.
// Its methods run while the observing process holds the cluster's lock.
type wire struct {
	*Cluster
	// closed is one more address that does not answer, and mute hides the metrics.
	closed string
	mute   bool
}

// client returns a real client that starts from the endpoints, or else from the hosts.
func (w *wire) client(endpoints []string) *etcd.Client {
	// The model answers at once, so a member that it does not answer for is late at once.
	config := etcd.Config{Endpoints: endpoints, ProbeTimeout: time.Nanosecond}
	config.Connect = func(url string) (*grpc.ClientConn, error) { return wireConn(address.Host(url)) }
	config.Metrics = w
	client, err := etcd.New(config)
	if err != nil {
		panic(err)
	}
	return client
}

type wireKey struct{}

var wireConns sync.Map

// wireConn returns a connection that leads to an address on the wire in each call's context.
func wireConn(at string) (*grpc.ClientConn, error) {
	if conn, made := wireConns.Load(at); made {
		return conn.(*grpc.ClientConn), nil
	}
	answer := func(ctx context.Context, _ string, request, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, _ ...grpc.CallOption) error {
		return ctx.Value(wireKey{}).(*wire).answer(at, request, reply)
	}
	conn, err := grpc.NewClient("passthrough:///"+at, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUnaryInterceptor(answer))
	if err != nil {
		return nil, err
	}
	_ = conn.Close() // Its interceptor is still called, and it can never dial.
	wireConns.Store(at, conn)
	return conn, nil
}

// listener returns the member that we reach at an address, with the list that it knows.
func (w *wire) listener(at string) (self plan.Member, members []plan.Member, leader plan.MemberID, found bool) {
	members, leader = w.memory.Members(), w.memory.Leader()
	var h *host
	if i := slices.IndexFunc(w.hosts, func(h *host) bool { return h.address == at && !h.off }); i >= 0 {
		h = w.hosts[i]
	}
	switch {
	case at == w.closed, h != nil && h.firewalled:
		return self, nil, 0, false
	case w.options.Tunnel && (w.apiError(members, false) != nil || !w.tunnelsTo(h, members)):
		return self, nil, 0, false
	case h != nil && h.split:
		// etcd derives both IDs from the peer URL, so they are what they were.
		self = plan.Member{
			ID: h.member, Name: w.options.Distro.memberName(h.name(), 0), Role: plan.Voter, Health: plan.Healthy,
			PeerURLs: []string{"https://" + at + ":2380"}, ClientURLs: []string{"https://" + at + ":2379"},
		}
		return self, []plan.Member{self}, self.ID, true
	}
	i := slices.IndexFunc(members, func(m plan.Member) bool { return address.Host(m.PeerURLs[0]) == at && m.Health != plan.Unreachable })
	if i < 0 {
		return self, nil, 0, false
	}
	return members[i], members, leader, true
}

func (w *wire) answer(at string, request, reply any) error {
	self, members, leader, found := w.listener(at)
	if !found {
		return context.DeadlineExceeded
	}
	header := &pb.ResponseHeader{ClusterId: uint64(memoryClusterID) + uint64(w.options.skipAddresses), MemberId: uint64(self.ID)}
	if state, ok := reply.(*pb.StatusResponse); ok {
		defer w.memory.lock()()
		state.Header, state.Version, state.IsLearner = header, "3.6.6", self.Role == plan.Learner
		state.Leader, state.RaftTerm = uint64(leader), w.memory.term
		return nil
	}
	switch {
	case self.Role == plan.Learner:
		return rpctypes.ErrGRPCNotSupportedForLearner
	case request.(*pb.MemberListRequest).Linearizable && (leader == 0 || self.Health != plan.Healthy):
		return context.DeadlineExceeded
	}
	list := reply.(*pb.MemberListResponse)
	list.Header = header
	for _, m := range members {
		list.Members = append(list.Members, &pb.Member{ID: uint64(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, IsLearner: m.Role == plan.Learner})
	}
	return nil
}

// RoundTrip serves a member's metrics, which k3s and RKE2 keep off the client port.
func (w *wire) RoundTrip(request *http.Request) (*http.Response, error) {
	self, _, _, found := w.listener(request.URL.Hostname())
	if !found || w.mute || w.options.Distro.program != "" {
		return nil, context.DeadlineExceeded
	}
	defer w.memory.lock()()
	var text strings.Builder
	for _, m := range w.memory.members {
		if m.ID == self.ID || m.Name == "" {
			continue
		}
		active := 1 // Also for a peer that is frozen or cut off, as in etcd.
		if m.connected.IsZero() {
			active = 0
		}
		fmt.Fprintf(&text, "etcd_network_active_peers{Local=%q,Remote=%q} %d\n", self.ID, m.ID, active)
		fmt.Fprintf(&text, "etcd_network_peer_received_bytes_total{From=%q} %d\n", m.ID, m.heard)
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(text.String()))}, nil
}
