package portforward_test

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/client-go/transport/websocket"

	"github.com/offramp/offramp/membership/etcd/portforward"
)

// These are the calls inside client-go's two dialers. Unlike the dialers they take a context,
// so they are the best that it offers. Once they pass for ours, upgrade.go can go.
func TestWhatClientGosDialersLack(t *testing.T) {
	const path, protocol = "/api/v1/namespaces/kube-system/pods/etcd-cp-1/portforward", "portforward.k8s.io"
	for name, c := range map[string]struct {
		dial func(context.Context, *rest.Config) error
		// sound says that it uses the config's dialer, and returns when it is cancelled.
		sound bool
	}{
		"ours": {sound: true, dial: func(ctx context.Context, config *rest.Config) error {
			tunnel, err := portforward.New(config, portforward.Target{})
			if err == nil {
				_, err = tunnel.Dial(ctx, "cp-1")
			}
			return err
		}},
		"WebSocket": {dial: func(ctx context.Context, config *rest.Config) error {
			transport, holder, err := websocket.RoundTripperFor(config)
			if err == nil {
				request, _ := http.NewRequestWithContext(ctx, http.MethodGet, config.Host+path, nil)
				_, err = websocket.Negotiate(transport, holder, request, "SPDY/3.1+"+protocol)
			}
			return err
		}},
		"SPDY": {dial: func(ctx context.Context, config *rest.Config) error {
			transport, upgrader, err := spdy.RoundTripperFor(config)
			if err == nil {
				request, _ := http.NewRequestWithContext(ctx, http.MethodPost, config.Host+path, nil)
				_, _, err = spdy.Negotiate(upgrader, &http.Client{Transport: transport}, request, protocol)
			}
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t, true)
			var usedDialer atomic.Bool
			dial := s.config.Dial
			s.config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				usedDialer.Store(true)
				return dial(ctx, network, address)
			}
			// The server takes the call, and says nothing until the test ends.
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			s.intercept = func(http.ResponseWriter, *http.Request) {
				cancel()
				<-t.Context().Done()
			}

			result := make(chan error, 1)
			go func() { result <- c.dial(ctx, s.config) }()
			select {
			case <-ctx.Done():
			case <-time.After(patience):
				t.Fatal("the call did not reach the server")
			}
			limit := time.Second
			if c.sound {
				limit = patience
			}
			returned := false
			select {
			case err := <-result:
				returned = err != nil
			case <-time.After(limit):
			}
			if returned != c.sound || usedDialer.Load() != c.sound {
				t.Errorf("returned when cancelled: %t; used the config's dialer: %t; want both %t", returned, usedDialer.Load(), c.sound)
			}
		})
	}
}
