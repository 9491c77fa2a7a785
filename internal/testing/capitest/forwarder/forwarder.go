// Package forwarder is the port-forward endpoint of a kubelet and its container
// runtime, for tests. Like theirs it speaks SPDY only: it is the API server that
// translates WebSocket.
package forwarder

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/httpstream"
	"k8s.io/apimachinery/pkg/util/httpstream/spdy"
)

// Forwarder serves GET or POST /portForward/{namespace}/{pod}.
type Forwarder struct {
	// Dial connects to a port of a pod.
	Dial func(namespace, pod, port string) (net.Conn, error)

	open, total atomic.Int64
}

// Pattern is where a kubelet serves port-forwards, for an [http.ServeMux].
const Pattern = "/portForward/{namespace}/{pod}"

// Open counts the sessions that are open now.
func (f *Forwarder) Open() int { return int(f.open.Load()) }

// Total counts the sessions ever opened.
func (f *Forwarder) Total() int { return int(f.total.Load()) }

func (f *Forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, err := httpstream.Handshake(r, w, []string{"portforward.k8s.io"}); err != nil {
		return
	}
	f.Serve(r, func(handler httpstream.NewStreamHandler) httpstream.Connection {
		return spdy.NewResponseUpgrader().UpgradeResponse(w, r, handler)
	})
}

// Serve forwards one pair of streams of the session that upgrade starts, and
// returns when the client ends that session.
func (f *Forwarder) Serve(r *http.Request, upgrade func(httpstream.NewStreamHandler) httpstream.Connection) {
	f.total.Add(1)
	f.open.Add(1)
	defer f.open.Add(-1)

	type offer struct {
		stream  httpstream.Stream
		replied <-chan struct{}
	}
	offers := make(chan offer, 2)
	session := upgrade(func(stream httpstream.Stream, replied <-chan struct{}) error {
		offers <- offer{stream, replied}
		return nil
	})
	if session == nil {
		return
	}
	defer session.Close()

	streams := map[string]httpstream.Stream{}
	for range 2 {
		select {
		case o := <-offers:
			<-o.replied
			streams[o.stream.Headers().Get(corev1.StreamType)] = o.stream
		case <-session.CloseChan():
			return
		}
	}
	data, problems := streams[corev1.StreamTypeData], streams[corev1.StreamTypeError]
	port, pod := data.Headers().Get(corev1.PortHeader), r.PathValue("pod")

	backend, err := f.Dial(r.PathValue("namespace"), pod, port)
	go func() {
		if err == nil {
			_, _ = io.Copy(backend, data)
			_ = backend.Close()
		}
		_, _ = io.Copy(io.Discard, data) // An unread frame would keep the session open.
	}()
	if err == nil {
		_, _ = io.Copy(data, backend)
	}
	// containerd's order: the data stream ends before the reason is written.
	_ = data.Close()
	if err != nil {
		_, _ = fmt.Fprintf(problems, "error forwarding port %s to pod %s, uid : %v", port, pod, err)
	}
	_ = problems.Close()
	<-session.CloseChan()
}
