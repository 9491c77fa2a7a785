package plan

import (
	"iter"
	"slices"
	"strings"
	"time"
)

// doubtTime is how long after a claim its call or annotation may still take effect in a
// healthy cluster. k3s gives its own call a minute.
const doubtTime = time.Minute

// view is a validated state, with members matched to hosts and judged.
type view struct {
	*State
	abilities
	policy Policy
	// record is State.Record without the operations that are over.
	record Record
	// recordUntouched says that the plan is only a forecast, which times no wait in the record.
	recordUntouched bool
	seats           []seat
	// roster has the standing of each seat, in the same order, and then of members to come.
	roster roster
	// placeholder is listed, and has no seat. It is zero if there is none.
	placeholder MemberID
	// stopped names the host that the caller says is off.
	stopped string
}

func newView(state *State, policy Policy, stopped string) (*view, error) {
	if err := policy.Validate(); err != nil {
		return nil, err
	}
	if err := state.validate(); err != nil {
		return nil, err
	}
	v := &view{State: state, abilities: abilitiesOf(state), policy: policy.WithDefaults(), record: state.Record, stopped: stopped}
	if err := v.seat(); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(v.record.Operations, v.over) {
		v.record.Operations = slices.DeleteFunc(slices.Clone(v.record.Operations), v.over)
		// The record is part of the evidence for a match.
		if err := v.seat(); err != nil {
			return nil, err
		}
	}
	v.roster = make(roster, 0, len(v.seats))
	for s := range v.all() {
		v.judge(s)
		s.place, v.roster = len(v.roster), append(v.roster, s.standing)
	}
	if n := len(v.awaitedNewcomers()); n > 0 {
		v.roster = v.roster.withNewcomers(n)
	}
	return v, nil
}

// seat gives each member its host.
func (v *view) seat() error {
	if !v.seesEtcd {
		v.inferSeats()
		return nil
	}
	return v.matchSeats()
}

// judge works out a member's standing: whether it works, and what may be about to happen to it.
func (v *view) judge(s *seat) {
	s.alarmed = slices.ContainsFunc(v.Etcd.Alarms, func(a Alarm) bool { return a.Member == s.ID })
	s.dead = v.provenDead(s)
	s.disowned = v.Inventoried && s.host != nil && s.host.Unlisted && s.host.kubeletDown()
	// A member of unknown role is taken for a voter, which can only raise what is needed.
	s.standing = standing{votes: s.Role != Learner, works: s.Health == Healthy && !s.alarmed, unproven: s.Health == Unknown}
	for i := range v.record.Operations {
		if op := &v.record.Operations[i]; op.irrevocable() && op.concerns(s) {
			v.allowFor(op, s)
		}
	}
	for _, h := range s.hosts() {
		// The distro's controller acts on an annotation or a deletion, whoever made it.
		if v.Traits.RemovalByRequest && (h.annotated() || h.deleting()) {
			s.pending |= remove
			s.mayStop = s.mayStop || v.Traits.RequestStopsEtcd
		}
		s.mayStop = s.mayStop || v.leaving(h)
		s.restarting = s.restarting || h.Restarting
	}
	if s.mayStop || s.restarting || s.joining {
		s.pending |= pause
	}
}

// allowFor notes what an irrevocable operation may do to its member.
func (v *view) allowFor(op *Operation, s *seat) {
	switch op.Kind {
	case Addition:
		s.pending, s.joining = s.pending|promote, true
	case Absence:
		s.restarting, s.suspended = true, true
	case Removal:
		s.pending |= remove
		// Any member but the recorded one has returned, to a host that is about to be stopped.
		returned := op.Gone() || op.Member != s.ID
		// An annotation that has reached the Node is seen there, and one that was acted on shows in the probe.
		annotationInFlight := op.annotated() && v.Now.Sub(op.Claimed) < doubtTime
		s.mayStop = s.mayStop || returned || v.Traits.RequestStopsEtcd && annotationInFlight
	}
}

// awaitedNewcomers are the claimed additions whose members are not listed yet.
func (v *view) awaitedNewcomers() (awaited []*Operation) {
	for _, op := range v.record.ofKind(Addition) {
		if op.irrevocable() && v.find(op.concerns) == nil {
			awaited = append(awaited, op)
		}
	}
	return awaited
}

// concerns reports whether s is the operation's member, or one that its host has added since.
func (op *Operation) concerns(s *seat) bool {
	switch {
	case op.covers(s.ID):
		return true
	case s.host == nil:
		return op.hadPeer(s)
	}
	return strings.EqualFold(op.Host, s.host.Name) && !op.replacedBy(s.host)
}

// without is the roster once the members that pass the test have been removed.
func (v *view) without(test func(*seat) bool) roster {
	r := v.roster
	for s := range v.all() {
		if test(s) {
			r = r.after(remove, s.place)
		}
	}
	return r
}

func (v *view) life(h *Host) Life {
	if h.Name == v.stopped {
		return Stopped
	}
	return h.Life
}

// leaving reports whether the host is off, or may be at any moment.
func (v *view) leaving(h *Host) bool { return v.life(h) == Vanishing || v.life(h) == Stopped }

// away reports whether the host is down for a while, or may be at any moment.
func (v *view) away(h *Host) bool {
	return h.Restarting || v.record.Suspended(h.Name)
}

func (v *view) all() iter.Seq[*seat] {
	return func(yield func(*seat) bool) {
		for i := range v.seats {
			if !yield(&v.seats[i]) {
				return
			}
		}
	}
}

// voters includes members of unknown role.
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

func (v *view) some(test func(*seat) bool) bool { return v.find(test) != nil }

func (v *view) seatByID(id MemberID) *seat {
	return v.find(func(s *seat) bool { return id != 0 && s.ID == id })
}

func (v *view) seatOf(h *Host) *seat {
	return v.find(func(s *seat) bool { return h != nil && s.host == h })
}

func (v *view) disputeOver(h *Host) *seat {
	return v.find(func(s *seat) bool { return slices.Contains(s.disputed, h) })
}

// removalOf returns the recorded removal of a host, or nil.
func (v *view) removalOf(h *Host) *Operation {
	if i := v.record.index(Removal, h.Name, 0); i >= 0 && !v.record.Operations[i].replacedBy(h) {
		return &v.record.Operations[i]
	}
	return nil
}

// Host finds a host as a request would. It returns nil if there is none of that name.
func (s *State) Host(name string) *Host { return s.hostNamed(name) }

// Rebooted reports whether the named host is suspended, and has shown a new boot ID since.
func (s *State) Rebooted(name string) bool {
	h := s.hostNamed(name)
	if h == nil || h.Node == nil {
		return false
	}
	i := s.Record.index(Absence, h.Name, 0)
	return i >= 0 && s.Record.Operations[i].notes.BootID != "" && !slices.Contains([]string{"", s.Record.Operations[i].notes.BootID}, h.Node.BootID)
}

// hostNamed finds a host by its own name, or else by its Node's or Machine's.
func (s *State) hostNamed(name string) *Host {
	if name == "" {
		return nil
	}
	var alias *Host
	for i := range s.Hosts {
		h := &s.Hosts[i]
		if strings.EqualFold(h.Name, name) {
			return h
		}
		if alias == nil && (strings.EqualFold(h.NodeName, name) || strings.EqualFold(h.Machine, name)) {
			alias = h
		}
	}
	return alias
}
