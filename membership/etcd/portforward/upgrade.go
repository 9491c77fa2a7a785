package portforward

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-logr/logr"
	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"

	"github.com/offramp/offramp/internal/kube"
)

const (
	protocol          = portforward.PortForwardProtocolV1Name
	webSocketProtocol = "SPDY/3.1+" + protocol
	// maxMessage bounds an error text from the API server or the kubelet.
	maxMessage = 4 << 10
)

// upgrader turns an API call into a connection that speaks SPDY.
//
// client-go's dialers would do the same, but they ignore rest.Config.Dial, and wait for
// ever on an API server that accepts the upgrade call and does not answer, as one that
// has lost its etcd member may. TestWhatClientGosDialersLack shows both.
type upgrader struct {
	// transport opens a new HTTP/1.1 connection for every call.
	transport *http.Transport
	// plain and webSocket add the config's credentials.
	plain, webSocket http.RoundTripper
}

func newUpgrader(config *rest.Config) (*upgrader, error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if config.Transport != nil && err == nil {
		tlsConfig, err = utilnet.TLSClientConfig(config.Transport)
	}
	if err != nil {
		return nil, err
	}
	if tlsConfig = tlsConfig.Clone(); tlsConfig == nil {
		tlsConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	tlsConfig.NextProtos = []string{"http/1.1"}

	u := &upgrader{transport: &http.Transport{
		TLSClientConfig:   tlsConfig,
		Proxy:             config.Proxy,
		DisableKeepAlives: true,
	}}
	if config.Proxy == nil {
		u.transport.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	dial := config.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	u.transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		return ctx.Value(attemptKey{}).(*attempt).dial(dial, network, address)
	}
	if u.plain, err = rest.HTTPWrappersForConfig(config, guarded(u.transport.RoundTrip)); err != nil {
		return nil, err
	}
	if u.webSocket, err = rest.HTTPWrappersForConfig(config, guarded(u.openWebSocket)); err != nil {
		return nil, err
	}
	if config.ExecProvider != nil {
		u.plain, u.webSocket = kube.Interruptible(u.plain), kube.Interruptible(u.webSocket)
	}
	return u, nil
}

// attempt ties a call's socket to its context. Neither net/http nor the
// WebSocket library interrupts every stage of a handshake when that is cancelled.
type attempt struct {
	call context.Context
	// pending ends with call, unless the response comes first.
	pending context.Context
}

type attemptKey struct{}

func (a *attempt) dial(dial func(context.Context, string, string) (net.Conn, error), network, address string) (net.Conn, error) {
	conn, err := dial(a.call, network, address)
	if err == nil {
		context.AfterFunc(a.pending, func() { _ = conn.Close() })
	}
	return conn, err
}

// guarded runs each call as an attempt.
type guarded func(*http.Request) (*http.Response, error)

func (g guarded) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	pending, abandon := context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, abandon)
	response, err := g(request.WithContext(context.WithValue(ctx, attemptKey{}, &attempt{call: ctx, pending: pending})))
	if !stop() && err == nil {
		_ = response.Body.Close()
		return nil, ctx.Err()
	}
	if err != nil {
		abandon()
	}
	return response, err
}

func (u *upgrader) openWebSocket(request *http.Request) (*http.Response, error) {
	dialer := websocket.Dialer{
		NetDialContext:  u.transport.DialContext,
		Proxy:           u.transport.Proxy,
		TLSClientConfig: u.transport.TLSClientConfig,
		Subprotocols:    []string{webSocketProtocol},
	}
	endpoint := *request.URL
	endpoint.Scheme = strings.Replace(endpoint.Scheme, "http", "ws", 1)
	socket, response, err := dialer.DialContext(request.Context(), endpoint.String(), request.Header)
	switch {
	case errors.Is(err, websocket.ErrBadHandshake):
		return nil, refusal(response)
	case err != nil:
		return nil, err
	case socket.Subprotocol() != webSocketProtocol:
		return nil, fmt.Errorf("the server chose the WebSocket protocol %q", socket.Subprotocol())
	}
	response.Body = portforward.NewTunnelingConnection("offramp", socket)
	return response, nil
}

// upgrade tries WebSocket, which API servers before 1.31 and some proxies refuse, and then SPDY.
func (u *upgrader) upgrade(ctx context.Context, endpoint *url.URL) (io.ReadWriteCloser, error) {
	wire, err := switchProtocols(ctx, u.webSocket, http.MethodGet, endpoint, http.Header{})
	if err == nil || ctx.Err() != nil {
		return wire, err
	}
	logr.FromContextOrDiscard(ctx).V(2).Info("Port-forward over WebSocket failed; trying SPDY", "cause", err.Error())
	return switchProtocols(ctx, u.plain, http.MethodPost, endpoint, http.Header{
		"Connection":                {"Upgrade"},
		"Upgrade":                   {"SPDY/3.1"},
		"X-Stream-Protocol-Version": {protocol},
	})
}

func switchProtocols(
	ctx context.Context, via http.RoundTripper, method string, endpoint *url.URL, header http.Header,
) (io.ReadWriteCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, endpoint.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := via.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if wire, ok := response.Body.(io.ReadWriteCloser); ok && response.StatusCode == http.StatusSwitchingProtocols {
		return wire, nil
	}
	return nil, refusal(response)
}

// refusal closes a response that did not switch protocols, and says why it did not.
func refusal(response *http.Response) error {
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxMessage))
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Kind == "Status" {
		return &apierrors.StatusError{ErrStatus: status}
	}
	return fmt.Errorf("the server answered %d %q", response.StatusCode, strings.TrimSpace(string(body)))
}
