package plan

import "fmt"

// Quorum is the arithmetic of one membership. Learners have no part in it.
type Quorum struct {
	Voters int `json:"voters"`
	// Healthy counts the voters that are proven healthy and can be relied on to stay so.
	Healthy int `json:"healthy"`
	// Needed is a majority of Voters.
	Needed int `json:"needed"`
}

func quorumOf(voters, healthy int) Quorum {
	return Quorum{Voters: voters, Healthy: healthy, Needed: voters/2 + 1}
}

// Holds reports whether the healthy voters are a majority. It is false for no voters.
func (q Quorum) Holds() bool { return q.Voters > 0 && q.Healthy >= q.Needed }

// Spare is the number of further failures that the cluster would survive.
func (q Quorum) Spare() int { return max(q.Healthy-q.Needed, 0) }

func (q Quorum) String() string {
	return fmt.Sprintf("%s, %d healthy, %d needed", count(q.Voters, "voter"), q.Healthy, q.Needed)
}

// quorum counts the membership that remains without the voters for which removed is true.
func (v *view) quorum(removed func(*seat) bool) Quorum {
	voters, healthy := 0, 0
	for s := range v.voters() {
		if removed != nil && removed(s) {
			continue
		}
		voters++
		if s.counts {
			healthy++
		}
	}
	return quorumOf(voters, healthy)
}

// after is the membership once target has gone.
func (v *view) after(target *seat) Quorum {
	return v.quorum(func(s *seat) bool { return s == target })
}

// worstAfter is the membership once target has gone, if every other removal that
// may still commit turns out for the worst.
//
// Removing a voter that counts takes one from Healthy and at most one from Needed,
// so it never helps. Removing one that does not count never harms. So the worst
// case is that all of the first kind commit and none of the second, and if that
// holds, so does every other outcome, in any order.
func (v *view) worstAfter(target *seat) Quorum {
	return v.quorum(func(s *seat) bool { return s == target || s.mayGo && s.counts })
}

// canSpare reports whether quorum holds while target is stopped but still a voter.
func (v *view) canSpare(target *seat) bool {
	q := v.worstAfter(target)
	return quorumOf(q.Voters+1, q.Healthy).Holds()
}

// canCommit reports whether the present voters can commit a change.
//
// A linearizable read is itself proof that a majority answered, so a voter that we
// could not probe may be among them. Saved files may be minutes apart, and Nodes
// say nothing of raft, so there only probed voters count.
func (v *view) canCommit() bool {
	voters, able := 0, 0
	for s := range v.voters() {
		voters++
		if s.Health == Healthy || s.Health == Unknown && v.Evidence == Live {
			able++
		}
	}
	proven := v.find(func(s *seat) bool { return s.Role == Voter && s.Health == Healthy }) != nil
	return v.Etcd.Linearizable && proven && quorumOf(voters, able).Holds()
}
