package plan

import (
	"fmt"
	"strings"
)

// Confirmation is what a person agreed to when they were shown a plan.
type Confirmation struct {
	Host   string   `json:"host,omitempty"`
	Member MemberID `json:"member,omitempty"`
	// Voters is how many the plan said would remain.
	Voters int `json:"voters"`
}

// Confirmation returns what agreeing to this plan means, for [Request.Confirmed].
func (p Plan) Confirmation() *Confirmation {
	return &Confirmation{Host: p.Host, Member: p.Member, Voters: p.After.Voters}
}

// checkConfirmed holds a removal that has become more than was agreed to. A server that
// has returned by itself is part of the removal that was.
func (r *removal) checkConfirmed() *obstacle {
	var change string
	switch agreed := r.req.Confirmed; {
	case agreed == nil || r.returned():
		return nil
	case r.host != nil && !strings.EqualFold(r.host.Name, agreed.Host):
		change = "it would now take the host " + r.host.Name
	case r.seat != nil && r.seat.ID != agreed.Member:
		change = "it would now take " + r.seat.String()
	case r.seat != nil && r.seat.Role == Voter && r.promised().Voters < agreed.Voters:
		change = fmt.Sprintf("it would now leave %s, not %d", count(r.promised().Voters, "voter"), agreed.Voters)
	default:
		return nil
	}
	return blocked(NeedsConfirmation, r.object(), "look at the plan again, and confirm that", "the removal is no longer the one that was confirmed: "+change)
}

// ahead reports whether a voter is to go before the target does: its removal may commit at
// any moment, or began earlier and is still being worked on. Going by the record's order
// keeps two removals from each giving way to the other.
func (r *removal) ahead(s *seat) bool {
	if s == r.seat || s.Role == Learner || !s.counts {
		return false
	}
	for i := range r.record.Removals {
		if i == r.index {
			break
		}
		if e := &r.record.Removals[i]; e.begun() && !e.Aborted && !r.neglected(e) && e.concerns(s) {
			return true
		}
	}
	return s.mayGo
}

// promised is the membership once the target, and every voter ahead of it, has gone.
func (r *removal) promised() Quorum {
	return r.quorum(func(s *seat) bool { return s == r.seat || r.ahead(s) })
}

// checkAhead spares a host the drain if the removals ahead would leave it the last voter.
func (r *removal) checkAhead() *obstacle {
	if r.promised().Voters > 0 {
		return nil
	}
	other := r.find(r.ahead)
	return wait(OtherRemoval, other.object(), "finish or abort that removal",
		fmt.Sprintf("%s is being removed, which will leave %s the last voter", other, r.name()))
}

func (r *removal) aheadFindings() (found []Finding) {
	for s := range r.all() {
		if r.seat != nil && r.ahead(s) {
			found = append(found, Finding{
				Reason: OtherRemoval, Object: s.object(), Remedy: "abort that removal if it is not meant to go on",
				Message: fmt.Sprintf("%s is being removed too, and is not counted among those that remain", s),
			})
		}
	}
	return found
}
