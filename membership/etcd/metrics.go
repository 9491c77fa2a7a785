package etcd

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"sync"

	"github.com/offramp/offramp/plan"
)

// maxMetrics is many times what etcd sends with every histogram turned on.
const maxMetrics = 16 << 20

// traffic is what one member's metrics say of its peers.
type traffic struct {
	// connected has the peers to which it has a connection. etcd can take minutes to
	// notice one that is frozen or has lost power, so only absence means anything.
	connected map[plan.MemberID]bool
	// received is how many bytes of raft messages each has sent it, as etcd prints that.
	received map[plan.MemberID]string
}

var (
	activeLine   = lazyPattern(`(?m)^etcd_network_active_peers\{Local="(\w+)",Remote="(\w+)"\} (\S+)$`)
	receivedLine = lazyPattern(`(?m)^etcd_network_peer_received_bytes_total\{From="(\w+)"\} (\S+)$`)
)

func lazyPattern(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// traffic reads the metrics of the member self from its client port. k3s and RKE2 serve only gRPC there.
func (l *link) traffic(ctx context.Context, self plan.MemberID) (traffic, error) {
	page, err := l.metrics(ctx)
	if err != nil {
		return traffic{}, err
	}
	t := traffic{connected: map[plan.MemberID]bool{}, received: map[plan.MemberID]string{}}
	for _, found := range activeLine().FindAllSubmatch(page, -1) {
		if peer, err := plan.ParseMemberID(string(found[2])); err == nil && string(found[1]) == self.String() {
			t.connected[peer] = string(found[3]) != "0"
		}
	}
	if len(t.connected) == 0 { // An error page must not pass for a leader that hears nobody.
		return traffic{}, fmt.Errorf("%s does not serve the metrics of member %s", l.route, self)
	}
	for _, found := range receivedLine().FindAllSubmatch(page, -1) {
		if peer, err := plan.ParseMemberID(string(found[1])); err == nil {
			t.received[peer] = string(found[2])
		}
	}
	return t, nil
}

func (l *link) metrics(ctx context.Context) ([]byte, error) {
	transport := l.config.Metrics
	if transport == nil {
		config := l.config.TLS.Clone()
		if config != nil {
			config.NextProtos = []string{"http/1.1"}
		}
		transport = &http.Transport{
			TLSClientConfig: config, DisableKeepAlives: true,
			DialContext: func(_ context.Context, _, address string) (net.Conn, error) { return l.dial(ctx, address) },
		}
	}
	direct := route{address: l.route.authority(), secure: l.route.secure}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, direct.String()+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(io.LimitReader(response.Body, maxMetrics))
}
