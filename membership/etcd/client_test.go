package etcd_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/internal/testing/pki"
	"github.com/offramp/offramp/internal/testing/realtest"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

// patient is long enough that a busy machine does not pass for a dead member.
const patient = 4 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, config etcd.Config) *etcd.Client {
	t.Helper()
	config.ProbeTimeout = patient
	client, err := etcd.New(config)
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// health gives the members' health in order of name, such as "healthy unknown".
func health(seen plan.Etcd) string {
	members := slices.SortedFunc(slices.Values(seen.Members), func(a, b plan.Member) int { return strings.Compare(a.Name, b.Name) })
	var words []string
	for _, m := range members {
		if words = append(words, string(m.Health)); m.Health == plan.Unknown {
			words[len(words)-1] = "unknown"
		}
	}
	return strings.Join(words, " ")
}

// observe looks again if need be, since an election can interrupt any one look.
func observe(t *testing.T, client *etcd.Client, hints etcd.Hints, want string) (seen plan.Etcd) {
	t.Helper()
	for range 5 {
		if seen = client.Observe(t.Context(), hints); health(seen) == want && seen.Linearizable == (seen.Leader != 0) {
			return seen
		}
	}
	t.Fatalf("the members are %q, want %q: %+v", health(seen), want, seen)
	return seen
}

// lead tries again if need be, since etcd never answers a move that raft has given up.
func lead(t *testing.T, c *etcdtest.Cluster, name string) {
	t.Helper()
	kubetest.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), patient)
		defer cancel()
		return c.MoveLeader(ctx, c.ID(name))
	})
}

func hostsOf(c *etcdtest.Cluster) etcd.Hints {
	var hosts []plan.Host
	for _, m := range c.Members() {
		hosts = append(hosts, plan.Host{Name: m.Name, NodeName: m.Name, Node: &plan.Node{}, Etcd: true, Addresses: []string{m.Name, etcdtest.Address(m)}})
	}
	return etcd.Hints{Hosts: func() []plan.Host { return hosts }}
}

func TestClient(t *testing.T) {
	realtest.Together(t, map[string]func(*testing.T){
		"faults":                        testFaults,
		"changes":                       testChanges,
		"learners and alarms":           testLearnersAndAlarms,
		"another cluster":               testAnotherCluster,
		"certificates":                  testCertificates,
		"tunnel":                        testTunnel,
		"the caller's own client":       testOwnClient,
		"the caller's own clientv3":     testClientV3,
		"an address that leads amiss":   testAddressLeadsElsewhere,
		"what its peers say":            func(t *testing.T) { testPeers(t, "") },
		"a leader that we cannot reach": testLeaderIsAlive,
		"a founder that restarts alone": testFounderRestartsAlone,
		"a removal during the probe":    testRemovalDuringTheProbe,
		"a returning learner":           testReturningLearnerIsNotAwaited,
	})
}

func testFaults(t *testing.T) {
	c := etcdtest.ForTest(t, etcdtest.Options{TLS: true})
	lead(t, c, "cp-1")
	var dials atomic.Int32
	client := connect(t, etcd.Config{Endpoints: c.Endpoints()[:1], TLS: c.TLS(), Dial: func(ctx context.Context, address string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}})
	for range 10 {
		if seen := observe(t, client, etcd.Hints{}, "healthy healthy healthy"); !seen.AlarmsKnown || seen.ClusterID == 0 {
			t.Fatalf("got %+v", seen)
		}
	}
	if dials.Load() != 3 {
		t.Errorf("ten observations of three members made %d connections", dials.Load())
	}

	third := c.ID("cp-3")
	c.Partition(third) // Its status still looks healthy, and names a leader.
	observe(t, client, etcd.Hints{}, "healthy healthy unhealthy")
	c.Heal(third)
	observe(t, client, etcd.Hints{}, "healthy healthy healthy")
	c.Freeze(third)
	observe(t, client, etcd.Hints{}, "healthy healthy unreachable")
	c.Kill(third)
	c.Kill(c.ID("cp-2"))
	if seen := observe(t, client, etcd.Hints{}, "unhealthy unreachable unreachable"); seen.Linearizable || seen.AlarmsKnown {
		t.Errorf("with no quorum, got %+v", seen)
	}
	c.Kill(c.ID("cp-1"))
	if seen := observe(t, client, etcd.Hints{}, ""); !strings.Contains(seen.Problem, "connection refused") {
		t.Errorf("the problem is %q", seen.Problem)
	}
}

func testChanges(t *testing.T) {
	c := etcdtest.ForTest(t, etcdtest.Options{})
	client := connect(t, etcd.Config{Endpoints: c.Endpoints()})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, c.Settle(ctx))
	first, second, third := c.ID("cp-1"), c.ID("cp-2"), c.ID("cp-3")
	must(t, c.MoveLeader(ctx, first))
	if err := client.Remove(ctx, first, second); err == nil {
		t.Fatal("a member was removed with no observation")
	}
	observe(t, client, etcd.Hints{}, "healthy healthy healthy")

	if err := client.MoveLeader(ctx, third, second); !errors.Is(err, rpctypes.ErrNotLeader) {
		t.Errorf("a move sent to a follower gave %v", err)
	}
	must(t, client.MoveLeader(ctx, first, second))
	if got := observe(t, client, etcd.Hints{}, "healthy healthy healthy").Leader; got != second {
		t.Errorf("%s leads, want %s", got, second)
	}
	if err := client.Remove(ctx, first, first); err == nil || len(c.Members()) != 3 {
		t.Errorf("a removal sent to its target gave %v", err)
	}
	must(t, client.Remove(ctx, second, first))
	observe(t, client, etcd.Hints{Leaving: []plan.MemberID{first}}, "healthy healthy")
	if err := client.Remove(ctx, second, first); !errors.Is(err, rpctypes.ErrMemberNotFound) {
		t.Errorf("a second removal gave %v", err)
	}
}

func testLearnersAndAlarms(t *testing.T) {
	c := etcdtest.ForTest(t, etcdtest.Options{Names: []string{"cp-1"}})
	client := connect(t, etcd.Config{Endpoints: c.Endpoints()})
	learner, err := c.AddLearner(t.Context(), c.NewAddress())
	must(t, err)
	observe(t, client, etcd.Hints{}, "unreachable healthy")
	must(t, c.Start(t.Context(), learner, "cp-2"))
	alarms := []plan.Alarm{{Member: learner, Kind: plan.Corrupt}, {Member: learner, Kind: plan.NoSpace}}
	for _, a := range alarms {
		must(t, c.RaiseAlarm(t.Context(), a))
	}
	seen := observe(t, client, etcd.Hints{}, "healthy healthy")
	if !slices.Equal(seen.Alarms, alarms) || !slices.ContainsFunc(seen.Members, func(m plan.Member) bool { return m.Role == plan.Learner }) {
		t.Fatalf("got %+v", seen)
	}
	must(t, client.Disarm(t.Context(), c.ID("cp-1"), alarms[0]))
	if got := observe(t, client, etcd.Hints{}, "healthy healthy").Alarms; !slices.Equal(got, alarms[1:]) {
		t.Errorf("the alarms are %v", got)
	}
}

func testAnotherCluster(t *testing.T) {
	large := etcdtest.ForTest(t, etcdtest.Options{Names: []string{"a", "b"}})
	small := etcdtest.ForTest(t, etcdtest.Options{Names: []string{"c"}})
	client := connect(t, etcd.Config{Endpoints: append(large.Endpoints(), small.Endpoints()...)})
	for range 5 {
		if seen := observe(t, client, etcd.Hints{}, "healthy healthy"); len(seen.Strangers) != 1 {
			t.Fatalf("the strangers are %v", seen.Strangers)
		}
	}
	recorded := client.Observe(t.Context(), etcd.Hints{}).Strangers[0].ClusterID
	observe(t, client, etcd.Hints{ClusterID: recorded}, "healthy")
}

func testCertificates(t *testing.T) {
	c := etcdtest.ForTest(t, etcdtest.Options{TLS: true, Names: []string{"cp-1"}})
	files := c.Credentials()
	config, err := etcd.LoadTLS(files.CAFile, files.CertFile, files.KeyFile)
	must(t, err)
	observe(t, connect(t, etcd.Config{Endpoints: c.Endpoints(), TLS: config}), etcd.Hints{}, "healthy")

	other, err := pki.NewCA("other")
	must(t, err)
	untrusting, anonymous := config.Clone(), config.Clone()
	untrusting.RootCAs, anonymous.Certificates = other.Pool(), nil
	for _, config := range []*tls.Config{untrusting, anonymous, nil} {
		if seen := observe(t, connect(t, etcd.Config{Endpoints: c.Endpoints(), TLS: config}), etcd.Hints{}, ""); seen.Problem == "" {
			t.Error("no problem was named")
		}
	}
}

type tunnel func(ctx context.Context, node string) (net.Conn, error)

func (f tunnel) Dial(ctx context.Context, node string) (net.Conn, error) { return f(ctx, node) }

// refused is a tunnel that opens, and then reports that nothing listens.
type refused struct{ net.Conn }

func (refused) Read([]byte) (int, error)  { return 0, syscall.ECONNREFUSED }
func (refused) Write([]byte) (int, error) { return 0, syscall.ECONNREFUSED }

func testTunnel(t *testing.T) {
	c := etcdtest.ForTest(t, etcdtest.Options{TLS: true, Names: []string{"cp-1", "cp-2", "cp-3", "cp-4"}})
	addresses := map[string]string{}
	for _, m := range c.Members() {
		addresses[m.Name] = strings.TrimPrefix(m.ClientURLs[0], "https://")
	}
	lead(t, c, "cp-1")
	// With no metrics, only the tunnel's own errors tell the members apart.
	client := connect(t, etcd.Config{TLS: c.TLS(), Metrics: servesPage(""), Tunnel: tunnel(func(ctx context.Context, node string) (net.Conn, error) {
		switch node {
		case "cp-2":
			return nil, fmt.Errorf("the API server: %w", syscall.ECONNREFUSED)
		case "cp-3":
			near, _ := net.Pipe()
			return refused{near}, nil
		case "cp-4":
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return new(net.Dialer).DialContext(ctx, "tcp", addresses[node])
	})})
	observe(t, client, hostsOf(c), "healthy unknown unreachable unknown")
}

func testOwnClient(t *testing.T) {
	c := etcdtest.ForTest(t, etcdtest.Options{})
	var own sync.Map
	for _, endpoint := range c.Endpoints() {
		client, err := clientv3.New(clientv3.Config{Endpoints: []string{endpoint}, Logger: zap.NewNop()})
		must(t, err)
		defer client.Close()
		own.Store(endpoint, client.ActiveConnection())
	}
	observe(t, connect(t, etcd.Config{Endpoints: c.Endpoints(), Connect: func(url string) (*grpc.ClientConn, error) {
		conn, _ := own.Load(url)
		return conn.(*grpc.ClientConn), nil
	}}), etcd.Hints{}, "healthy healthy healthy")
}

// The client blocks until a member answers, as KCP's does, and that must not hold a probe up.
func testClientV3(t *testing.T) {
	c := etcdtest.ForTest(t, etcdtest.Options{TLS: true, Names: []string{"cp-1", "cp-2", "cp-3", "cp-4"}})
	lead(t, c, "cp-1")
	must(t, c.Settle(t.Context()))
	own, err := clientv3.New(clientv3.Config{
		Endpoints: c.Endpoints(), TLS: c.TLS(), Logger: zap.NewNop(), DialTimeout: time.Hour,
		DialOptions: []grpc.DialOption{grpc.WithBlock()}, //nolint:staticcheck // Callers still use it.
	})
	must(t, err)
	defer own.Close()
	c.Kill(c.ID("cp-4"))
	client, dead := connect(t, etcd.Config{Client: own}), c.ID("cp-4")
	// From 3.7 on the client does not block. A refusal through its dialer leaves the health unknown.
	kubetest.Eventually(t, func() error {
		seen := client.Observe(t.Context(), etcd.Hints{})
		wrong := func(m plan.Member) bool { return (m.Health == plan.Healthy) == (m.ID == dead) }
		if len(seen.Members) != 4 || slices.ContainsFunc(seen.Members, wrong) {
			return fmt.Errorf("saw %+v", seen)
		}
		return nil
	})
	kubetest.Eventually(t, func() error { return client.Remove(t.Context(), c.ID("cp-1"), dead) })
	must(t, client.Close())
	if list, err := own.MemberList(t.Context()); err != nil || len(list.Members) != 3 {
		t.Errorf("the caller's client then gives %v, %v", list, err)
	}
}

func TestVerified(t *testing.T) {
	t.Parallel()
	c := etcdtest.ForTest(t, etcdtest.Options{TLS: true, Names: []string{"cp-1"}})
	other, err := pki.NewCA("other")
	must(t, err)
	trusting, wrong := c.TLS().Clone(), c.TLS().Clone()
	trusting.InsecureSkipVerify, wrong.InsecureSkipVerify, wrong.RootCAs = true, true, x509.NewCertPool()
	wrong.RootCAs.AppendCertsFromPEM(other.Cert)
	for config, members := range map[*tls.Config]string{trusting: "healthy", wrong: ""} {
		verified, err := etcd.Verified(config)
		must(t, err)
		observe(t, connect(t, etcd.Config{Endpoints: c.Endpoints(), TLS: verified}), etcd.Hints{}, members)
	}
	if _, err := etcd.Verified(&tls.Config{InsecureSkipVerify: true}); err == nil || !trusting.InsecureSkipVerify {
		t.Errorf("with no CA it gave %v, and the caller's own still skips verification: %t", err, trusting.InsecureSkipVerify)
	}
}

// A healthy member's answer must not be taken for that of another, whose address leads to it.
func testAddressLeadsElsewhere(t *testing.T) {
	c := etcdtest.ForTest(t, etcdtest.Options{TLS: true})
	i := slices.IndexFunc(c.Members(), func(m plan.Member) bool { return m.Name == "cp-1" })
	first := strings.TrimPrefix(c.Members()[i].ClientURLs[0], "https://")
	config := c.TLS().Clone()
	config.ServerName = "localhost"
	// With no endpoints, it starts from the hosts' addresses.
	client := connect(t, etcd.Config{TLS: config, Dial: func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", first)
	}})
	observe(t, client, hostsOf(c), "healthy unknown unknown")
}

// A voter that is removed between the list and its own probe has not failed.
func testRemovalDuringTheProbe(t *testing.T) {
	c := etcdtest.ForTest(t, etcdtest.Options{})
	lead(t, c, "cp-1")
	must(t, c.Settle(t.Context()))
	target, at := named(c.Members(), "cp-3").ID, clientAddress(c, "cp-3")
	// It is dialled only once it is listed, since it is no endpoint.
	client := connect(t, etcd.Config{Endpoints: []string{clientAddress(c, "cp-1")}, Dial: func(ctx context.Context, address string) (net.Conn, error) {
		if address != at {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
		return nil, errors.Join(c.Remove(t.Context(), target), syscall.ECONNREFUSED)
	}})
	if seen := client.Observe(t.Context(), etcd.Hints{}); len(seen.Members) != 2 {
		t.Errorf("the members are %q, want the two that remain", health(seen))
	}
}

func TestBadConfiguration(t *testing.T) {
	for want, config := range map[string]etcd.Config{
		"does not verify":          {TLS: &tls.Config{InsecureSkipVerify: true}},
		"not of the form":          {Endpoints: []string{"unix:///run/etcd.sock"}},
		"holds credentials":        {Endpoints: []string{"https://root:secret@127.0.0.1:2379"}},
		"use a client certificate": {Endpoints: []string{"https://root:secret/1@127.0.0.1:2379"}},
		"cannot be combined":       {Endpoints: []string{"127.0.0.1"}, Tunnel: tunnel(nil)},
		"no way to reach":          {},
		"a tunnel needs TLS":       {Tunnel: tunnel(nil)},
		"probe timeout":            {ProbeTimeout: time.Hour},
	} {
		if _, err := etcd.New(config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("want an error about %q, got %v", want, err)
		}
	}
	junk := filepath.Join(t.TempDir(), "junk")
	must(t, os.WriteFile(junk, []byte("secret"), 0o600))
	for want, files := range map[string][3]string{"no PEM": {junk}, "together": {"", junk}, "client certificate": {"", junk, junk}, "no such file": {junk + "x"}} {
		if _, err := etcd.LoadTLS(files[0], files[1], files[2]); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("want an error about %q, got %v", want, err)
		}
	}
}
