package plan

import (
	"fmt"
	"slices"

	"github.com/offramp/offramp/internal/words"
)

// Quorum is the arithmetic of one membership. Learners have no part in it.
type Quorum struct {
	Voters int `json:"voters"`
	// Healthy counts the voters that are proven healthy and can be relied on to stay so.
	Healthy int `json:"healthy"`
	// Needed is a majority of Voters.
	Needed int `json:"needed"`
	// Unproven counts the voters whose health is not known.
	Unproven int `json:"unproven,omitempty"`
}

// Holds reports whether the healthy voters are a majority. It is false for no voters.
func (q Quorum) Holds() bool { return q.metBy(q.Healthy) }

// Lost reports whether they would be none even if every unproven voter were healthy.
func (q Quorum) Lost() bool { return !q.metBy(q.Healthy + q.Unproven) }

func (q Quorum) metBy(voters int) bool { return q.Voters > 0 && voters >= q.Needed }

// Spare is the number of further failures that the cluster would survive.
func (q Quorum) Spare() int { return max(q.Healthy-q.Needed, 0) }

func (q Quorum) String() string {
	return fmt.Sprintf("%s, %d healthy, %d needed", words.Count(q.Voters, "voter"), q.Healthy, q.Needed)
}

// A change is one of the four things that can happen to a member, or a set of them.
type change uint8

const (
	// add: a member that is not listed yet becomes a voter.
	add change = 1 << iota
	// promote: a learner becomes a voter.
	promote
	// remove: a member leaves the list.
	remove
	// pause: a member stops working, and stays in the list.
	pause

	anyChange = add | promote | remove | pause
)

// standing is all that quorum depends on in one member.
type standing struct {
	votes, works bool
	// unproven: it may work, but we could not tell. It counts as if it did not.
	unproven bool
	// pending may each happen at any moment, in any order, or never.
	pending change
}

func (s standing) may(c change) bool { return s.pending&c != 0 }

// reliable reports whether the member works, and nothing is about to stop it.
func (s standing) reliable() bool { return s.works && !s.may(pause) }

// A roster is a member list, with the changes that are under way.
type roster []standing

// after returns the roster once member i has been removed or paused.
func (r roster) after(c change, i int) roster {
	r = slices.Clone(r)
	if c == remove {
		r[i] = standing{}
	} else {
		r[i].works = false
	}
	return r
}

// withNewcomers returns the roster with n members that may be added, and may then die.
func (r roster) withNewcomers(n int) roster {
	return slices.Concat(r, slices.Repeat(roster{{pending: add}}, n))
}

// worst is the quorum if the pending changes of the given kinds turn out as badly as they can.
//
// A cluster has quorum exactly when its working voters outnumber its other voters. So each
// member adds to a margin that must stay above zero: +1 as a voter that works, -1 as a voter
// that does not, and 0 as a learner or once removed. A change touches only its own member's
// term, and the sum is least when each term is. That is so when
//
//   - every member that may pause does;
//   - one that still works does not vote, if it may be removed or is yet to be promoted;
//   - one that does not work votes, if it does now or may come to.
//
// If this quorum holds, so does that of every other subset of the changes. Every moment in
// every order of them is such a subset, so quorum holds throughout.
func (r roster) worst(kinds change) Quorum {
	var q Quorum
	for _, s := range r {
		s.pending &= kinds
		switch {
		case s.reliable():
			if s.votes && !s.may(remove) {
				q.Voters++
				q.Healthy++
			}
		case s.votes || s.may(add|promote):
			q.Voters++
			if s.unproven {
				q.Unproven++
			}
		}
	}
	q.Needed = q.Voters/2 + 1
	return q
}

// quorum is that of the list as it stands, in which only reliable voters are healthy.
func (r roster) quorum() Quorum { return r.worst(pause) }

// safe reports whether quorum holds whatever becomes of the changes under way.
func (r roster) safe() bool { return r.worst(anyChange).Holds() }
