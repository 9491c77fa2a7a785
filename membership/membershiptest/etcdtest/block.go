package etcdtest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strconv"
	"syscall"
)

// claimPort is held at a block's first address for as long as the block is in use.
const claimPort = 12378

// ports are the same at every address of a block. Clients and peers use the first
// two, where a relay may stand in front of the inner two.
type ports struct{ client, peer, innerClient, innerPeer int }

// The later sets are for a machine on which a server has the first at every address.
var portSets = []ports{{2379, 2380, 12379, 12380}, {22379, 22380, 22381, 22382}, {24379, 24380, 24381, 24382}}

// block is a range of loopback addresses that no other cluster on the machine uses.
type block struct {
	ports
	prefix netip.Prefix
	last   netip.Addr
	claim  net.Listener
}

func claimBlock() (*block, error) {
	var err error
	for range 100 {
		first := netip.AddrFrom4([4]byte{127, byte(1 + rand.N(254)), byte(rand.N(16) << 4), 1})
		b := &block{prefix: netip.PrefixFrom(first, 20).Masked(), last: first}
		b.claim, err = net.Listen("tcp", hostPort(first.String(), claimPort))
		if errors.Is(err, syscall.EADDRNOTAVAIL) {
			return nil, fmt.Errorf("each member needs a loopback address of its own, and this system does not route all of 127.0.0.0/8 as Linux does: %w", err)
		}
		if err != nil {
			continue
		}
		for _, b.ports = range portSets {
			if err = b.free(first.String()); err == nil {
				return b, nil
			}
		}
		_ = b.claim.Close()
	}
	return nil, fmt.Errorf("finding free loopback addresses: %w", err)
}

func (p ports) free(address string) error {
	for _, port := range []int{p.client, p.peer, p.innerClient, p.innerPeer} {
		l, err := net.Listen("tcp", hostPort(address, port))
		if err != nil {
			return err
		}
		_ = l.Close()
	}
	return nil
}

// next returns an unused address, or "" when there is none left.
func (b *block) next() string {
	b.last = b.last.Next()
	if !b.prefix.Contains(b.last) {
		return ""
	}
	return b.last.String()
}

func (b *block) contains(address string) bool {
	ip, err := netip.ParseAddr(address)
	return err == nil && b.prefix.Contains(ip)
}

func (p ports) peerURL(address string) string { return "http://" + hostPort(address, p.peer) }

func hostPort(address string, port int) string { return net.JoinHostPort(address, strconv.Itoa(port)) }
