//go:build e2e

package capitest

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

// balancer leads the one API server to whichever voters work. In a real cluster each
// has an API server of its own, and the balancer is in front of those.
type balancer struct {
	etcd     *etcdtest.Cluster
	listener net.Listener

	mu    sync.Mutex
	turn  int
	links map[net.Conn]plan.MemberID
}

func startBalancer(t testing.TB, etcd *etcdtest.Cluster) *balancer {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0") // Every member's certificate is good for this address.
	check(t, err)
	b := &balancer{etcd: etcd, listener: listener, links: map[net.Conn]plan.MemberID{}}
	background(t, func(ctx context.Context) {
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		var serving sync.WaitGroup
		defer serving.Wait()
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Add(1)
			go func() {
				defer serving.Done()
				b.serve(ctx, near)
			}()
		}
	})
	return b
}

func (b *balancer) url() string { return "https://" + b.listener.Addr().String() }

func (b *balancer) serve(ctx context.Context, near net.Conn) {
	defer near.Close()
	defer context.AfterFunc(ctx, func() { _ = near.Close() })()
	address, ok := b.link(near)
	if !ok {
		return
	}
	defer b.unlink(near)
	far, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return // The API server dials again.
	}
	defer far.Close()
	go func() {
		_, _ = io.Copy(near, far)
		_ = near.Close()
	}()
	_, _ = io.Copy(far, near)
}

// link chooses under the lock, so that drop cannot miss a connection that is being made.
func (b *balancer) link(near net.Conn) (address string, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	voters := slices.DeleteFunc(b.etcd.Members(), func(m plan.Member) bool { return m.Role != plan.Voter || m.Health != plan.Healthy })
	if len(voters) == 0 {
		return "", false
	}
	b.turn++
	m := voters[b.turn%len(voters)]
	b.links[near] = m.ID
	return strings.TrimPrefix(m.ClientURLs[0], "https://"), true
}

func (b *balancer) unlink(near net.Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.links, near)
}

// drop ends the connections to a member that has fallen silent.
func (b *balancer) drop(id plan.MemberID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for near, member := range b.links {
		if member == id {
			_ = near.Close()
		}
	}
}
