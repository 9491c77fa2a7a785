package membership_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// In these tests the cluster is not what it seems. Each is judged by what became of it.

func TestLessEvidenceLiftsNoRule(t *testing.T) {
	const name = "api.invalid"
	type scene struct {
		*membershiptest.Cluster
		remover *membership.Remover
		request plan.Request
	}
	for how, tc := range map[string]struct {
		hide func(*scene)
		want plan.Reason
	}{
		"nothing is hidden":   {func(*scene) {}, plan.EndpointIsTarget},
		"its port is closed":  {func(s *scene) { s.Firewall("cp-3") }, plan.EndpointIsTarget},
		"its Node is deleted": {func(s *scene) { s.DropNode("cp-3") }, plan.EndpointIsTarget},
		"its Node has no address": {func(s *scene) {
			s.EditNode("cp-3", func(n *corev1.Node) { n.Status.Addresses = nil })
		}, plan.EndpointIsTarget},
		"it is said to be stopped": {func(s *scene) { s.request.HostStopped = true }, plan.HostStillRuns},
		"the name does not resolve": {func(s *scene) {
			s.remover.LookupHost = func(context.Context, string) ([]string, error) { return nil, &net.DNSError{IsNotFound: true} }
		}, plan.EndpointUnresolved},
		"the name server is down": {func(s *scene) {
			s.remover.LookupHost = func(context.Context, string) ([]string, error) { return nil, &net.DNSError{IsTimeout: true} }
		}, plan.EndpointUnresolved},
	} {
		t.Run(how, func(t *testing.T) {
			c := membershiptest.ForTest(t, membershiptest.Options{})
			s := &scene{c, c.Remover(), plan.Request{Host: "cp-3"}}
			s.remover.Endpoints = []string{name + ":6443"}
			s.remover.LookupHost = func(context.Context, string) ([]string, error) { return []string{c.Address("cp-3")}, nil }
			tc.hide(s)
			if p, err := s.remover.Run(t.Context(), s.request); err != nil || p.Reason != tc.want || p.HostMayStop || c.Stopped("cp-3") {
				t.Errorf("got %v, %v", p, err)
			}
			wantMembers(t, c, "cp-1", "cp-2", "cp-3")
		})
	}
}

func TestTheLastAPIServerIsKeptWhileMirrorPodsSayReady(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{StaticPods: true})
	c.KillAPIServer("cp-1")
	c.KillAPIServer("cp-2")
	c.Advance(30 * time.Second)
	run(t.Context(), t, c.Remover(), "cp-3", plan.Blocked, plan.LastAPIServer)
	must(t, c.Heal(t.Context(), "cp-2"))
	run(t.Context(), t, c.Remover(), "cp-3", plan.Done, plan.Removed)
	wantMembers(t, c, "cp-1", "cp-2")
}

func TestAnotherDistrosAdapterIsRefused(t *testing.T) {
	c := membershiptest.ForTest(t, k3sOptions)
	r, writes := c.Remover(), recordWrites(c)
	r.Adapter = kubeadm.New()
	if _, err := r.Step(t.Context(), plan.Request{Host: "cp-3"}); !errors.Is(err, plan.ErrInvalid) || len(*writes) > 0 {
		t.Errorf("got %v, and the writes %v", err, *writes)
	}
}

func TestAnExternalMemberGoesWithItsHost(t *testing.T) {
	c := membershiptest.ForTest(t, membershiptest.Options{Colocated: true, StaticPods: true})
	blind := c.Remover()
	blind.Etcd = nil
	run(t.Context(), t, blind, "cp-1", plan.Blocked, plan.EtcdUnreachable)
	run(t.Context(), t, c.Remover(), "cp-1", plan.Done, plan.Removed)
	c.Kill("cp-3")
	run(t.Context(), t, c.Remover(), "cp-2", plan.Blocked, plan.QuorumLost)
	wantMembers(t, c, "cp-2", "cp-3")
}

func TestANodeKeepsItsMembersName(t *testing.T) {
	for name, distro := range membershiptest.Distros() {
		if !distro.Rejoins {
			continue
		}
		t.Run(name, func(t *testing.T) {
			c := membershiptest.ForTest(t, membershiptest.Options{Distro: distro, Idles: true})
			key := k3sfamily.Program(distro.Adapter.Name()).MemberName()
			r, member := c.Remover(), c.Node("cp-3").Annotations[key]
			r.StopHost = nil
			run(t.Context(), t, r, "cp-3", plan.Wait, plan.HostNotStopped)
			must(t, c.FailJoin(t.Context(), "cp-4"))
			c.Advance(time.Minute)
			if got := c.Node("cp-3").Annotations[key]; got != member || len(c.Violations()) > 0 {
				t.Errorf("the Node names %q, not %q; violations: %v", got, member, c.Violations())
			}
		})
	}
}

func TestNodeHostsForgetsANodeWhoseFinalizersWeRelease(t *testing.T) {
	c := membershiptest.ForTest(t, k3sOptions)
	c.StopController(true)
	run(t.Context(), t, c.Remover(), "cp-3", plan.Done, plan.Removed)
	if hosts := c.ConfigMap("coredns").Data["NodeHosts"]; strings.Contains(hosts, "cp-3") || strings.Count(hosts, "\n") != 2 {
		t.Errorf("NodeHosts is %q", hosts)
	}
}
