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
	// dialing is a call of the caller's Dial that has not been heard from.
	dialing chan dialed
	// fault is how the network last failed. gRPC passes on only its text.
	fault  error
	closed bool
}

// open returns the connection, and whether an earlier probe already used it.
func (l *link) open(ctx context.Context) (conn *grpc.ClientConn, reused bool, err error) {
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
	case l.config.Client != nil:
		l.conn, err = l.dialThroughClient(ctx)
		return l.conn, false, err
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

type dialed struct {
	conn *grpc.ClientConn
	err  error
}

// dialThroughClient outlasts no probe, although a client may be set to block until the member
// answers. A later probe takes up the same call, so that calls do not pile up.
func (l *link) dialThroughClient(ctx context.Context) (*grpc.ClientConn, error) {
	if l.dialing == nil {
		result := make(chan dialed, 1)
		l.dialing = result
		go func() {
			conn, err := l.config.Client.Dial(l.route.String())
			result <- dialed{conn, err}
		}()
	}
	select {
	case result := <-l.dialing:
		l.dialing = nil
		return result.conn, result.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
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
	conn, dialing := l.conn, l.dialing
	l.conn, l.dialing, l.closed = nil, nil, true
	l.mu.Unlock()
	if conn != nil {
		_ = conn.Close()
	}
	if dialing != nil {
		go func() {
			if late := <-dialing; late.err == nil {
				_ = late.conn.Close()
			}
		}()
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
