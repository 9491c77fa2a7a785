package membershiptest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// apiName is a name for the cluster's endpoint. Only some callers can resolve it.
const apiName = "api.invalid"

func noDNS(context.Context, string) ([]string, error) { return nil, &net.DNSError{IsNotFound: true} }

// A command is one removal that somebody asks for.
type command struct {
	request plan.Request
	// host is the one that they mean.
	host *host
	// stops says that they give a way to stop it. steps, if not zero, is how often
	// they call Step; otherwise they call Run.
	stops bool
	steps int
	// shown is the plan that they confirmed, if they asked for one.
	shown *plan.Plan
	// leftRequest says that it ended while its request to the distro stood unanswered.
	leftRequest bool
	// suspends says that it is no removal.
	suspends bool

	// These are mistakes, and things that they cannot see.
	wrongDistro, wrongEtcd, noEtcd, noDNS bool
}

func (c *command) String() string {
	text := "remove " + c.request.Host
	if c.request.Host == "" {
		text += fmt.Sprintf("--member %s (%s)", c.request.Member, c.host.name())
	}
	for _, flag := range []struct {
		on   bool
		text string
	}{
		{c.request.HostStopped, "--host-stopped"}, {c.request.SkipDrain, "--skip-drain"}, {c.stops, "--stop-command"}, {c.request.StopServices, "--stop-services"},
		{c.shown != nil, "(confirmed)"},
		{c.steps > 0, fmt.Sprintf("(%d steps)", c.steps)}, {c.wrongDistro, "(wrong distro)"}, {c.wrongEtcd, "(wrong etcd)"}, {c.noEtcd, "(no etcd)"}, {c.noDNS, "(no DNS)"},
	} {
		if flag.on {
			text += " " + flag.text
		}
	}
	return text
}

// act has somebody give a command.
func (h *history) act() {
	switch roll := h.random.IntN(100); {
	case h.chance(15):
		h.suspend()
	case slices.ContainsFunc(h.Record().Operations, func(op plan.Operation) bool { return op.Kind == plan.Absence }) && h.chance(25):
		h.resume()
	case len(h.prompts) > 0 && roll < 60:
		c := h.prompts[0]
		h.prompts = h.prompts[1:]
		h.remove(c)
	case len(h.given) > 0 && roll < 35:
		// A retried playbook, or the command that the last one suggested.
		again := *oneOf(h, h.given...)
		again.shown, again.request = nil, plan.Request{Host: again.request.Host, Member: again.request.Member, HostStopped: h.chance(35)}
		h.remove(&again)
	case roll < 45:
		h.sweep()
	case roll < 49 && len(h.given) > 0:
		h.abort(oneOf(h, h.given...).request)
	case roll < 58:
		h.prompt(h.newCommand())
		h.prompt(h.newCommand())
	default:
		h.remove(h.newCommand())
	}
}

func (h *history) newCommand() *command {
	s := h.hostWhere(isServer)
	if s == nil {
		s = h.hosts[0]
	}
	c := &command{host: s, stops: h.chance(50), steps: oneOf(h, 0, 0, 1, 3), noDNS: h.chance(25)}
	if c.request.Host = s.name(); s.member != 0 && h.chance(35) {
		c.request = plan.Request{Member: s.member}
	}
	c.request.HostStopped = s.off && h.chance(40) || h.chance(6)
	c.request.SkipDrain, c.request.StopServices = h.chance(5), h.access != "" && !c.stops && h.chance(50)
	switch roll := h.random.IntN(100); {
	case roll < 3:
		c.wrongDistro = true
	case roll < 7:
		c.wrongEtcd = !h.options.Tunnel
	case roll < 15:
		c.noEtcd = h.options.Colocated
	}
	return c
}

// remover starts a process for a command.
func (h *history) remover(c *command) (*membership.Remover, *wire) {
	r := h.Remover()
	p, w := h.processes[len(h.processes)-1], &wire{Cluster: h.Cluster}
	if c.wrongEtcd {
		if h.neighbour == nil {
			options := h.options
			options.skipAddresses = 100
			h.neighbour = build(options)
		}
		w.Cluster, p.client = h.neighbour, memoryClient{h.neighbour.memory}
	}
	var endpoints []string
	for _, s := range w.hosts {
		if s.member != 0 && (h.reach != "hosts" || c.wrongEtcd) {
			endpoints = append(endpoints, "https://"+s.address+":2379")
		}
	}
	if h.reach == "one endpoint" {
		endpoints = endpoints[:1]
	}
	client := w.client(endpoints)
	p.view = func(ctx context.Context, hints etcd.Hints) plan.Etcd {
		seen := client.Observe(context.WithValue(ctx, wireKey{}, w), hints)
		// The client takes the wire for a direct route. Of a tunnel that a hand-over has closed it would conclude nothing.
		for i, m := range seen.Members {
			if h.options.Tunnel && m.Health == plan.Unreachable && h.guards[h.hostOf(m.ID)].stoppedAPI {
				seen.Members[i].Health = plan.Unknown
			}
		}
		return seen
	}
	if c.noEtcd {
		r.Etcd = nil
	}
	if c.wrongDistro {
		if r.Adapter = Kubeadm().Adapter; h.options.Distro.program == "" {
			r.Adapter = K3s(ClearsRequest).Adapter
		}
	}
	if !c.stops {
		r.StopHost = nil
	}
	if h.access != "" {
		r.Host = hostAccess{h, p, h.access == "pod"}
	}
	if r.Policy = h.policy; h.endpoint != "" {
		r.Endpoints = []string{h.endpoint + ":6443"}
	}
	if r.LookupHost = noDNS; !c.noDNS {
		r.LookupHost = func(context.Context, string) ([]string, error) { return []string{h.frontAt}, nil }
	}
	return r, w
}

// prompt shows a plan, which is confirmed some time later.
func (h *history) prompt(c *command) {
	r, _ := h.remover(c)
	p, _, err := r.Plan(h.ctx, c.request)
	if h.note("%s is shown: %s, leaving %s", c, p, p.After); err == nil && p.Verdict == plan.Proceed {
		c.shown, h.prompts = &p, append(h.prompts, c)
		c.request.Confirmed = p.Confirmation()
	}
}

// remove carries a command out, as far as its caller's patience goes.
func (h *history) remove(c *command) ending {
	var p plan.Plan
	var err error
	if c.request.Host != "" {
		c.host = h.host(c.request.Host) // A name means whoever bears it now.
	}
	h.given = append(h.given, c)
	h.doubt(c)
	h.note("$ %s", c)
	r, _ := h.remover(c)
	h.authorise(c)
	defer func() { h.current = nil }()
	ctx, giveUp := context.WithCancel(h.ctx)
	defer giveUp()
	began, plans := h.Now(), 0
	r.Progress = func(p plan.Plan) {
		if plans++; plans > 3000 || h.Now().Sub(began) > 10*time.Minute {
			h.fail("never ends")
		}
		if h.failure != "" {
			giveUp()
		}
		if step, ready := p.Next(); ready && step.Undoes() {
			h.note("  %s, for %s", step, p)
		} else if ready {
			h.note("  %s", step)
		} else {
			h.note("  %s [%s]", p.Verdict, p.Reason)
		}
		h.review()
		h.reviewRelease(c, p)
	}
	if h.chance(12) && !h.tidying {
		h.CrashAfter(1 + h.random.IntN(5))
		defer h.CrashAfter(0)
	}
	if c.steps == 0 {
		p, err = r.Run(ctx, c.request)
	}
	for i := 0; i < c.steps && err == nil && p.Verdict != plan.Done; i++ {
		h.pass(min(p.RetryAfter, time.Second))
		p, err = r.Step(ctx, c.request)
	}
	h.review()
	h.conclude("removal", p, err)
	if node := h.nodeOf(c.host); node != nil && (err != nil || p.Reason == plan.RecordUnwritable || c.steps > 0) {
		c.leftRequest = node.Annotations[kube.RequestAnnotation] != "" && !p.HostMayStop
	}
	if err == nil && p.HostMayStop && !c.host.off && !c.stops && h.chance(50) {
		h.note("%s is stopped, as the plan allows", c.host.name())
		h.with(c.host.name(), func(*host) { h.retire(h.now(), c.host) })
		h.review()
	}
	h.pass(time.Second) // A request that was just made is acted on.
	return ending{p, err}
}

// ending is how a command ended.
type ending struct {
	plan.Plan
	err error
}

func (h *history) conclude(what string, p plan.Plan, err error) {
	if err != nil {
		h.note("  => %v", err)
		h.counts[what+" ends in an error"]++
		return
	}
	h.note("  => %s; the host may stop: %t", p, p.HostMayStop)
	h.counts[fmt.Sprintf("%s ends %s [%s]", what, p.Verdict, p.Reason)]++
}

// sweep sweeps now and then, or as often as it is asked to.
func (h *history) sweep() {
	r, _ := h.remover(&command{})
	h.sweeping = true
	h.review()
	defer func() { h.sweeping = false }()
	patient := h.tidying || h.chance(50)
	for range oneOf(h, 1, 2, 8) {
		h.note("$ sweep")
		p, err := r.Sweep(h.ctx)
		h.review()
		if h.conclude("sweep", p, err); err != nil || p.Verdict == plan.Done || p.Verdict == plan.Blocked {
			return
		}
		if patient {
			h.pass(p.RetryAfter)
			continue
		}
		// Between two runs, whatever was wrong may come right and go wrong again.
		if s := h.hostWhere(func(s *host) bool { return !s.off && s.halted && h.isListed(s) }); s != nil {
			h.note("%s works for a while, and freezes", s.name())
			h.byHand(func() { h.repair(s) })
			h.pass(h.policy.Grace)
			h.byHand(func() { h.Freeze(s.name()) })
		}
		h.pass(time.Second)
	}
}

func (h *history) abort(request plan.Request) {
	r, _ := h.remover(&command{})
	h.note("$ abort %s", targetOf(request))
	p, err := r.Abort(h.ctx, plan.Request{Host: request.Host, Member: request.Member})
	h.conclude("abort", p, err)
	h.review()
}

func targetOf(request plan.Request) string {
	if request.Host != "" {
		return request.Host
	}
	return request.Member.String()
}

const (
	countedDead = "dead members removed at the end"
	countedLive = "healthy hosts removed at the end"
)

// tidyUp judges liveness. An operator repairs what can be repaired and calls off what was
// abandoned. Then every dead host must go with no override, and so must a healthy one
// that the cluster can spare.
func (h *history) tidyUp() {
	h.note("-- the operator tidies up")
	h.tidying, h.reach = true, "every endpoint"
	h.byHand(h.repairOrDestroy)
	h.pass(10 * time.Second)
	for _, e := range h.Record().Operations {
		h.abort(plan.Request{Host: e.Host, Member: map[bool]plan.MemberID{true: e.Member}[e.Host == ""]})
	}
	h.pass(time.Minute)
	if slices.ContainsFunc(h.hosts, func(s *host) bool { return s.split && !s.off }) {
		h.byHand(h.repairOrDestroy) // A request that was left standing has been acted on since.
		h.pass(time.Minute)
	}
	if !h.resumeAll(func(s *host) bool { return !s.off }) {
		return
	}

	for _, s := range slices.Clone(h.hosts) {
		if !s.off || !h.isListed(s) || !h.serves() || h.failure != "" {
			continue
		}
		id := s.member
		end := h.remove(&command{host: s, request: plan.Request{Member: id}})
		if _, listed := find(h.Members(), id); !listed {
			h.counts[countedDead]++
			h.remove(&command{host: s, request: plan.Request{Member: id, HostStopped: true}})
		} else if !h.cannotKnow(s, end.Reason) {
			h.fail("keeps the member of a dead host, " + end.excuse())
		}
	}
	h.pass(6 * time.Second)
	if !h.resumeAll(func(*host) bool { return true }) {
		return
	}
	s := h.hostWhere(func(s *host) bool { return hasMember(h, s) && hasNode(h, s) && h.harm(s) == "" })
	if s == nil || !h.serves() || h.failure != "" || slices.ContainsFunc(h.Members(), func(m plan.Member) bool { return m.Health != plan.Healthy }) {
		return
	}
	end := h.remove(&command{host: s, request: plan.Request{Host: s.name()}, stops: true})
	if s.off && !h.isListed(s) && h.nodeOf(s) == nil {
		h.counts[countedLive]++
	} else if !h.cannotKnow(s, end.Reason) {
		h.fail("keeps a host that can be spared, " + end.excuse())
	}
}

func (h *history) repairOrDestroy() {
	for _, s := range h.hosts {
		if s.drainBlocker = nil; s.off || h.host(s.name()) != s || !isServer(s) {
			continue
		}
		if h.repair(s); s.split || s.halted || s.kubeletDead || s.machine.Etcd && !h.isListed(s) || h.options.Tunnel && s.agentless {
			h.Destroy(s.name())
		}
	}
}

func (e ending) excuse() string {
	if errors.As(e.err, new(*plan.UnknownHostError)) {
		return "as unknown"
	} else if e.err != nil {
		return "with an error"
	}
	return "for " + string(e.Reason)
}
