package plan

import (
	"iter"
	"slices"
	"strings"
	"time"
)

// doubtTime is how long after a claim its call or request may still take effect in a
// healthy cluster. k3s gives its own call a minute.
const doubtTime = time.Minute

// view is a validated state, with members matched to hosts and judged.
type view struct {
	*State
	policy Policy
	// record is State.Record without what has expired.
	record Record
	seats  []seat
	// stopped names the host that the caller says is off.
	stopped string
}

// seat is a member and all that is known about it.
type seat struct {
	*Member
	peers []peer

	host     *Host
	by       []Clue
	disputed []*Host

	alarmed bool
	// dead: it is of no use to the cluster, and more than our own failed probe says so.
	dead bool
	// mayGo: a removal of it has been set in motion and may commit at any moment.
	mayGo bool
	// doomed: it works now, but its etcd may be stopped at any moment.
	doomed bool
	// counts: it is proven healthy and can be relied on to stay so.
	counts bool
}

func newView(state *State, policy Policy, stopped string) (*view, error) {
	if err := policy.Validate(); err != nil {
		return nil, err
	}
	if err := state.validate(); err != nil {
		return nil, err
	}
	v := &view{State: state, policy: policy.WithDefaults(), record: state.Record, stopped: stopped}
	if err := v.seat(); err != nil {
		return nil, err
	}
	if over := func(e Removal) bool { return v.expired(e) || v.rebuilt(e) }; slices.ContainsFunc(v.record.Removals, over) {
		v.record.Removals = slices.DeleteFunc(slices.Clone(v.record.Removals), over)
		// The record is part of the evidence for a match.
		if err := v.seat(); err != nil {
			return nil, err
		}
	}
	for s := range v.all() {
		v.judge(s)
	}
	return v, nil
}

// seat gives each member its host.
func (v *view) seat() error {
	if v.Evidence == NodesOnly {
		v.inferSeats()
		return nil
	}
	return v.matchSeats()
}

// expired reports whether an aborted removal can no longer commit. A frozen member
// may hold the call for any time, so every voter must be seen healthy.
func (v *view) expired(e Removal) bool {
	if !e.Aborted || !v.Etcd.Linearizable || v.Now.Sub(e.Claimed) < doubtTime {
		return false
	}
	for s := range v.voters() {
		if s.Health != Healthy && s.ID != e.Member {
			return false
		}
	}
	return true
}

func (v *view) judge(s *seat) {
	s.alarmed = slices.ContainsFunc(v.Etcd.Alarms, func(a Alarm) bool { return a.Member == s.ID })
	s.dead = v.provenDead(s)
	for i := range v.record.Removals {
		e := &v.record.Removals[i]
		if !e.committed() || !e.concerns(s) {
			continue
		}
		s.mayGo = true
		// A member other than the recorded one has returned to a host that is about to be stopped.
		returned := e.Gone || e.Member != s.ID
		// A request that is on the Node is seen below, and one that was acted on shows in the probe.
		inFlight := !e.Requested.IsZero() && v.Now.Sub(e.Claimed) < doubtTime
		s.doomed = s.doomed || returned || v.Traits.RequestStopsEtcd && inFlight
	}
	restarting := false
	for _, h := range s.hosts() {
		asked := v.Traits.RemovalByRequest && (h.requested() || h.deleting())
		s.mayGo = s.mayGo || asked
		s.doomed = s.doomed || v.leaving(h) || asked && v.Traits.RequestStopsEtcd
		restarting = restarting || h.Restarting
	}
	s.counts = s.Health == Healthy && !s.alarmed && !s.doomed && !restarting
}

// concerns reports whether s is the member of the removal, or its successor.
func (e *Removal) concerns(s *seat) bool {
	if s.host != nil && e.Host != "" {
		return strings.EqualFold(e.Host, s.host.Name) && !e.replacedBy(s.host) || e.covers(s.ID)
	}
	return e.covers(s.ID) || s.host == nil && e.hadPeer(s)
}

func (v *view) life(h *Host) Life {
	if h.Name == v.stopped {
		return Stopped
	}
	return h.Life
}

// leaving reports whether the host is off, or may be at any moment.
func (v *view) leaving(h *Host) bool { return v.life(h) == Vanishing || v.life(h) == Stopped }

func (v *view) all() iter.Seq[*seat] {
	return func(yield func(*seat) bool) {
		for i := range v.seats {
			if !yield(&v.seats[i]) {
				return
			}
		}
	}
}

// voters includes members of unknown role, which never count but may be needed.
func (v *view) voters() iter.Seq[*seat] {
	return func(yield func(*seat) bool) {
		for s := range v.all() {
			if s.Role != Learner && !yield(s) {
				return
			}
		}
	}
}

// find returns the first seat that passes the test, or nil.
func (v *view) find(test func(*seat) bool) *seat {
	for s := range v.all() {
		if test(s) {
			return s
		}
	}
	return nil
}

func (v *view) seatByID(id MemberID) *seat {
	return v.find(func(s *seat) bool { return id != 0 && s.ID == id })
}

func (v *view) seatOf(h *Host) *seat {
	return v.find(func(s *seat) bool { return h != nil && s.host == h })
}

func (v *view) disputeOver(h *Host) *seat {
	return v.find(func(s *seat) bool { return slices.Contains(s.disputed, h) })
}

// entryOf returns the recorded removal of a host, or nil.
func (v *view) entryOf(h *Host) *Removal {
	if i := v.record.index(h.Name, 0); i >= 0 && !v.record.Removals[i].replacedBy(h) {
		return &v.record.Removals[i]
	}
	return nil
}

// hostNamed finds a host by its own name, or else by its Node's or Machine's.
func (s *State) hostNamed(name string) *Host {
	var alias *Host
	for i := range s.Hosts {
		h := &s.Hosts[i]
		switch {
		case name == "":
			return nil
		case strings.EqualFold(h.Name, name):
			return h
		case alias == nil && (strings.EqualFold(h.NodeName, name) || strings.EqualFold(h.Machine, name)):
			alias = h
		}
	}
	return alias
}

// hosts returns every host that may be running the member.
func (s *seat) hosts() []*Host {
	if s.host != nil {
		return []*Host{s.host}
	}
	return s.disputed
}

// unstarted reports whether the member has never run: etcd learns its name when it does.
func (s *seat) unstarted() bool { return s.ID != 0 && s.Name == "" && s.Health == Unreachable }

func (s *seat) unclaimed() bool { return s.host == nil && len(s.disputed) == 0 }

func (s *seat) object() Object {
	if s.host != nil {
		return hostObject(s.host.Name)
	}
	return memberObject(s.ID)
}

func (s *seat) String() string {
	switch {
	case s.ID == 0:
		return "the member of " + s.host.Name
	case s.host != nil:
		return "member " + s.ID.String() + " (" + s.host.Name + ")"
	case s.Name != "":
		return "member " + s.ID.String() + " (named " + s.Name + ")"
	case len(s.peers) > 0:
		return "member " + s.ID.String() + " (peer " + s.peers[0].host + ")"
	}
	return "member " + s.ID.String()
}

// trouble completes a sentence about a member that does not count.
func (s *seat) trouble() string {
	text := "is being restarted"
	switch {
	case s.unstarted():
		return "has never started"
	case s.Health == Unreachable:
		text = "does not answer"
	case s.Health == Unhealthy:
		text = "answers but does not work"
	case s.Health == Unknown:
		text = "is not proven healthy"
	case s.alarmed:
		return "has an alarm"
	case s.doomed:
		return "may be stopped at any moment"
	}
	if s.Detail != "" {
		text += " (" + s.Detail + ")"
	}
	return text
}
