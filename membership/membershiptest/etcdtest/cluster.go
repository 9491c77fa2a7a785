// Package etcdtest starts real etcd clusters for tests and demonstrations, and
// breaks them on request.
//
// Each member has a loopback address of its own, with etcd's usual ports where they
// are free, so it can be matched to a host as in a real cluster. That needs a system
// that routes all of 127.0.0.0/8, as Linux does. Clusters never collide, even across
// processes, and print nothing.
//
// The membership calls are naive on purpose. Each is sent once, checks nothing, and
// returns etcd's own error, for [errors.Is] with the values in etcd's rpctypes.
package etcdtest

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/offramp/offramp/internal/testing/pki"
	"github.com/offramp/offramp/plan"
)

// Cluster is a running etcd cluster. It is safe for concurrent use.
type Cluster struct {
	options     Options
	dir         string
	ca          *pki.CA
	tls         *tls.Config
	credentials Credentials

	mu     sync.Mutex
	block  *block
	closed bool
	// servers holds the latest run of every member that was ever started.
	servers map[plan.MemberID]*server
	// members is the freshest membership seen, as of the log index applied. It outlives
	// the member that knew it.
	members []plan.Member
	applied uint64
	// connected is when a member last reached its peers anew.
	connected time.Time
}

// Credentials let a client in when [Options.TLS] is set. The files last until
// [Cluster.Close].
type Credentials struct {
	// CAFile, CertFile and KeyFile are as etcdctl's --cacert, --cert and --key.
	CAFile, CertFile, KeyFile string
	// CACert and CAKey are the authority in PEM, for a client that signs its own
	// certificate as Cluster API does.
	CACert, CAKey []byte
}

// New starts a cluster and returns once every member serves. The context limits
// only the start. Call [Cluster.Close] when done.
func New(ctx context.Context, options Options) (*Cluster, error) {
	options, err := options.complete()
	if err != nil {
		return nil, err
	}
	block, err := claimBlock()
	if err != nil {
		return nil, err
	}
	c := &Cluster{options: options, block: block, servers: map[plan.MemberID]*server{}}
	if err := c.found(ctx); err != nil {
		c.Close()
		return nil, fmt.Errorf("starting etcd: %w", err)
	}
	return c, nil
}

// ForTest is [New] for a test, which it fails on error. The cluster is closed when
// the test ends.
func ForTest(t testing.TB, options Options) *Cluster {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	c, err := New(ctx, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func (c *Cluster) found(ctx context.Context) (err error) {
	if c.dir, err = os.MkdirTemp("", "etcdtest-"); err != nil {
		return err
	}
	if c.options.TLS {
		if err := c.makeCredentials(); err != nil {
			return err
		}
	}
	founders := make([]settings, len(c.options.Names))
	var initial []string
	for i, name := range c.options.Names {
		if founders[i], err = c.prepare(name, c.NewAddress()); err != nil {
			return err
		}
		initial = append(initial, name+"="+founders[i].peerURL(founders[i].address))
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, founder := range founders {
		founder.initial, founder.state = initial, "new"
		group.Go(func() error {
			s, err := launch(founder)
			if err != nil {
				return err
			}
			if err := s.await(ctx, s.ready); err != nil {
				s.kill()
				return err
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			c.servers[s.id], c.connected = s, time.Now()
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	c.refresh()
	return nil
}

func (c *Cluster) makeCredentials() (err error) {
	if c.ca, err = pki.NewCA("etcd-ca"); err != nil {
		return err
	}
	client, err := c.ca.Issue("etcd-client")
	if err != nil {
		return err
	}
	c.credentials = Credentials{CACert: c.ca.Cert, CAKey: c.ca.Key}
	if c.credentials.CAFile, _, err = c.ca.Write(filepath.Join(c.dir, "ca")); err != nil {
		return err
	}
	if c.credentials.CertFile, c.credentials.KeyFile, err = client.Write(filepath.Join(c.dir, "client")); err != nil {
		return err
	}
	c.tls, err = c.ca.ClientConfig(client)
	return err
}

// prepare makes the folder and the certificate of a new member.
func (c *Cluster) prepare(name, address string) (settings, error) {
	s := settings{Options: c.options, ports: c.block.ports, name: name, address: address, tls: c.tls, caFile: c.credentials.CAFile}
	var err error
	if s.dir, err = os.MkdirTemp(c.dir, "member-"); err != nil || c.ca == nil {
		return s, err
	}
	pair, err := c.ca.Issue(name, address, "127.0.0.1", "localhost")
	if err != nil {
		return s, err
	}
	s.certFile, s.keyFile, err = pair.Write(filepath.Join(s.dir, "server"))
	return s, err
}

// Close kills every member and deletes its data. It may be called twice.
func (c *Cluster) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	servers := c.running()
	for _, s := range servers {
		s.cancel()
	}
	for _, s := range servers {
		s.kill()
	}
	_ = os.RemoveAll(c.dir)
	_ = c.block.claim.Close()
}

// TLS returns a client's configuration, or nil without [Options.TLS]. Each member's
// certificate is good for its address, 127.0.0.1 and localhost.
func (c *Cluster) TLS() *tls.Config { return c.tls.Clone() }

// Credentials returns the zero value without [Options.TLS].
func (c *Cluster) Credentials() Credentials { return c.credentials }

// NewAddress returns an IP address that no member has had. A cluster has about
// 4,000, after which it returns "".
func (c *Cluster) NewAddress() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.block.next()
}

// Start runs a member. The first time, it joins under that name with no data. Later
// it restarts with the name and the data that it had. A removed member that still
// runs at its address is killed first.
//
// Start returns once the member serves. If too few voters are up for it ever to do
// so, it returns as soon as the member listens to its peers.
func (c *Cluster) Start(ctx context.Context, id plan.MemberID, name string) error {
	// etcd gives up a join if the peer that it asks has yet to hear of the new member.
	const attempts = 5
	for attempt := 1; ; attempt++ {
		joining := c.server(id) == nil
		s, err := c.start(id, name)
		if err == nil {
			err = c.awaitStart(ctx, s)
		}
		if err == nil {
			return nil
		}
		if !joining || !errors.Is(err, errExited) || attempt == attempts {
			return fmt.Errorf("starting member %s: %w", id, err)
		}
		c.mu.Lock()
		delete(c.servers, id)
		c.mu.Unlock()
		if err := sleep(ctx, c.options.Timing.Heartbeat*time.Duration(attempt)); err != nil {
			return err
		}
	}
}

func (c *Cluster) start(id plan.MemberID, name string) (*server, error) {
	settings, err := c.settingsFor(id, name)
	if err != nil {
		return nil, err
	}
	for other, s := range c.running() {
		if other != id && s.address == settings.address {
			c.Kill(other)
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errors.New("the cluster is closed")
	}
	if old := c.servers[id]; old != nil && !old.exited() {
		return nil, errors.New("it is running")
	}
	s, err := launch(settings)
	if err != nil {
		return nil, err
	}
	c.servers[id] = s
	c.applyFaults()
	return s, nil
}

func (c *Cluster) settingsFor(id plan.MemberID, name string) (settings, error) {
	if old := c.server(id); old != nil {
		return old.settings, nil
	}
	if err := checkName(name); err != nil {
		return settings{}, err
	}
	members := c.Members()
	i := slices.IndexFunc(members, func(m plan.Member) bool { return m.ID == id })
	if i < 0 {
		return settings{}, errors.New("it is not a member")
	}
	address := Address(members[i])
	if !c.block.contains(address) || members[i].PeerURLs[0] != c.block.peerURL(address) {
		return settings{}, fmt.Errorf("its peer URL %s is not one of this cluster's", members[i].PeerURLs[0])
	}
	s, err := c.prepare(name, address)
	s.state, s.initial = "existing", []string{name + "=" + s.peerURL(address)}
	// etcd matches the others by URL, and their real names may be missing or repeated.
	for _, m := range slices.Delete(members, i, i+1) {
		for _, url := range m.PeerURLs {
			s.initial = append(s.initial, m.ID.String()+"="+url)
		}
	}
	return s, err
}

func (c *Cluster) awaitStart(ctx context.Context, s *server) error {
	if err := s.await(ctx, s.listening); err != nil {
		return err
	}
	voters, up := 0, 0
	for _, m := range c.Members() {
		if m.Role == plan.Voter {
			voters++
			if m.Health == plan.Healthy {
				up++
			}
		}
	}
	if up > voters/2 {
		if err := s.await(ctx, s.ready); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.connected = time.Now()
	return nil
}

// Settle waits until five seconds have passed since a member last started or was
// healed. Until then etcd refuses most membership changes as "unhealthy cluster".
func (c *Cluster) Settle(ctx context.Context) error {
	// Peers redial one another ten times a second, and later on a busy machine.
	const rule, margin = 5 * time.Second, 500 * time.Millisecond
	c.mu.Lock()
	settled := c.connected.Add(rule + margin)
	c.mu.Unlock()
	return sleep(ctx, time.Until(settled))
}

func (c *Cluster) server(id plan.MemberID) *server {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.servers[id]
}

func (c *Cluster) running() map[plan.MemberID]*server {
	c.mu.Lock()
	defer c.mu.Unlock()
	running := map[plan.MemberID]*server{}
	for id, s := range c.servers {
		if !s.exited() {
			running[id] = s
		}
	}
	return running
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
