package etcd_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

func named(members []plan.Member, name string) plan.Member {
	return members[slices.IndexFunc(members, func(m plan.Member) bool { return m.Name == name })]
}

func clientAddress(c *etcdtest.Cluster, name string) string {
	_, address, _ := strings.Cut(named(c.Members(), name).ClientURLs[0], "://")
	return address
}

// closedTo is a firewall that rejects connections to one address.
func closedTo(closed string) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, address string) (net.Conn, error) {
		if address == closed {
			return nil, syscall.ECONNREFUSED
		}
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
}

type servesPage string

func (page servesPage) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusUnsupportedMediaType, Body: io.NopCloser(strings.NewReader(string(page)))}, nil
}

// testPeers runs the given etcd program, or the embedded one.
func testPeers(t *testing.T, binary string) {
	c := etcdtest.ForTest(t, etcdtest.Options{TLS: true, Binary: binary, Timing: etcdtest.EtcdTiming})
	third := c.ID("cp-3")
	contact := func(client *etcd.Client, hints etcd.Hints, health string, want plan.Contact) plan.Member {
		t.Helper()
		lead(t, c, "cp-1")
		m := named(observe(t, client, hints, "healthy healthy "+health).Members, "cp-3")
		if m.Contact != want || (m.Silence != "") != (want == plan.OutOfContact) {
			t.Fatalf("got %+v, want the contact %q", m, want)
		}
		return m
	}
	dial := closedTo(clientAddress(c, "cp-3"))
	walled := connect(t, etcd.Config{Endpoints: c.Endpoints(), TLS: c.TLS(), Dial: dial})
	contact(walled, etcd.Hints{}, "unknown", plan.InContact)
	tunnelled := connect(t, etcd.Config{TLS: c.TLS(), Tunnel: tunnel(func(ctx context.Context, node string) (net.Conn, error) {
		return dial(ctx, clientAddress(c, node))
	})})
	contact(tunnelled, hostsOf(c), "unknown", plan.InContact)
	// k3s and RKE2 answer with an error where the metrics would be.
	mute := connect(t, etcd.Config{Endpoints: c.Endpoints(), TLS: c.TLS(), Dial: dial, Metrics: servesPage("invalid gRPC request method")})
	contact(mute, etcd.Hints{}, "unreachable", "")

	c.Freeze(third) // Its connections stay open, so only the silence shows.
	first := contact(walled, etcd.Hints{}, "unreachable", plan.OutOfContact)
	if again := contact(walled, etcd.Hints{}, "unreachable", plan.OutOfContact); again.Silence != first.Silence {
		t.Errorf("the silence %s became %s, and the member has said nothing", first.Silence, again.Silence)
	}
	c.Heal(third)
	must(t, c.Settle(t.Context()))
	contact(walled, etcd.Hints{}, "unknown", plan.InContact)
	c.Kill(third)
	if later := contact(walled, etcd.Hints{}, "unreachable", plan.OutOfContact); later.Silence == first.Silence {
		t.Error("nothing shows that the member worked between the two looks")
	}
}

func testLeaderIsAlive(t *testing.T) {
	c := etcdtest.ForTest(t, etcdtest.Options{Timing: etcdtest.EtcdTiming})
	lead(t, c, "cp-1")
	client := connect(t, etcd.Config{Endpoints: c.Endpoints(), Dial: closedTo(clientAddress(c, "cp-1"))})
	if m := named(observe(t, client, etcd.Hints{}, "unknown healthy healthy").Members, "cp-1"); m.Contact != plan.InContact {
		t.Errorf("got %+v", m)
	}
}

// etcd derives its IDs from the founder's peer URL, so a founder that starts afresh has them again.
func testFounderRestartsAlone(t *testing.T) {
	ctx, c := t.Context(), etcdtest.ForTest(t, etcdtest.Options{Names: []string{"cp-1"}})
	founder := c.Members()[0]
	for _, name := range []string{"cp-2", "cp-3"} {
		var id plan.MemberID
		kubetest.Eventually(t, func() (err error) { id, err = c.AddLearner(ctx, c.NewAddress()); return err })
		must(t, c.Start(ctx, id, name))
		kubetest.Eventually(t, func() error { return c.Promote(ctx, id) })
	}
	lead(t, c, "cp-2")
	kubetest.Eventually(t, func() error { return c.Remove(ctx, founder.ID) })
	stray := foundAgain(t, founder)

	// Whichever answers first, and whether or not it is the only endpoint that was known before.
	for range 5 {
		seen := observe(t, connect(t, etcd.Config{Endpoints: append([]string{stray}, c.Endpoints()...)}), etcd.Hints{}, "healthy healthy")
		if want := []plan.Stranger{{Endpoint: stray, ClusterID: seen.ClusterID}}; !slices.Equal(seen.Strangers, want) {
			t.Fatalf("the strangers are %v, want %v", seen.Strangers, want)
		}
	}
}

// foundAgain starts a new cluster of one with a member's name and peer URL, and returns its client URL.
func foundAgain(t *testing.T, m plan.Member) string {
	peer, err := url.Parse(m.PeerURLs[0])
	must(t, err)
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config := embed.NewConfig()
	config.Name, config.Dir, config.InitialCluster = m.Name, t.TempDir(), m.Name+"="+peer.String()
	config.AdvertisePeerUrls, config.ListenPeerUrls, config.ListenClientUrls, config.AdvertiseClientUrls = []url.URL{*peer}, anyPort, anyPort, anyPort
	config.UnsafeNoFsync, config.EnableGRPCGateway, config.ZapLoggerBuilder = true, false, embed.NewZapLoggerBuilder(zap.NewNop())
	server, err := embed.StartEtcd(config)
	must(t, err)
	t.Cleanup(server.Close)
	<-server.Server.ReadyNotify()
	return "http://" + server.Clients[0].Addr().String()
}

// A k3s server that is joining again accepts connections, and answers none for seconds.
func testReturningLearnerIsNotAwaited(t *testing.T) {
	ctx, c := t.Context(), etcdtest.ForTest(t, etcdtest.Options{Names: []string{"cp-1"}})
	id, err := c.AddLearner(ctx, c.NewAddress())
	must(t, err)
	must(t, c.Start(ctx, id, "cp-2"))
	c.Freeze(id)
	client := connect(t, etcd.Config{Endpoints: []string{clientAddress(c, "cp-1")}})
	seen := observe(t, client, etcd.Hints{RetiredPeers: named(c.Members(), "cp-2").PeerURLs}, "healthy unknown")
	if m := named(seen.Members, "cp-2"); m.Detail != "it was not waited for" {
		t.Errorf("got %+v", m)
	}
	observe(t, client, etcd.Hints{}, "healthy unreachable")
}
