package etcd_test

import (
	"context"
	"net"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/offramp/offramp/membership/etcd"
)

// cutOff34 answers as an etcd 3.4 with no quorum does: it lists its members whatever
// the request says, and fails a linearizable read.
type cutOff34 struct {
	pb.UnimplementedClusterServer
	pb.UnimplementedMaintenanceServer
	pb.UnimplementedKVServer
}

func header() *pb.ResponseHeader { return &pb.ResponseHeader{ClusterId: 1, MemberId: 2} }

func (*cutOff34) MemberList(context.Context, *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	return &pb.MemberListResponse{Header: header(), Members: []*pb.Member{{ID: 2, Name: "old"}}}, nil
}

func (*cutOff34) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Header: header(), Version: "3.4.23", Leader: 2}, nil
}

func (*cutOff34) Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error) {
	return nil, rpctypes.ErrGRPCTimeout
}

func TestListOfEtcd34ProvesNothing(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server, old := grpc.NewServer(), &cutOff34{}
	pb.RegisterClusterServer(server, old)
	pb.RegisterMaintenanceServer(server, old)
	pb.RegisterKVServer(server, old)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	if seen := observe(t, connect(t, etcd.Config{Endpoints: []string{listener.Addr().String()}}), etcd.Hints{}, "unhealthy"); seen.Linearizable {
		t.Error("the list passed for linearizable")
	}
}
