package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/offramp/offramp/plan"
)

// connectTimeout outlasts a probe, so that a slow tunnel is ready for the next one.
const connectTimeout = 10 * time.Second

var errClosed = errors.New("the connection is closed")

// link is the reusable connection along one route.
type link struct {
	route  route
	config *Config

	// Guarded by Client.mu.

	// member is the last to have answered along this route.
	member plan.MemberID
	// answered says that it did so in the last observation, as a member of the cluster reported.
	answered bool
	// optional says that an observation need not wait for this route unless it leads
	// to a listed member: it has been tried, and led to no other cluster.
	optional bool

	mu   sync.Mutex
	conn *grpc.ClientConn
	// fault is how the network last failed. gRPC passes on only its text.
	fault  error
	closed bool
}

// open returns the connection, and whether an earlier probe already used it.
func (l *link) open() (conn *grpc.ClientConn, reused bool, err error) {
	if l.config.Connect != nil {
		conn, err = l.config.Connect(l.route.String())
		return conn, false, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closed:
		return nil, false, errClosed
	case l.conn != nil:
		return l.conn, true, nil
	}
	security := insecure.NewCredentials()
	if l.route.secure {
		config := l.config.TLS
		if config == nil {
			config = &tls.Config{MinVersion: tls.VersionTLS12}
		}
		security = credentials.NewTLS(config)
	}
	l.fault = nil
	l.conn, err = grpc.NewClient("passthrough:///"+l.route.authority(),
		grpc.WithTransportCredentials(security),
		grpc.WithContextDialer(l.dial),
		grpc.WithDisableRetry(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: connectTimeout}),
	)
	if err != nil {
		return nil, false, err
	}
	return l.conn, false, nil
}

func (l *link) dial(ctx context.Context, _ string) (conn net.Conn, err error) {
	switch {
	case l.route.node != "":
		if conn, err = l.config.Tunnel.Dial(ctx, l.route.node); err != nil {
			// This is not noted: a refusal here is the API server's, and says nothing of the member.
			return nil, err
		}
		return tunnelConn{conn, l}, nil
	case l.config.Dial != nil:
		conn, err = l.config.Dial(ctx, l.route.address)
	default:
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", l.route.address)
	}
	return conn, l.note(err)
}

// note keeps an error that shows that nothing is at the far end, and passes every error on.
func (l *link) note(err error) error {
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.fault = err
	}
	return err
}

// absent returns the error that note kept, if any.
func (l *link) absent() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fault
}

// reset drops a connection that failed, so that the next probe neither sits out
// gRPC's backoff nor reuses a socket to a host that has vanished.
func (l *link) reset() {
	l.mu.Lock()
	conn := l.conn
	if conn == nil || conn.GetState() == connectivity.Connecting {
		l.mu.Unlock()
		return
	}
	l.conn = nil
	l.mu.Unlock()
	_ = conn.Close() // It fails only if already closed.
}

// hangUp closes the link for good.
func (l *link) hangUp() {
	l.mu.Lock()
	conn := l.conn
	l.conn, l.closed = nil, true
	l.mu.Unlock()
	if conn != nil {
		_ = conn.Close()
	}
}

// tunnelConn notes a refusal, which a tunnel learns of only after it has opened.
type tunnelConn struct {
	net.Conn
	link *link
}

func (c tunnelConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.link.note(err)
}

func (c tunnelConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.link.note(err)
}
