package etcdtest

import (
	"context"
	"net/url"
	"strings"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"
)

// runEmbedded runs the member in this process until it stops or ctx ends.
func (s *server) runEmbedded(ctx context.Context) error {
	var g guard
	config := s.embeddedConfig()
	config.GRPCAdditionalServerOptions = g.options()
	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return err
	}
	g.etcd.Store(etcd)
	select {
	case <-ctx.Done():
	case <-etcd.Server.StoppingNotify():
	}
	s.unplug()
	etcd.Server.HardStop() // Close alone would hand over leadership.
	etcd.Close()
	return nil
}

func (s *server) embeddedConfig() *embed.Config {
	urls := func(text string) []url.URL {
		scheme, host, _ := strings.Cut(text, "://")
		return []url.URL{{Scheme: scheme, Host: host}}
	}
	config := embed.NewConfig()
	config.Name, config.Dir = s.name, s.dataDir()
	config.AdvertisePeerUrls, config.ListenPeerUrls = urls(s.peerURL(s.address)), urls(s.innerPeerURL())
	config.AdvertiseClientUrls, config.ListenClientUrls = urls(s.clientURL(s.client)), urls(s.clientURL(s.innerClient))
	config.InitialCluster, config.ClusterState = strings.Join(s.initial, ","), s.state
	config.TickMs, config.ElectionMs = uint(s.Timing.Heartbeat.Milliseconds()), uint(s.Timing.Election.Milliseconds())
	config.UnsafeNoFsync = !s.Fsync
	config.EnableGRPCGateway = false
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	if s.TLS {
		config.ClientTLSInfo = transport.TLSInfo{CertFile: s.certFile, KeyFile: s.keyFile, TrustedCAFile: s.caFile, ClientCertAuth: true}
	}
	return config
}

// guard keeps requests away from a member that has learnt of its removal. etcd panics
// on them, which here would end the whole process.
type guard struct{ etcd atomic.Pointer[embed.Etcd] }

// options put the guard outside etcd's own interceptors, which can panic too.
func (g *guard) options() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (response any, err error) {
			err = g.serve(func() (err error) { response, err = handle(ctx, request); return err })
			return response, err
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return g.serve(func() error { return handle(service, stream) })
		}),
	}
}

func (g *guard) serve(handle func() error) (err error) {
	if g.leaving() {
		return rpctypes.ErrGRPCStopped
	}
	defer func() {
		if g.leaving() && recover() != nil {
			err = rpctypes.ErrGRPCStopped
		}
	}()
	return handle()
}

func (g *guard) leaving() bool {
	etcd := g.etcd.Load()
	return etcd != nil && (isClosed(etcd.Server.StoppingNotify()) || !etcd.Server.IsMemberExist(etcd.Server.MemberID()))
}
