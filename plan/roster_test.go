package plan

import "testing"

// The test tries every subset of the pending changes, where worst uses an argument.
func TestWorstIsTheWorstOfEverySubset(t *testing.T) {
	var standings []standing
	for pending := range anyChange + 1 {
		for _, s := range []standing{{}, {votes: true}, {works: true}, {votes: true, works: true}} {
			s.pending = pending
			standings = append(standings, s)
		}
	}
	// Steady voters bring each pair to both sides of the margin.
	for steady := range 4 {
		for _, a := range standings {
			for _, b := range standings {
				r := roster{a, b}
				for range steady {
					r = append(r, standing{votes: true, works: true})
				}
				if want := alwaysHolds(r, 0, 0); r.safe() != want {
					t.Fatalf("%+v: safe is %t", r, !want)
				}
			}
		}
	}
}

// alwaysHolds reports whether a majority works, whichever of r's changes happen, beside the voters counted so far.
func alwaysHolds(r roster, voters, working int) bool {
	if len(r) == 0 {
		return 2*working > voters
	}
	for happened := range anyChange + 1 {
		if happened&^r[0].pending != 0 {
			continue
		}
		voters, working := voters, working
		if votes := r[0].votes || happened&(add|promote) != 0; votes && happened&remove == 0 {
			if voters++; r[0].works && happened&pause == 0 {
				working++
			}
		}
		if !alwaysHolds(r[1:], voters, working) {
			return false
		}
	}
	return true
}
