package etcdtest

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/offramp/offramp/internal/testing/relay"
	"github.com/offramp/offramp/plan"
)

var errExited = errors.New("etcd exited")

// settings are all that it takes to run one member.
type settings struct {
	Options
	ports
	name, address, dir string
	// initial and state are etcd's initial-cluster and initial-cluster-state.
	initial []string
	state   string

	tls                       *tls.Config
	caFile, certFile, keyFile string
}

func (s settings) dataDir() string { return filepath.Join(s.dir, "data") }

func (s settings) clientURL(port int) string {
	if s.TLS {
		return "https://" + hostPort(s.address, port)
	}
	return "http://" + hostPort(s.address, port)
}

func (s settings) innerPeerURL() string { return "http://" + hostPort(s.address, s.innerPeer) }

// server is one run of a member, from its start to its exit.
type server struct {
	settings
	// conn and web reach the inner ports, so no fault or delay touches them.
	conn *grpc.ClientConn
	web  *http.Client
	// clients is nil for a process that serves its client port itself.
	peers, clients *relay.Relay
	process        atomic.Pointer[os.Process]
	fault          fault // Guarded by the Cluster's mu.

	cancel                 context.CancelFunc
	listening, ready, done chan struct{}
	id                     plan.MemberID // Set before ready is closed.
	err                    error         // Set before done is closed.
}

// launch starts a server without waiting for it.
func launch(settings settings) (_ *server, err error) {
	s := &server{
		settings:  settings,
		web:       &http.Client{Transport: &http.Transport{}},
		listening: make(chan struct{}), ready: make(chan struct{}), done: make(chan struct{}),
	}
	if err := s.plug(); err != nil {
		s.unplug()
		return nil, err
	}
	run := s.runEmbedded
	if s.Binary != "" {
		run = s.runProcess
	}
	var ctx context.Context
	ctx, s.cancel = context.WithCancel(context.Background())
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		s.watchStart(ctx)
	}()
	go func() {
		defer close(s.done)
		s.err = run(ctx)
		s.cancel()
		s.unplug()
		<-watched
	}()
	return s, nil
}

func (s *server) plug() (err error) {
	s.peers, err = relay.Start(relay.Options{
		Listen: hostPort(s.address, s.peer), Target: hostPort(s.address, s.innerPeer), Identify: raftSender,
	})
	if err != nil {
		return err
	}
	if s.Binary == "" || s.RoundTrip > 0 {
		s.clients, err = relay.Start(relay.Options{
			Listen: hostPort(s.address, s.client), Target: hostPort(s.address, s.innerClient), RoundTrip: s.RoundTrip,
		})
		if err != nil {
			return err
		}
	}
	security := insecure.NewCredentials()
	if s.tls != nil {
		security = credentials.NewTLS(s.tls)
	}
	const redial = 20 * time.Millisecond
	s.conn, err = grpc.NewClient("passthrough:///"+hostPort(s.address, s.innerClient),
		grpc.WithTransportCredentials(security), grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: redial, Multiplier: 1, MaxDelay: redial},
			MinConnectTimeout: time.Minute,
		}))
	return err
}

// unplug drops every connection to the server, as the kernel does when a process dies.
func (s *server) unplug() {
	for _, r := range []*relay.Relay{s.clients, s.peers} {
		if r != nil {
			r.Close()
		}
	}
	if s.conn != nil {
		_ = s.conn.Close()
	}
	s.web.CloseIdleConnections()
}

// watchStart marks the two stages of a start. etcd serves clients only once a quorum
// has recorded its name.
func (s *server) watchStart(ctx context.Context) {
	until := func(try func() error) bool {
		for try() != nil {
			if sleep(ctx, 10*time.Millisecond) != nil {
				return false
			}
		}
		return true
	}
	if !until(func() error { _, err := s.members(ctx); return err }) {
		return
	}
	close(s.listening)
	if until(func() error {
		status, err := s.status(ctx)
		s.id = plan.MemberID(status.GetHeader().GetMemberId())
		return err
	}) {
		close(s.ready)
	}
}

func (s *server) await(ctx context.Context, stage <-chan struct{}) error {
	select {
	case <-stage:
		return nil
	case <-s.done:
		return errors.Join(errExited, s.err)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *server) kill() {
	s.cancel()
	<-s.done
}

func (s *server) exited() bool { return isClosed(s.done) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (s *server) status(ctx context.Context) (*pb.StatusResponse, error) {
	return pb.NewMaintenanceClient(s.conn).Status(ctx, &pb.StatusRequest{})
}

// members asks the peer port, which answers on a learner and without a quorum.
func (s *server) members(ctx context.Context) ([]plan.Member, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.innerPeerURL()+"/members", nil)
	if err != nil {
		return nil, err
	}
	response, err := s.web.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var listed []struct {
		ID                   uint64
		Name                 string
		PeerURLs, ClientURLs []string
		IsLearner            bool
	}
	if err := json.NewDecoder(response.Body).Decode(&listed); err != nil {
		return nil, fmt.Errorf("reading the members: %w", err)
	}
	members := make([]plan.Member, len(listed))
	for i, m := range listed {
		members[i] = plan.Member{ID: plan.MemberID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, Role: plan.Voter}
		if m.IsLearner {
			members[i].Role = plan.Learner
		}
	}
	return members, nil
}
