// Package etcd probes and changes an etcd cluster for a remover.
//
// It keeps one connection to each member and speaks through etcd's own gRPC stubs.
// The balancing client would not do: a probe must reach one known member, a leader
// move must reach the leader and must not be retried, and a closed port should fail
// at once. It works with etcd 3.4 to 3.7.
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"reflect"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/offramp/offramp/plan"
)

const (
	// DefaultProbeTimeout is how long a member has to answer, unless [Config] says otherwise.
	DefaultProbeTimeout = 1500 * time.Millisecond
	// MaxProbeTimeout bounds it, since the first answers age while the last is awaited.
	MaxProbeTimeout = 15 * time.Second
)

// Config says how to reach the members. With neither Endpoints nor Tunnel, each etcd
// host is dialled at https://ADDRESS:2379, and an external etcd where the API servers dial it.
//
// At least one of Endpoints, TLS, Client and Connect must be set, so a Tunnel always needs TLS.
type Config struct {
	// Endpoints are where to ask for the member list, written as for etcdctl. The
	// members are then dialled at the client URLs that they advertise.
	Endpoints []string
	// TLS has the CA and the client certificate. It must verify the server.
	TLS *tls.Config
	// Dial replaces the TCP dialer.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// Tunnel reaches members through their Nodes, in place of Endpoints. The
	// certificate is verified for "localhost" unless TLS names another server.
	Tunnel Tunnel
	// Client is the caller's own *clientv3.Client, in place of TLS and Dial. Each member gets a
	// connection with its credentials and dialer, and its endpoints are the default for Endpoints.
	Client Dialer
	// Connect supplies the caller's own connection to a client URL, in place of TLS
	// and Dial: for a clientv3.Client with that one endpoint, its ActiveConnection.
	// It must lead to that member alone, and is never closed by the Client.
	Connect func(url string) (*grpc.ClientConn, error)
	// Metrics fetches /metrics from a client URL, for a caller that sets Client or Connect. Without
	// it, that caller cannot learn from etcd whether a member that does not answer is dead.
	Metrics http.RoundTripper
	// ProbeTimeout is how long each member has to answer.
	ProbeTimeout time.Duration
}

// Dialer is the part of clientv3.Client that [Config] needs.
type Dialer interface {
	Endpoints() []string
	Dial(endpoint string) (*grpc.ClientConn, error)
}

// Tunnel opens a stream to the client port of the etcd member on a Node.
//
// A failed tunnel says nothing about the member. Only a stream error that wraps
// [syscall.ECONNREFUSED] does: it means that nothing listens at the far end.
type Tunnel interface {
	Dial(ctx context.Context, node string) (net.Conn, error)
}

// Client observes and changes one cluster. It is safe for concurrent use.
type Client struct {
	config Config
	seeds  []route

	mu    sync.Mutex
	links map[route]*link
	// cluster is the one that the last observation saw.
	cluster plan.ClusterID
	closed  bool
}

// New checks the configuration. It connects to nothing.
func New(config Config) (*Client, error) {
	if err := config.check(); err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	config.ProbeTimeout = cmp.Or(config.ProbeTimeout, DefaultProbeTimeout)
	if config.Client != nil && len(config.Endpoints) == 0 {
		config.Endpoints = config.Client.Endpoints()
	}
	c := &Client{config: config, links: map[route]*link{}}
	for _, endpoint := range config.Endpoints {
		r, err := parseEndpoint(endpoint, config.TLS != nil)
		if err != nil {
			return nil, fmt.Errorf("etcd: %w", err)
		}
		c.seeds = append(c.seeds, r)
	}
	return c, nil
}

func (c *Config) check() error {
	// Endpoints say for themselves whether they use TLS, and so do the caller's connections.
	// A member that is found through its host is always reached over TLS.
	callerChooses := len(c.Endpoints) > 0 || c.Connect != nil || c.Client != nil
	switch {
	case c.TLS != nil && !verifiesServer(c.TLS):
		return errors.New("the TLS configuration does not verify the server; etcd.Verified gives one that does")
	case c.Client != nil && (c.Connect != nil || reflect.ValueOf(c.Client).IsZero()):
		return errors.New("the Client is a nil pointer, or is combined with Connect")
	case c.Tunnel != nil && callerChooses:
		return errors.New("a tunnel cannot be combined with endpoints or with the caller's connections")
	case c.ProbeTimeout < 0 || c.ProbeTimeout > MaxProbeTimeout:
		return fmt.Errorf("the probe timeout must be between 0 and %s", MaxProbeTimeout)
	case c.TLS == nil && c.Tunnel != nil:
		return errors.New("a tunnel needs TLS, with etcd's CA and a client certificate")
	case c.TLS == nil && !callerChooses:
		return errors.New("there is no way to reach the members; set TLS, with etcd's CA and a client certificate, or Endpoints")
	}
	return nil
}

// Warm starts connecting to the endpoints, and returns at once.
func (c *Client) Warm() {
	if c.config.Client != nil {
		return // Its Dial may block.
	}
	for _, seed := range c.seeds {
		if conn, _, err := c.link(seed).open(context.Background()); err == nil {
			conn.Connect()
		}
	}
}

// Close closes every connection.
func (c *Client) Close() error {
	c.mu.Lock()
	links := c.links
	c.links, c.closed = nil, true
	c.mu.Unlock()
	for _, l := range links {
		l.hangUp()
	}
	return nil
}

// link returns the link for a route, making it if need be.
func (c *Client) link(r route) *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.links[r]
	if l == nil {
		l = &link{route: r, config: &c.config, closed: c.closed}
		if !c.closed {
			c.links[r] = l
		}
	}
	return l
}

// connTo returns the connection on which a member answered the last observation.
func (c *Client) connTo(ctx context.Context, id plan.MemberID) (*grpc.ClientConn, error) {
	c.mu.Lock()
	var found *link
	for _, l := range c.links {
		if l.member == id && l.answered {
			found = l
		}
	}
	c.mu.Unlock()
	if found == nil {
		return nil, fmt.Errorf("member %s did not answer the last observation", id)
	}
	conn, _, err := found.open(ctx)
	return conn, err
}
