package plan

import (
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
	// HostMayStop says that the host may be stopped now. Nothing else does.
	HostMayStop bool `json:"hostMayStop"`
	// Steps remain, in order. Only the first may be carried out, and only if
	// [Plan.Next] returns it. Then observe and plan again. There are none when the
	// removal is unsafe, or the evidence does not support it.
	Steps []Step `json:"steps"`

	// Host and Member are the target, as far as it has either.
	Host   string   `json:"host,omitempty"`
	Member MemberID `json:"member,omitempty"`
	// Addresses are those of the target that no host or member that stays has. A command
	// that stops it must be given no other.
	Addresses []string `json:"addresses,omitempty"`
	// Victims are the removals of a [ScaleDown], in order.
	Victims []Request `json:"victims,omitempty"`
	Before  Quorum    `json:"before"`
	// After is what remains once this removal, and those ahead of it, have finished.
	After Quorum `json:"after"`
	// ReturnCostsQuorum says that the host could join again, and that quorum would
	// be lost if it then died. Keep planning until the host is stopped.
	ReturnCostsQuorum bool `json:"returnCostsQuorum,omitempty"`
	// RetryAfter is when to plan again. It is zero when there is no need to wait.
	// In JSON it is "retryAfter", written as in Go.
	RetryAfter time.Duration `json:"-"`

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

// Next returns the step that may be carried out now, if there is one. A request
// that has become unsafe is withdrawn whatever the verdict. The steps of a [ScaleDown]
// are only a forecast, which claims nothing in the record.
func (p Plan) Next() (Step, bool) {
	if len(p.Steps) == 0 || len(p.Victims) > 0 || p.Verdict != Proceed && p.Steps[0].Kind != WithdrawRequest {
		return Step{}, false
	}
	return p.Steps[0], true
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

// Report is the result of an [Audit].
type Report struct {
	// Verdict is Proceed when quorum is proven, whatever the findings.
	Verdict  Verdict   `json:"verdict"`
	Reason   Reason    `json:"reason"`
	Message  string    `json:"message"`
	Remedy   string    `json:"remedy"`
	Quorum   Quorum    `json:"quorum"`
	Matches  []Match   `json:"matches"`
	Findings []Finding `json:"findings"`
}

// Match ties a member to the host that runs it.
type Match struct {
	Member MemberID `json:"member"`
	// Host is empty when no host clearly claims the member.
	Host string `json:"host,omitempty"`
	// By is the evidence for Host.
	By []Clue `json:"by,omitempty"`
	// Disputed names the hosts between which the evidence does not decide.
	Disputed []string `json:"disputed,omitempty"`
}

// Clue is one piece of evidence for a [Match].
type Clue string

// The clues.
const (
	ByRecord      Clue = "record"
	ByName        Clue = "name"
	ByPeerAddress Clue = "peer address"
)

// Joiner describes a host that is about to join. Both fields are optional.
type Joiner struct {
	Name      string   `json:"name,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
}
