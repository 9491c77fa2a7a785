// Package upgrade turns a call to an API server into a stream, as port-forward and exec need.
package upgrade

import (
	"cmp"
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

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	authorizationv1client "k8s.io/client-go/kubernetes/typed/authorization/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/internal/kube"
)

// MaxMessage bounds an error text from the API server or the kubelet.
const MaxMessage = 4 << 10

// Upgrader opens WebSocket and SPDY connections through one API server.
//
// client-go's dialers would do the same, but they ignore rest.Config.Dial, and wait for
// ever on an API server that accepts the upgrade call and does not answer, as one that
// has lost its etcd member may. TestWhatClientGosDialersLack shows both.
type Upgrader struct {
	// Core makes ordinary calls. Each has a connection of its own, so none can be left open
	// to an API server that has stopped answering.
	Core corev1client.CoreV1Interface
	// Authorization does too.
	Authorization authorizationv1client.AuthorizationV1Interface

	// transport opens a new HTTP/1.1 connection for every call.
	transport *http.Transport
	// plain and webSocket add the config's credentials.
	plain, webSocket http.RoundTripper
}

// New makes no call.
func New(given *rest.Config) (*Upgrader, error) {
	if err := kube.Check(given); err != nil {
		return nil, err
	}
	own := *given
	config := &own
	config.QPS, config.UserAgent = -1, cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	if config.WarningHandler == nil && config.WarningHandlerWithContext == nil {
		config.WarningHandler = rest.NoWarnings{} // client-go would print them.
	}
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

	u := &Upgrader{transport: &http.Transport{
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
	client := &http.Client{Transport: u.plain}
	if u.Core, err = corev1client.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	u.Authorization, err = authorizationv1client.NewForConfigAndClient(config, client)
	return u, err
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

const webSocketProtocol = "Sec-Websocket-Protocol"

// socketBody carries a socket back through the transports that add credentials.
type socketBody struct {
	io.Reader
	*websocket.Conn
}

func (u *Upgrader) openWebSocket(request *http.Request) (*http.Response, error) {
	dialer := websocket.Dialer{NetDialContext: u.transport.DialContext, Proxy: u.transport.Proxy, TLSClientConfig: u.transport.TLSClientConfig}
	endpoint := *request.URL
	endpoint.Scheme = strings.Replace(endpoint.Scheme, "http", "ws", 1)
	socket, response, err := dialer.DialContext(request.Context(), endpoint.String(), request.Header)
	switch {
	case errors.Is(err, websocket.ErrBadHandshake):
		return nil, refusal(response)
	case err != nil:
		return nil, err
	case socket.Subprotocol() != request.Header.Get(webSocketProtocol):
		return nil, fmt.Errorf("the server chose the WebSocket protocol %q", socket.Subprotocol())
	}
	response.Body = socketBody{http.NoBody, socket}
	return response, nil
}

// WebSocket opens a socket that speaks the protocol. ctx bounds only the opening.
func (u *Upgrader) WebSocket(ctx context.Context, endpoint *url.URL, protocol string) (*websocket.Conn, error) {
	body, err := switchProtocols[socketBody](ctx, u.webSocket, http.MethodGet, endpoint, http.Header{webSocketProtocol: {protocol}})
	return body.Conn, err
}

// SPDY opens a connection for streams of the protocol. ctx bounds only the opening.
func (u *Upgrader) SPDY(ctx context.Context, endpoint *url.URL, protocol string) (io.ReadWriteCloser, error) {
	return switchProtocols[io.ReadWriteCloser](ctx, u.plain, http.MethodPost, endpoint, http.Header{
		"Connection":                {"Upgrade"},
		"Upgrade":                   {"SPDY/3.1"},
		"X-Stream-Protocol-Version": {protocol},
	})
}

func switchProtocols[Wire io.ReadCloser](
	ctx context.Context, via http.RoundTripper, method string, endpoint *url.URL, header http.Header,
) (wire Wire, err error) {
	request, err := http.NewRequestWithContext(ctx, method, endpoint.String(), nil)
	if err != nil {
		return wire, err
	}
	request.Header = header
	response, err := via.RoundTrip(request)
	if err != nil {
		return wire, err
	}
	if wire, ok := response.Body.(Wire); ok && response.StatusCode == http.StatusSwitchingProtocols {
		return wire, nil
	}
	return wire, refusal(response)
}

// refusal closes a response that did not switch protocols, and says why it did not.
func refusal(response *http.Response) error {
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, MaxMessage))
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Kind == "Status" {
		return &apierrors.StatusError{ErrStatus: status}
	}
	return fmt.Errorf("the server answered %d %q", response.StatusCode, strings.TrimSpace(string(body)))
}
