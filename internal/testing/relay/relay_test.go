package relay_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/offramp/offramp/internal/testing/relay"
)

// start puts a relay in front of an echo server.
func start(t *testing.T, options relay.Options) *relay.Relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	options.Target = listener.Addr().String()
	r, err := relay.Start(options)
	must(t, err)
	t.Cleanup(r.Close)
	return r
}

func send(t *testing.T, r *relay.Relay, text string) net.Conn {
	conn, err := net.Dial("tcp", r.Addr())
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	_, err = io.WriteString(conn, text)
	must(t, err)
	return conn
}

func wantEcho(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	must(t, conn.SetReadDeadline(time.Now().Add(time.Minute)))
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func wantSilence(t *testing.T, conn net.Conn) {
	t.Helper()
	must(t, conn.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if n, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %d bytes, %v; want silence", n, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStreamArrivesWholeAfterHalfClose(t *testing.T) {
	want := bytes.Repeat([]byte("0123456"), 1<<20)
	conn := send(t, start(t, relay.Options{RoundTrip: 10 * time.Millisecond}), "")
	go func() {
		_, _ = conn.Write(want)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %d of %d bytes: %v", len(got), len(want), err)
	}
}

func TestPause(t *testing.T) {
	r := start(t, relay.Options{})
	r.Pause()
	conn := send(t, r, "kept")
	wantSilence(t, conn)
	r.Resume()
	wantEcho(t, conn, "kept")
}

func TestHold(t *testing.T) {
	r := start(t, relay.Options{Identify: func(sent []byte) string { return string(sent) }})
	r.Hold("a")
	a, b := send(t, r, "a"), send(t, r, "b")
	wantEcho(t, b, "b")
	wantSilence(t, a)
	r.Hold()
	wantEcho(t, a, "a")
}

func TestCloseDropsWhatIsDelayed(t *testing.T) {
	r := start(t, relay.Options{RoundTrip: time.Hour})
	conn := send(t, r, "late")
	wantSilence(t, conn)
	r.Close()
	must(t, conn.SetReadDeadline(time.Time{}))
	if got, _ := io.ReadAll(conn); len(got) > 0 {
		t.Errorf("read %q after Close", got)
	}
	if _, err := net.Dial("tcp", r.Addr()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("dialing after Close: %v", err)
	}
}
