package plan

import (
	"cmp"
	"slices"
	"time"
)

// RuleNames lists every named rule.
func RuleNames() (names []string) {
	for _, r := range slices.Concat(strangerRules, etcdRules, hostRules, addressRules, leftOutRules, sweepRules) {
		names = append(names, r.name)
	}
	for _, r := range slices.Concat(ownerRules, removalRules, absenceRules, turnRules, stepDownRules) {
		names = append(names, r.name)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// Noted returns the record with a note of an attempt in the host's operation, and no other change.
func Noted(state State, kind OperationKind, host string, attempt Attempt) (Record, error) {
	return state.Record.edit(state.Record.index(cmp.Or(kind, Removal), host, 0), func(op *Operation) { op.note([]Attempt{attempt}) }), state.validate()
}

// WithSuspect returns the record with a grace period running for a member.
func (r Record) WithSuspect(id MemberID, since time.Time) Record {
	r.suspects = []suspect{{Member: id, Since: since}}
	return r
}

// AnnotatedAt returns the operation as it is once its removal annotation has been sent.
func (op Operation) AnnotatedAt(when time.Time) Operation {
	op.notes.Annotated = when
	return op
}
