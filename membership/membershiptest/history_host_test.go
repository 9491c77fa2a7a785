package membershiptest

import (
	"context"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	hostaccess "github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/plan"
)

// This is a model of what the adapters' scripts, and the guard that they start, do to a host.

// guard is what one host has been told.
type guard struct {
	until                            time.Time
	stoppedAPI, holds, stopsServices bool
}

// hostAccess is a process's way to hosts: through a pod, which takes a kubelet that works,
// or else by ssh, which leads to whoever has the Node's address.
type hostAccess struct {
	*history
	process *process
	byPod   bool
}

func (a hostAccess) Open(_ context.Context, node *corev1.Node, _ hostaccess.Needs) (io.ReadWriteCloser, error) {
	s := a.hostAt(node.Status.Addresses[0].Address)
	if a.byPod {
		s = a.host(node.Name)
	}
	if stopped := a.host(node.Name); s == nil && a.stoppedItself[stopped] {
		s = stopped // It still has power.
	}
	switch {
	case s != nil && s.retired && a.byPod:
		return nil, hostaccess.ErrKubeletDown
	case s == nil || a.byPod && !a.kubeletWorks(s, a.Members()):
		return nil, errors.New("no answer")
	}
	return &shell{hostAccess: a, on: s}, nil
}

type shell struct {
	strings.Reader
	hostAccess
	on     *host
	script string
}

var scriptName = regexp.MustCompile(`lock; (\w+); fi`)

func (sh *shell) Close() error { return nil }

func (sh *shell) Write(p []byte) (int, error) {
	if sh.script == "" {
		sh.script = string(p)
		sh.Reset("offramp: host 0 " + sh.bootID(sh.on) + "\n")
		return len(p), nil
	}
	name := scriptName.FindStringSubmatch(sh.script[len(sh.script)-min(len(sh.script), 2000):])[1]
	answer := "offramp: exit 0\n"
	if name == "stop_api_server" && sh.byPod {
		answer = "offramp: stopping\nofframp: deaf\n"
	}
	if err := sh.process.call(StopHost, func() error { sh.run(name); return nil }); err != nil {
		answer = "offramp: exit 1\n"
	}
	sh.Reset(answer)
	return len(p), nil
}

const countedHandOver = "API servers stopped before their members went"

func (sh *shell) run(name string) {
	s, members := sh.on, sh.etcd.Members()
	g := sh.guards[s]
	sh.note("  on %s: %s", s.name(), name)
	switch {
	case name == "check_host":
		return
	case name == "restore_host":
		if g.until = sh.Now(); g != (guard{until: g.until}) {
			sh.guards[s] = g
			sh.runGuards()
		}
		return
	case sh.current == nil || sh.current.host != s:
		sh.fail("runs a script on a host that nobody named")
	case sh.options.Colocated && !sh.atOwnAddress(s): // Nothing ties it to its dead member.
	case (name == "keep_stopped" || name == "stop_services") && slices.ContainsFunc(members, func(m plan.Member) bool { return m.ID == s.member }):
		sh.fail("stops a host whose member is listed")
	}
	switch name {
	case "keep_stopped", "stop_services":
		sh.finish(s, name == "stop_services")
		return
	case "hold_service":
		g.holds = true
	case "stop_api_server":
		if servesAPI(s, members) {
			sh.judgeAPIStop(s)
		}
		g.stoppedAPI, s.apiDead, s.servedAt = g.stoppedAPI || !s.apiDead, true, time.Time{}
	}
	g.until, g.stopsServices = sh.Now().Add(plan.HoldTime), strings.Contains(sh.script, "stops_itself=true")
	sh.guards[s] = g
}

func (h *history) judgeAPIStop(s *host) {
	h.counts[countedHandOver]++
	if harm := h.harm(s); harm != "" && (harm != "runs the last API server" || !h.anotherSeemsToServe(s)) {
		h.fail("stops the API server of a host that " + harm)
	}
}

// finish leaves a host that has lost its member stopped.
func (h *history) finish(s *host, services bool) {
	delete(h.guards, s)
	s.apiDead = true
	if s.killed = s.killed || h.options.Distro.Rejoins; services {
		h.stoppedItself[s] = true
		h.retire(h.now(), s)
	}
}

// runGuards is called at each tick.
func (h *history) runGuards() {
	for _, s := range h.hosts {
		switch g, armed := h.guards[s]; {
		case !armed || s.off:
		case s.member != 0 && !h.isListed(s) && !s.halted: // Its etcd says that it has been removed.
			h.finish(s, g.stopsServices)
		case !h.Now().Before(g.until):
			delete(h.guards, s)
			s.apiDead = s.apiDead && !g.stoppedAPI
			h.counts["hosts that put things back"]++
		case g.holds && !s.removedAt.IsZero():
			s.removedAt = h.Now()
		}
	}
}
