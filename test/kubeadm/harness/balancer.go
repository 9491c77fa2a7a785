//go:build kubeadm && linux

package harness

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

const (
	apiPort  = ":6443"
	endpoint = hubAddress + apiPort
)

// Balancer is the cluster's controlPlaneEndpoint. As most TCP balancers do, it sends
// new connections to an API server that passes /readyz, and leaves open ones alone.
type Balancer struct {
	listener net.Listener

	mu sync.Mutex
	// hosts are in order of preference.
	hosts  []*Host
	ready  map[*Host]bool
	routes []string
}

func startBalancer() (*Balancer, error) {
	listener, err := net.Listen("tcp", endpoint)
	if err != nil {
		return nil, err
	}
	b := &Balancer{listener: listener, ready: map[*Host]bool{}}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go b.serve(client)
		}
	}()
	return b, nil
}

// Prefer sends every new connection to h for as long as h passes its checks, and
// forgets the Routes so far.
func (b *Balancer) Prefer(h *Host) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.hosts = slices.Insert(slices.DeleteFunc(b.hosts, func(other *Host) bool { return other == h }), 0, h)
	b.routes = nil
}

// Routes names the host that each connection was sent to, in order.
func (b *Balancer) Routes() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.routes)
}

func (b *Balancer) isReady(h *Host) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ready[h]
}

func (b *Balancer) add(h *Host) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.hosts = append(b.hosts, h)
}

// check probes h through its client every second, until the host stops. It takes two
// failures in a row to count, so that a busy machine moves no traffic.
func (b *Balancer) check(h *Host, client rest.Interface) {
	defer b.setReady(h, false)
	for failedBefore := true; !h.isStopped(); time.Sleep(time.Second) {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		failed := client.Get().AbsPath("/readyz").Do(ctx).Error() != nil
		cancel()
		if !failed || failedBefore {
			b.setReady(h, !failed)
		}
		failedBefore = failed
	}
}

func (b *Balancer) setReady(h *Host, ready bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ready[h] = ready
}

// candidates are the ready hosts or, with none, all: so it is during kubeadm init.
func (b *Balancer) candidates() []*Host {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ready := slices.DeleteFunc(slices.Clone(b.hosts), func(h *Host) bool { return !b.ready[h] }); len(ready) > 0 {
		return ready
	}
	return slices.Clone(b.hosts)
}

func (b *Balancer) serve(client net.Conn) {
	defer client.Close()
	for _, h := range b.candidates() {
		server, err := net.DialTimeout("tcp", h.Address+apiPort, time.Second)
		if err != nil {
			continue
		}
		b.mu.Lock()
		b.routes = append(b.routes, h.Name)
		b.mu.Unlock()
		// When either side ends, for whatever reason, both are closed.
		go func() {
			defer server.Close()
			_, _ = io.Copy(server, client)
		}()
		_, _ = io.Copy(client, server)
		return
	}
}
