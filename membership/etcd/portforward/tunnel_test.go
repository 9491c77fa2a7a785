package portforward_test

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/httpstream"
	"k8s.io/apimachinery/pkg/util/httpstream/spdy"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	clientforward "k8s.io/client-go/tools/portforward"

	"github.com/offramp/offramp/internal/testing/capitest/forwarder"
	"github.com/offramp/offramp/membership/etcd/portforward"
)

const patience = time.Minute

var tunnelFrames = regexp.MustCompile(`spdystream|etcd/portforward\.|persistConn|dialConn`)

// server stands for an API server and its kubelets. Every pod echoes.
type server struct {
	forwarder.Forwarder
	config    *rest.Config
	webSocket bool
	pods      []corev1.Pod
	// intercept, if set, answers port-forward requests.
	intercept http.HandlerFunc

	sockets atomic.Int64
	last    atomic.Value // the method, pod and port of the last tunnel
	query   atomic.Value
}

type countedConn struct {
	net.Conn
	closed atomic.Bool
	open   *atomic.Int64
}

func (c *countedConn) Close() error {
	if !c.closed.Swap(true) {
		c.open.Add(-1)
	}
	return c.Conn.Close()
}

// newServer also checks, when the test ends, that nothing was leaked.
func newServer(t *testing.T, webSocket bool) *server {
	s := &server{webSocket: webSocket}
	var method atomic.Value
	s.Dial = func(namespace, pod, port string) (net.Conn, error) {
		s.last.Store(method.Load().(string) + " " + namespace + "/" + pod + ":" + port)
		near, far := net.Pipe()
		go func() {
			_, _ = io.Copy(far, far)
			_ = far.Close()
		}()
		return near, nil
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/prefix/api/v1/namespaces/kube-system/pods", func(w http.ResponseWriter, r *http.Request) {
		s.query.Store(r.URL.Query())
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(corev1.PodList{Items: s.pods})
	})
	mux.HandleFunc("/prefix/api/v1/namespaces/{namespace}/pods/{pod}/portforward", func(w http.ResponseWriter, r *http.Request) {
		method.Store(r.Method)
		switch {
		case r.Header.Get("Authorization") != "Bearer token":
			http.Error(w, "who?", http.StatusUnauthorized)
		case s.intercept != nil:
			s.intercept(w, r)
		case !websocket.IsWebSocketUpgrade(r):
			s.ServeHTTP(w, r)
		case !s.webSocket:
			http.Error(w, "too old", http.StatusBadRequest)
		default:
			s.Serve(r, func(handler httpstream.NewStreamHandler) httpstream.Connection {
				socket, err := (&websocket.Upgrader{Subprotocols: []string{"SPDY/3.1+portforward.k8s.io"}}).Upgrade(w, r, nil)
				if err != nil {
					return nil
				}
				session, _ := spdy.NewServerConnection(clientforward.NewTunnelingConnection("server", socket), handler)
				return session
			})
		}
	})
	api := httptest.NewUnstartedServer(mux)
	api.Config.ErrorLog = log.New(io.Discard, "", 0)
	api.EnableHTTP2 = true
	api.StartTLS()
	s.config = &rest.Config{
		Host:            api.URL + "/prefix",
		BearerToken:     "token",
		TLSClientConfig: rest.TLSClientConfig{CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			s.sockets.Add(1)
			return &countedConn{Conn: conn, open: &s.sockets}, nil
		},
	}
	t.Cleanup(func() {
		var stacks strings.Builder
		err := wait.PollUntilContextTimeout(context.Background(), 5*time.Millisecond, patience, true, func(context.Context) (bool, error) {
			stacks.Reset()
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
			leaked := false
			for stack := range strings.SplitSeq(stacks.String(), "\n\n") {
				// The server's side of a session lingers in shutdown for a second.
				leaked = leaked || tunnelFrames.MatchString(stack) && !strings.Contains(stack, "(*Connection).shutdown")
			}
			return !leaked && s.sockets.Load() == 0 && s.Open() == 0, nil
		})
		if err != nil {
			t.Errorf("%d sockets and %d sessions are still open; goroutines:\n%s", s.sockets.Load(), s.Open(), &stacks)
		}
		api.Close()
	})
	return s
}

func (s *server) dial(ctx context.Context, t *testing.T, target portforward.Target) (net.Conn, error) {
	t.Helper()
	tunnel, err := portforward.New(s.config, target)
	if err != nil {
		t.Fatal(err)
	}
	return tunnel.Dial(ctx, "cp-1")
}

func (s *server) mustDial(t *testing.T, target portforward.Target) net.Conn {
	t.Helper()
	// The context ends with this call, which must not end the connection.
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	conn, err := s.dial(ctx, t, target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return conn
}

func overBoth(t *testing.T, test func(*testing.T, *server)) {
	t.Run("WebSocket", func(t *testing.T) { test(t, newServer(t, true)) })
	t.Run("SPDY", func(t *testing.T) { test(t, newServer(t, false)) })
}

func echo(t *testing.T, conn net.Conn, size int) {
	t.Helper()
	sent, got := make([]byte, size), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() { _, _ = conn.Write(sent) }()
	if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("%d bytes did not come back unchanged: %v", size, err)
	}
}

func TestCarriesBytesToTheEtcdPod(t *testing.T) {
	overBoth(t, func(t *testing.T, s *server) {
		echo(t, s.mustDial(t, targets["rke2"]), 1<<20)
		want := map[bool]string{true: "GET", false: "POST"}[s.webSocket] + " kube-system/etcd-cp-1:2379"
		if got := s.last.Load(); got != want {
			t.Errorf("forwarded %v, want %s", got, want)
		}
	})
}

func TestDeadlineLeavesTheConnectionUsable(t *testing.T) {
	conn := newServer(t, true).mustDial(t, portforward.Target{})
	_ = conn.SetReadDeadline(time.Now())
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("Read = %v, want a timeout", err)
	}
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	echo(t, conn, 1)
}

func TestCloseWithUnreadData(t *testing.T) {
	overBoth(t, func(t *testing.T, s *server) {
		conn := s.mustDial(t, portforward.Target{})
		if _, err := conn.Write(make([]byte, 256<<10)); err != nil {
			t.Fatal(err)
		}
		_ = conn.Close()
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Read after Close = %v", err)
		}
	})
}

func proxyPod(name string, phase corev1.PodPhase, deleted *metav1.Time) corev1.Pod {
	return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, DeletionTimestamp: deleted}, Status: corev1.PodStatus{Phase: phase}}
}

func TestFindsTheProxyPod(t *testing.T) {
	s := newServer(t, true)
	now := metav1.Now()
	s.pods = []corev1.Pod{proxyPod("old", corev1.PodRunning, &now), proxyPod("new", corev1.PodRunning, nil), proxyPod("failed", corev1.PodFailed, nil)}
	echo(t, s.mustDial(t, targets["k3s"]), 10)
	if got := s.last.Load(); got != "GET kube-system/new:2379" {
		t.Errorf("forwarded %v", got)
	}
	if q := s.query.Load().(url.Values); q.Get("labelSelector") != "app=etcd-proxy" || q.Get("fieldSelector") != "spec.nodeName=cp-1" {
		t.Errorf("listed pods with %v", q)
	}

	s.pods = s.pods[2:]
	if _, err := s.dial(t.Context(), t, targets["k3s"]); err == nil || !strings.Contains(err.Error(), "no pod in kube-system that matches app=etcd-proxy") {
		t.Errorf("with no running proxy: %v", err)
	}
}

func TestOnlyTheEtcdPodsRefusalIsConclusive(t *testing.T) {
	for _, c := range []struct {
		name, distro, message string
		refused               bool
	}{
		{"containerd", "kubeadm", `failed to connect to localhost:2379 inside namespace "6a9c", IPv4: dial tcp4 127.0.0.1:2379: connect: connection refused IPv6 dial tcp6: address localhost: no suitable address found `, true},
		{"socat", "rke2", "socat[12] E connect(5, AF=2 127.0.0.1:2379, 16): Connection refused", true},
		{"no sandbox", "kubeadm", "failed to find sandbox in store: not found\x1b[2J", false},
		{"proxy", "k3s", "dial tcp4 127.0.0.1:2379: connect: connection refused", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, s *server) {
				s.pods = []corev1.Pod{proxyPod("proxy", corev1.PodRunning, nil)}
				s.Dial = func(_, _, _ string) (net.Conn, error) { return nil, errors.New(c.message) }
				conn := s.mustDial(t, targets[c.distro])
				_, readErr := conn.Read(make([]byte, 1))
				_, writeErr := conn.Write([]byte("hello"))
				for _, err := range []error{readErr, writeErr} {
					if err == nil || errors.Is(err, syscall.ECONNREFUSED) != c.refused || !strings.Contains(err.Error(), "the kubelet says") || strings.Contains(err.Error(), "\x1b") {
						t.Errorf("got %q, want the kubelet's message as text, refused=%v", err, c.refused)
					}
				}
			})
		})
	}
}

func TestEtcdHangsUp(t *testing.T) {
	overBoth(t, func(t *testing.T, s *server) {
		s.Dial = func(_, _, _ string) (net.Conn, error) {
			near, far := net.Pipe()
			go func() {
				_, _ = far.Write([]byte("bye"))
				_ = far.Close()
			}()
			return near, nil
		}
		if got, err := io.ReadAll(s.mustDial(t, portforward.Target{})); string(got) != "bye" || err != nil {
			t.Errorf("read %q, %v", got, err)
		}
	})
}

func TestFailedDials(t *testing.T) {
	t.Run("API server down", func(t *testing.T) {
		s := newServer(t, true)
		s.config.Dial = func(context.Context, string, string) (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		}
		for _, distro := range []string{"kubeadm", "k3s"} {
			if _, err := s.dial(t.Context(), t, targets[distro]); err == nil || errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("%s: got %v, want an error that does not blame etcd", distro, err)
			}
		}
	})
	t.Run("forbidden", func(t *testing.T) {
		s := newServer(t, true)
		s.intercept = func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"kind":"Status","reason":"Forbidden","code":403,"message":"cannot create pods/portforward"}`, http.StatusForbidden)
		}
		if _, err := s.dial(t.Context(), t, portforward.Target{}); !apierrors.IsForbidden(err) {
			t.Errorf("got %v, want Forbidden", err)
		}
	})
	t.Run("untrusted server", func(t *testing.T) {
		s := newServer(t, true)
		s.config.CAData = nil
		if _, err := s.dial(t.Context(), t, portforward.Target{}); err == nil || !strings.Contains(err.Error(), "certificate") {
			t.Errorf("got %v, want a certificate error", err)
		}
	})
}

func TestCancelInterruptsEveryStage(t *testing.T) {
	// Each stage cancels the dial, and then stays silent until the client hangs up.
	silence := func(cancel func(), w http.ResponseWriter, preamble string) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		if _, _ = io.WriteString(conn, preamble); preamble != "" {
			_, _ = conn.Read(make([]byte, 1))
		}
		cancel()
		_, _ = io.Copy(io.Discard, conn)
	}
	for name, c := range map[string]struct{ method, preamble string }{
		"WebSocket upgrade": {http.MethodGet, ""},
		"SPDY upgrade":      {http.MethodPost, ""},
		"streams":           {http.MethodPost, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t, true)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			s.intercept = func(w http.ResponseWriter, r *http.Request) {
				if r.Method != c.method {
					http.Error(w, "no", http.StatusBadRequest)
					return
				}
				silence(cancel, w, c.preamble)
			}
			if _, err := s.dial(ctx, t, portforward.Target{}); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		})
	}
	for _, distro := range []string{"kubeadm", "k3s"} {
		t.Run("TLS handshake on "+distro, func(t *testing.T) {
			s := newServer(t, true)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			s.config.Dial = func(context.Context, string, string) (net.Conn, error) {
				near, far := net.Pipe()
				go func() {
					_, _ = far.Read(make([]byte, 1))
					cancel()
				}()
				s.sockets.Add(1)
				return &countedConn{Conn: near, open: &s.sockets}, nil
			}
			if _, err := s.dial(ctx, t, targets[distro]); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestBadInput(t *testing.T) {
	config := &rest.Config{Host: "https://127.0.0.1:1"}
	for want, target := range map[string]portforward.Target{
		"namespace":      {Namespace: "a/b"},
		"port 70000":     {Port: 70000},
		"proxy selector": {Proxy: "app in ("},
	} {
		if _, err := portforward.New(config, target); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("New(%+v) = %v, want an error about the %s", target, err, want)
		}
	}
	if _, err := portforward.New(nil, portforward.Target{}); err == nil {
		t.Error("New accepted no config")
	}
	if _, err := portforward.New(&rest.Config{TLSClientConfig: rest.TLSClientConfig{Insecure: true}}, portforward.Target{}); err == nil {
		t.Error("New accepted a config that does not verify the server")
	}
	tunnel, err := portforward.New(config, portforward.Target{})
	if err != nil {
		t.Fatal(err)
	}
	for _, node := range []string{"", "../secrets", "a,b=c"} {
		if _, err := tunnel.Dial(t.Context(), node); err == nil || !strings.Contains(err.Error(), "not a Node's name") {
			t.Errorf("Dial(%q) = %v", node, err)
		}
	}
}

// targets has the distros whose etcd is not the static pod.
var targets = map[string]portforward.Target{"k3s": {Proxy: "app=etcd-proxy"}}
