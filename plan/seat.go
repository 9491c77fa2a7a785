package plan

import "fmt"

// seat is a member and all that is known about it.
type seat struct {
	*Member
	peers []peer

	// host runs it, on the evidence of by. If that is unclear, disputed are the hosts that might.
	host     *Host
	by       []Clue
	disputed []*Host

	standing
	// place is its index in the roster.
	place int

	alarmed bool
	// dead: it is of no use to the cluster, and more than our own failed probe says so.
	dead bool
	// disowned: all that is left of its host is a Node that is down, as after a Machine is deleted by force.
	disowned bool
	// These are the reasons for which it may pause: its etcd may be stopped for good at any
	// moment; its host is going down for a while; or its join is not over.
	mayStop, restarting, joining bool
	// suspended: it is restarting by an absence in the record.
	suspended bool
}

// hosts returns every host that may be running the member.
func (s *seat) hosts() []*Host {
	if s.host != nil {
		return []*Host{s.host}
	}
	return s.disputed
}

// hostless reports whether no host matches the member, even doubtfully.
func (s *seat) hostless() bool { return s.host == nil && len(s.disputed) == 0 }

// unstarted reports whether the member has never run: etcd learns its name when it does.
func (s *seat) unstarted() bool { return s.ID != 0 && s.Name == "" && s.Health == Unreachable }

// answers reports whether our probe got a reply, good or bad.
func (s *seat) answers() bool { return s.Health == Healthy || s.Health == Unhealthy }

// stays reports whether the member is reliable, and nobody is removing it.
func (s *seat) stays() bool { return s.reliable() && !s.may(remove) }

// departs reports whether the member is reliable, and may be removed at any moment.
func (s *seat) departs() bool { return s.reliable() && s.may(remove) }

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

// trouble completes a sentence about a member that is not reliable.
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
	case s.mayStop:
		return "may be stopped at any moment"
	case s.joining:
		return "has not finished joining"
	case s.suspended:
		return "is suspended, and may go down at any moment"
	}
	if s.Detail != "" {
		text += " (" + s.Detail + ")"
	}
	return text
}

// troubled is that whole sentence.
func (s *seat) troubled() string { return fmt.Sprintf("%s %s", s, s.trouble()) }
