package kubetest

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// Distant returns config as seen from roundTrip away, through a loopback relay
// that lasts until the test ends.
func Distant(t testing.TB, config *rest.Config, roundTrip time.Duration) *rest.Config {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); running.Wait() })
	running.Add(1)
	go func() {
		defer running.Done()
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", strings.TrimPrefix(config.Host, "https://"))
			if err != nil {
				_ = near.Close()
				continue
			}
			context.AfterFunc(t.Context(), func() { _, _ = near.Close(), far.Close() })
			running.Add(2)
			go func() { defer running.Done(); delay(far, near, roundTrip/2) }()
			go func() { defer running.Done(); delay(near, far, roundTrip/2) }()
		}
	}()
	distant := rest.CopyConfig(config)
	distant.Host = "https://" + listener.Addr().String()
	return distant
}

// delay copies a stream late without slowing it.
func delay(to, from net.Conn, by time.Duration) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 4096)
	go func() {
		defer close(chunks)
		buffer := make([]byte, 64<<10)
		for {
			n, err := from.Read(buffer)
			chunks <- chunk{append([]byte(nil), buffer[:n]...), time.Now().Add(by)}
			if err != nil {
				return
			}
		}
	}()
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		if _, err := to.Write(c.data); err != nil {
			_ = from.Close()
		}
	}
	_ = to.Close()
}
