package plan

import (
	"cmp"
	"fmt"
	"time"
)

// Plan is a verdict, why it was reached, and what remains to be done.
type Plan struct {
	Verdict Verdict `json:"verdict"`
	Reason  Reason  `json:"reason"`
	Message string  `json:"message"`
	// Object is what stands in the way.
	Object Object `json:"object,omitzero"`
	Remedy string `json:"remedy"`
	// Rule names the rule that stands in the way, if one does. docs/safety.md lists them.
	Rule string `json:"rule,omitempty"`
	// HostMayStop says that the host may be stopped now. Nothing else does.
	HostMayStop bool `json:"hostMayStop"`
	// Steps remain, in order. Only the first may be carried out, and only if
	// [Plan.Next] returns it. Then observe and plan again. There are none when the
	// removal is unsafe, or the evidence does not support it.
	Steps []Step `json:"steps"`

	// Kind is [Absence] in a plan to suspend or resume a host, and otherwise empty.
	Kind OperationKind `json:"kind,omitempty"`
	// Host and Member are the target, as far as it has either.
	Host   string   `json:"host,omitempty"`
	Member MemberID `json:"member,omitempty"`
	// Addresses are those of the target that no host or member that stays has. A command
	// that stops it must be given no other.
	Addresses []string `json:"addresses,omitempty"`
	// Victims are the removals of a [ScaleDown] or of [MayRemove], in order.
	Victims []Request `json:"victims,omitempty"`
	Before  Quorum    `json:"before"`
	// After is what remains once this removal, and those ahead of it, have finished, or while the host is down.
	After Quorum `json:"after"`
	// ReturnCostsQuorum says that the host could join again, and that quorum would
	// be lost if it then died. Keep planning until the host is stopped.
	ReturnCostsQuorum bool `json:"returnCostsQuorum,omitempty"`
	// RetryAfter is when to plan again. It is zero when there is no need to wait.
	// In JSON it is "retryAfter", written as in Go.
	RetryAfter time.Duration `json:"-"`

	// Evidence is Live unless the state was labelled as weaker.
	Evidence Evidence `json:"evidence,omitempty"`
	// Findings are worth knowing, but do not change the verdict.
	Findings []Finding `json:"findings,omitempty"`
	// Record must replace the stored record, by compare-and-swap, before the next
	// step is carried out or HostMayStop is acted on.
	Record Record `json:"record,omitzero"`
}

// Verdict says what the caller should do.
type Verdict string

// The verdicts.
const (
	// Proceed: the first step is safe now.
	Proceed Verdict = "Proceed"
	// Wait: something is in the way that should clear by itself.
	Wait Verdict = "Wait"
	// Blocked: something is in the way that needs a person. Keep checking.
	Blocked Verdict = "Blocked"
	// Done: nothing remains.
	Done Verdict = "Done"
)

// Next returns the step that may be carried out now, if there is one. One that
// [Step.Undoes] is returned whatever the verdict. The steps of a [ScaleDown]
// or of [MayRemove] are only a forecast, which claims nothing in the record. A [StopHost]
// is the caller's, and comes from [Plan.Awaits].
func (p Plan) Next() (Step, bool) {
	if len(p.Steps) == 0 || len(p.Victims) > 0 || p.Steps[0].Kind == StopHost {
		return Step{}, false
	}
	if p.Verdict != Proceed && !p.Steps[0].Undoes() {
		return Step{}, false
	}
	return p.Steps[0], true
}

// Awaits returns the step that the plan waits for its caller to take, if there is one:
// [MoveDependants] or [StopHost].
func (p Plan) Awaits() (Step, bool) {
	if p.Reason != DependantsNotMoved && p.Reason != HostNotStopped || len(p.Steps) == 0 {
		return Step{}, false
	}
	return p.Steps[0], true
}

// MemberGone reports whether the host has been seen without a member. From then on
// its caller must not block for long, as the host may return.
func (p Plan) MemberGone() bool { return p.operation().Gone() }

// index finds the plan's own operation in its record.
func (p Plan) index() int { return p.Record.index(cmp.Or(p.Kind, Removal), p.Host, p.Member) }

func (p Plan) operation() Operation {
	if i := p.index(); i >= 0 {
		return p.Record.Operations[i]
	}
	return Operation{Phase: Preparing}
}

func (p Plan) String() string { return fmt.Sprintf("%s [%s] %s", p.Verdict, p.Reason, p.Message) }

// Object names something in a cluster.
type Object struct {
	// Kind is "Member", "Host", or a Kubernetes kind.
	Kind string `json:"kind"`
	Name string `json:"name"`
}

func (o Object) String() string { return o.Kind + " " + o.Name }

func memberObject(id MemberID) Object { return Object{Kind: "Member", Name: id.String()} }

func hostObject(name string) Object { return Object{Kind: "Host", Name: name} }

// Finding is something wrong or surprising, and what to do about it.
type Finding struct {
	Reason  Reason `json:"reason"`
	Object  Object `json:"object,omitzero"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
}
