// Package relay forwards TCP connections, and can delay them or hold them
// silently, as a distant or broken network does.
package relay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

// Options describe a Relay. Only Target is required.
type Options struct {
	// Listen is the address to accept on. The default is a free port of 127.0.0.1.
	Listen string
	// Target is the address to forward to.
	Target string
	// RoundTrip is added to every exchange, and once more to a new connection for
	// the TCP handshake. It does not limit throughput.
	RoundTrip time.Duration
	// Identify names the caller for [Relay.Hold]. It is shown what each caller sends
	// until it returns a name.
	Identify func(sent []byte) string
}

// Relay is a running relay. It is safe for concurrent use.
type Relay struct {
	options  Options
	listener net.Listener
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	paused  bool
	held    []string
}

// Start listens and relays until [Relay.Close].
func Start(options Options) (*Relay, error) {
	if options.Listen == "" {
		options.Listen = "127.0.0.1:0"
	}
	listener, err := net.Listen("tcp", options.Listen)
	if err != nil {
		return nil, err
	}
	r := &Relay{options: options, listener: listener}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.changed = sync.NewCond(&r.mu)
	r.spawn(r.accept)
	return r, nil
}

// Addr returns the host and port that callers dial.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

// Pause stops all traffic. Connections are still accepted and stay open, and what
// they carry arrives after [Relay.Resume].
func (r *Relay) Pause() { r.update(func() { r.paused = true }) }

// Resume undoes [Relay.Pause].
func (r *Relay) Resume() { r.update(func() { r.paused = false }) }

// Hold pauses the connections of these callers, and releases those of any others.
func (r *Relay) Hold(callers ...string) { r.update(func() { r.held = slices.Clone(callers) }) }

// Close drops every connection, and refuses new ones. It may be called twice.
func (r *Relay) Close() {
	_ = r.listener.Close()
	r.update(r.cancel)
	r.running.Wait()
}

func (r *Relay) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.changed.Broadcast()
}

func (r *Relay) spawn(f func()) {
	r.running.Add(1)
	go func() {
		defer r.running.Done()
		f()
	}()
}

func (r *Relay) accept() {
	for {
		near, err := r.listener.Accept()
		if err != nil {
			return
		}
		r.spawn(func() { r.serve(near) })
	}
}

// link is one relayed connection.
type link struct {
	*Relay
	near, far net.Conn
	// opened is when the TCP handshake would have ended.
	opened time.Time
	caller string // Guarded by mu.
}

type chunk struct {
	data []byte
	err  error
	due  time.Time
}

func (r *Relay) serve(near net.Conn) {
	opened := time.Now().Add(r.options.RoundTrip)
	far, err := new(net.Dialer).DialContext(r.ctx, "tcp", r.options.Target)
	if err != nil {
		_ = near.Close()
		return
	}
	l := &link{Relay: r, near: near, far: far, opened: opened}
	defer l.drop()
	defer context.AfterFunc(r.ctx, l.drop)()

	answered := make(chan struct{})
	r.spawn(func() {
		defer close(answered)
		l.forward(near, far, nil)
	})
	l.forward(far, near, r.options.Identify)
	<-answered
}

func (l *link) drop() { _, _ = l.near.Close(), l.far.Close() }

// forward copies one direction. Reading runs ahead of writing, so that the delay
// is paid once and not for each chunk.
func (l *link) forward(to, from net.Conn, identify func([]byte) string) {
	chunks := make(chan chunk, 256)
	l.spawn(func() { l.read(from, chunks, identify) })
	for c := range chunks {
		l.await(c.due)
		_, err := to.Write(c.data)
		if err == nil && errors.Is(c.err, io.EOF) {
			c.err = to.(*net.TCPConn).CloseWrite()
		}
		if err != nil || c.err != nil {
			l.drop()
		}
	}
}

func (l *link) read(from net.Conn, chunks chan<- chunk, identify func([]byte) string) {
	defer close(chunks)
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if identify != nil {
			if caller := identify(buffer[:n]); caller != "" {
				l.update(func() { l.caller = caller })
				identify = nil
			}
		}
		sent := time.Now()
		if sent.Before(l.opened) {
			sent = l.opened
		}
		chunks <- chunk{bytes.Clone(buffer[:n]), err, sent.Add(l.options.RoundTrip / 2)}
		if err != nil {
			return
		}
	}
}

// await returns once it is due and the link is not paused, or the relay is closed.
func (l *link) await(due time.Time) {
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-l.ctx.Done():
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.ctx.Err() == nil && (l.paused || slices.Contains(l.held, l.caller)) {
		l.changed.Wait()
	}
	if l.ctx.Err() != nil {
		l.drop() // What was held must not slip out as the relay closes.
	}
}
