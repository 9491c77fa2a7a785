package portforward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/moby/spdystream"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/upgrade"
)

const (
	// pingPeriod keeps balancers from dropping an idle tunnel. A ping that has no
	// answer after pingTimeout ends it.
	pingPeriod  = 10 * time.Second
	pingTimeout = 15 * time.Second
	// explainTimeout is how long the kubelet has to say why the data stream ended.
	explainTimeout = 2 * time.Second
)

// conn is one forwarded connection. The caller has the near end of a pipe,
// which provides the deadlines that a stream lacks.
type conn struct {
	net.Conn
	far     net.Conn
	pod     string
	wire    io.Closer
	session *spdystream.Connection
	streams []*spdystream.Stream
	workers sync.WaitGroup

	once sync.Once
	// ended is closed once cause is set.
	ended chan struct{}
	cause error
}

// open starts a session on wire, which it then owns, and forwards the target's port.
func open(ctx context.Context, wire io.ReadWriteCloser, pod string, target Target) (net.Conn, error) {
	session, err := spdystream.NewConnection(streamConn{wire: wire}, false)
	if err != nil {
		_ = wire.Close()
		return nil, err
	}
	c := &conn{pod: pod, wire: wire, session: session, ended: make(chan struct{})}
	c.Conn, c.far = net.Pipe()
	c.spawn(func() { session.Serve(func(s *spdystream.Stream) { _ = s.Reset() }) })

	stop := context.AfterFunc(ctx, func() { _ = wire.Close() })
	err = c.createStreams(target.Port)
	if !stop() || err != nil {
		_ = c.Close()
		return nil, cmp.Or(err, ctx.Err())
	}

	problems, data := c.streams[0], c.streams[1]
	explained := make(chan error, 1)
	c.spawn(func() {
		message, _ := io.ReadAll(io.LimitReader(problems, upgrade.MaxMessage))
		if len(message) == 0 {
			explained <- io.EOF
			return
		}
		err := &forwardError{pod: pod, message: string(message), refused: target.provesRefusal(string(message))}
		explained <- err
		c.end(err)
	})
	c.spawn(func() {
		_, _ = io.Copy(c.far, data)
		// The runtime closes the data stream before it writes the reason.
		select {
		case cause := <-explained:
			c.end(cause)
		case <-time.After(explainTimeout):
			c.end(io.EOF)
		}
	})
	c.spawn(func() { _, _ = io.Copy(data, c.far) })
	c.spawn(c.keepAlive)
	return c, nil
}

// createStreams opens the error stream and the data stream in one round trip.
func (c *conn) createStreams(port int) error {
	var replies errgroup.Group
	for _, kind := range []string{corev1.StreamTypeError, corev1.StreamTypeData} {
		header := http.Header{}
		header.Set(corev1.StreamType, kind)
		header.Set(corev1.PortHeader, strconv.Itoa(port))
		header.Set(corev1.PortForwardRequestIDHeader, "0")
		stream, err := c.session.CreateStream(header, nil, false)
		if err != nil {
			_ = c.wire.Close()
			return errors.Join(err, replies.Wait())
		}
		c.streams = append(c.streams, stream)
		replies.Go(func() error { return c.awaitReply(stream) })
	}
	return replies.Wait()
}

// awaitReply waits in slices, because a stream does not notice that its session has ended.
func (c *conn) awaitReply(stream *spdystream.Stream) error {
	for lost := false; ; {
		err := stream.WaitTimeout(10 * time.Millisecond)
		if !errors.Is(err, spdystream.ErrTimeout) {
			return err
		}
		if lost {
			return errors.New("the connection closed before the kubelet answered")
		}
		select {
		case <-c.session.CloseChan():
			lost = true // A reply that was read just before may still be queued.
		default:
		}
	}
}

func (c *conn) keepAlive() {
	ticker := time.NewTicker(pingPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-c.ended:
			return
		case <-ticker.C:
		}
		silence := time.AfterFunc(pingTimeout, func() {
			c.end(fmt.Errorf("port-forward to %s: no answer to a ping in %s", c.pod, pingTimeout))
		})
		_, _ = c.session.Ping() // A session that has failed also ends its streams.
		silence.Stop()
	}
}

func (c *conn) spawn(work func()) {
	c.workers.Add(1)
	go func() {
		defer c.workers.Done()
		work()
	}()
}

// end tears the tunnel down. The first cause is what Read and Write report.
func (c *conn) end(cause error) {
	c.once.Do(func() {
		c.cause = cause
		close(c.ended)
		_ = c.far.Close()
		// The wire goes first, so that a peer that has stopped reading cannot block a reset.
		_ = c.wire.Close()
		for _, stream := range c.streams {
			_ = stream.Reset()
		}
	})
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.explain(err)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.explain(err)
}

func (c *conn) explain(err error) error {
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	<-c.ended
	return c.cause
}

func (c *conn) Close() error {
	c.end(net.ErrClosed)
	_ = c.Conn.Close()
	c.workers.Wait()
	return nil
}

func (c *conn) RemoteAddr() net.Addr { return podAddr(c.pod) }

type podAddr string

func (podAddr) Network() string  { return "portforward" }
func (a podAddr) String() string { return string(a) }

// streamConn passes a stream off as a net.Conn. A session calls the other methods
// only for a stream's addresses and deadlines, which conn never asks for.
type streamConn struct {
	net.Conn
	wire io.ReadWriteCloser
}

func (s streamConn) Read(p []byte) (int, error)  { return s.wire.Read(p) }
func (s streamConn) Write(p []byte) (int, error) { return s.wire.Write(p) }

// Close hides the error of closing twice, on which a session keeps a goroutine for a second.
func (s streamConn) Close() error {
	_ = s.wire.Close()
	return nil
}

// forwardError is the kubelet's reason for ending a tunnel.
type forwardError struct {
	pod, message string
	refused      bool
}

func (e *forwardError) Error() string {
	return fmt.Sprintf("port-forward to %s: the kubelet says %q", e.pod, e.message)
}

func (e *forwardError) Unwrap() error {
	if e.refused {
		return syscall.ECONNREFUSED
	}
	return nil
}

// inconclusive keeps a refusal by the API server from passing for one by etcd.
func inconclusive(err error) error {
	if errors.Is(err, syscall.ECONNREFUSED) {
		return errors.New(err.Error())
	}
	return err
}
