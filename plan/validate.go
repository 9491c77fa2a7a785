package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrInvalid is wrapped by every error about a malformed state, request or policy.
var ErrInvalid = errors.New("invalid input")

// MaxMembers is the longest member list that is accepted. etcd advises at most seven.
const MaxMembers = 255

// A claim or a grace period with no time would look to every other process as if it had run out long ago.
var errNoTime = invalid("the state has no time; set State.Now")

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

func (h Health) valid() bool {
	return h == Unknown || h == Healthy || h == Unhealthy || h == Unreachable
}

func (s *State) validate() error {
	if !slices.Contains([]Evidence{"", Live, Saved, NodesOnly}, s.Evidence) {
		return invalid("unknown kind of evidence %q", s.Evidence)
	}
	if err := s.Etcd.validate(); err != nil {
		return err
	}
	names := make(map[string]struct{}, len(s.Hosts))
	for i := range s.Hosts {
		h := &s.Hosts[i]
		name := strings.ToLower(h.Name)
		_, twice := names[name]
		switch {
		case name == "":
			return invalid("host %d has no name", i+1)
		case twice:
			return invalid("two hosts are named %q", h.Name)
		case !slices.Contains([]Life{Running, Held, Vanishing, Stopped}, h.Life):
			return invalid("host %q has the unknown life stage %q", h.Name, h.Life)
		case !h.API.valid() || h.Node != nil && !h.Node.Kubelet.valid():
			return invalid("host %q has an unknown health value", h.Name)
		}
		names[name] = struct{}{}
	}
	if slices.ContainsFunc(s.Endpoints, func(e Endpoint) bool { return len(e.Addresses) == 0 }) {
		return invalid("an endpoint has no address")
	}
	if s.Now.IsZero() && !s.Record.IsZero() && s.Unobserved == "" {
		return errNoTime
	}
	return s.Record.validate()
}

func (r Record) validate() error {
	for i, op := range r.Operations {
		switch {
		case !slices.Contains([]OperationKind{Removal, Addition, Absence}, op.Kind):
			return invalid("operation %d of the record has the unknown kind %q", i+1, op.Kind)
		case !slices.Contains([]Phase{Preparing, Claimed, MemberGone, HostOff, CalledOff}, op.Phase):
			return invalid("operation %d of the record has the unknown phase %q", i+1, op.Phase)
		case r.index(op.Kind, op.Host, op.Member) != i:
			return invalid("operation %d of the record names nothing, or repeats an earlier one", i+1)
		}
	}
	return nil
}

func (e *Etcd) validate() error {
	if len(e.Members) > MaxMembers {
		return invalid("%d etcd members are listed; the limit is %d", len(e.Members), MaxMembers)
	}
	for i, m := range e.Members {
		switch {
		case m.ID == 0:
			return invalid("member %d has no ID", i+1)
		case slices.ContainsFunc(e.Members[:i], func(other Member) bool { return other.ID == m.ID }):
			return invalid("member %s is listed twice", m.ID)
		case m.Role != "" && m.Role != Voter && m.Role != Learner:
			return invalid("member %s has the unknown role %q", m.ID, m.Role)
		case !m.Health.valid():
			return invalid("member %s has the unknown health %q", m.ID, m.Health)
		case m.Contact != "" && m.Contact != InContact && m.Contact != OutOfContact:
			return invalid("member %s has the unknown contact %q", m.ID, m.Contact)
		}
	}
	return nil
}

// Validate reports whether the request names exactly one target.
func (r Request) Validate() error {
	switch {
	case r.Host != "" && r.Member != 0:
		return invalid("name a host or a member, not both")
	case r.Host == "" && r.Member == 0 && !r.Teardown:
		return invalid("name a host or a member")
	}
	return nil
}

// Validate reports whether any number in the policy is negative.
func (p Policy) Validate() error {
	if min(p.MinVoters, p.ReplaceFirst) < 0 || min(p.WaitDeadline, p.RequestDeadline, p.Grace) < 0 {
		return invalid("the policy has a negative count or duration")
	}
	return nil
}
