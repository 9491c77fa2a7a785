package plan

import (
	"iter"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Record is all that must outlive a process. It never authorises a change: it only makes
// other changes more careful, and lets deadlines span restarts. Store it whole, as JSON.
type Record struct {
	// Operations are those under way, oldest first.
	Operations []Operation
	// suspects are the members whose grace period is running.
	suspects []suspect
}

// Operation is one change to the control plane that is under way.
type Operation struct {
	Kind      OperationKind `json:"kind"`
	Phase     Phase         `json:"phase"`
	ClusterID ClusterID     `json:"clusterID,omitempty"`
	// Host is empty for a member that matches no host.
	Host       string   `json:"host,omitempty"`
	NodeUID    string   `json:"nodeUID,omitempty"`
	Member     MemberID `json:"member,omitempty"`
	MemberName string   `json:"memberName,omitempty"`
	PeerURLs   []string `json:"peerURLs,omitempty"`
	// Claimed is when a process last set out to change Member.
	Claimed time.Time `json:"claimed,omitzero"`
	// MayReturn says that the host could add a member again until it is stopped.
	MayReturn bool `json:"mayReturn,omitempty"`

	wait  clock
	notes notes
}

// OperationKind says how an [Operation] changes the membership. Every plan allows for all three.
type OperationKind string

// The kinds of operation.
const (
	// Removal takes a member out of the list, and its host out of the cluster.
	Removal OperationKind = "removal"
	// Addition adds a learner and promotes it. Until it is over, the newcomer is not relied on.
	Addition OperationKind = "addition"
	// Absence takes a host down for a while. Its member stays a voter.
	Absence OperationKind = "absence"
)

// Phase is what an [Operation] has committed itself to. It is no cursor: the steps that
// remain are always worked out from what is observed.
type Phase string

// The phases, in order.
const (
	// Preparing: nothing has been done that cannot be undone.
	Preparing Phase = "preparing"
	// Claimed: the change may take effect at any moment, even if its process has died.
	Claimed Phase = "claimed"
	// MemberGone: the host was seen without a member, so it may be stopped at any moment.
	// A member that it runs now has returned.
	MemberGone Phase = "member gone"
	// HostOff: the caller has said that the host is stopped.
	HostOff Phase = "host off"
	// CalledOff: it was aborted after its claim, and is kept because the change may still commit.
	CalledOff Phase = "called off"
)

// clock times an operation's present wait.
type clock struct {
	Since time.Time `json:"since,omitzero"`
	// Reasons are all that it has waited for since it last made progress.
	Reasons []Reason `json:"reasons,omitempty"`
}

// notes are what an operation must remember because no observation shows it.
type notes struct {
	// Former are the members that the host ran before it returned with its present one.
	Former []MemberID `json:"former,omitempty"`
	// Attended is roughly when a process last worked on the removal.
	Attended time.Time `json:"attended,omitzero"`
	// Cordoned says that the Node was seen cordoned, so that an uncordon shows.
	Cordoned bool `json:"cordoned,omitempty"`
	// DrainBegan is what the drain's timeouts count from, and DrainLeft is how many pods
	// or volumes it last waited for.
	DrainBegan time.Time `json:"drainBegan,omitzero"`
	DrainLeft  int       `json:"drainLeft,omitempty"`
	// Drained says that a drain once finished, or was left to the caller. Pods may have
	// come since, so it stands for [Node.Drained] only once the host is stopped.
	Drained        bool `json:"drained,omitempty"`
	TrafficShifted bool `json:"trafficShifted,omitempty"`
	// Held says that something on the host may have been stopped, and Kept that it has been told to leave it so.
	Held bool `json:"held,omitempty"`
	Kept bool `json:"kept,omitempty"`
	Hold hold `json:"hold,omitzero"`
	// APIStops counts the times that we set out to stop its API server, the last at APIStopped.
	// APIDown says that we have not put it back since.
	APIDown    bool      `json:"apiDown,omitempty"`
	APIStops   int       `json:"apiStops,omitempty"`
	APIStopped time.Time `json:"apiStopped,omitzero"`
	// FailedHeirs are the voters to which leadership would not move, the last at MoveFailed.
	FailedHeirs []MemberID `json:"failedHeirs,omitempty"`
	MoveFailed  time.Time  `json:"moveFailed,omitzero"`
	// Annotated is when we first set out to put the removal annotation on the Node.
	Annotated time.Time `json:"annotated,omitzero"`
	// Placeholder says that the removal may have added the placeholder, or relies on it.
	Placeholder bool `json:"placeholder,omitempty"`
	// KeepsRunning is the host's, and NodeName names its Node if that is set. See [Record.Lingering].
	KeepsRunning bool   `json:"keepsRunning,omitempty"`
	NodeName     string `json:"nodeName,omitempty"`
	// BootID is the host's as its absence began. Released says that its Node has been uncordoned since, if that was ours to do.
	BootID   string `json:"bootID,omitempty"`
	Released bool   `json:"released,omitempty"`
	// DoubtedUntil is how long a late acknowledgement must stand, where etcd cannot be seen.
	DoubtedUntil time.Time `json:"doubtedUntil,omitzero"`
}

// suspect is a member that matches no host and seems dead.
type suspect struct {
	Member MemberID  `json:"member"`
	Since  time.Time `json:"since"`
	// Seen is roughly when it last seemed so, and Silence is its [Member.Silence] then.
	Seen    time.Time `json:"seen,omitzero"`
	Silence string    `json:"silence,omitempty"`
}

// IsZero reports whether the record is empty.
func (r Record) IsZero() bool { return len(r.Operations) == 0 && len(r.suspects) == 0 }

// Equal reports whether storing other in place of r would change nothing.
func (r Record) Equal(other Record) bool {
	return slices.Equal(r.suspects, other.suspects) &&
		slices.EqualFunc(r.Operations, other.Operations, func(a, b Operation) bool { return reflect.DeepEqual(a, b) })
}

// DrainBegan is the time from which the timeouts of a host's [Drain] step count.
func (r Record) DrainBegan(host string) time.Time {
	return r.notesOn(host).DrainBegan
}

// Suspended reports whether a host counts as down.
func (r Record) Suspended(host string) bool {
	i := r.index(Absence, host, 0)
	return i >= 0 && r.Operations[i].irrevocable()
}

// notesOn returns those of a host's removal, or else of its absence.
func (r Record) notesOn(host string) notes {
	for _, kind := range []OperationKind{Removal, Absence} {
		if i := r.index(kind, host, 0); i >= 0 {
			return r.Operations[i].notes
		}
	}
	return notes{}
}

// ofKind yields the operations of one kind, with their indexes.
func (r Record) ofKind(kind OperationKind) iter.Seq2[int, *Operation] {
	return func(yield func(int, *Operation) bool) {
		for i := range r.Operations {
			if op := &r.Operations[i]; op.Kind == kind && !yield(i, op) {
				return
			}
		}
	}
}

// index finds the operation on a host or, if none is named, on a member with no host. It returns -1 if there is none.
func (r Record) index(kind OperationKind, host string, member MemberID) int {
	for i, op := range r.ofKind(kind) {
		if strings.EqualFold(op.Host, host) && (host != "" || op.covers(member)) {
			return i
		}
	}
	return -1
}

// with returns a copy in which op replaces operation i, or is added if i is negative.
func (r Record) with(i int, op Operation) Record {
	r.Operations = slices.Clone(r.Operations)
	if i < 0 {
		r.Operations = append(r.Operations, op)
	} else {
		r.Operations[i] = op
	}
	return r
}

// without returns a copy that lacks operation i, if there is one.
func (r Record) without(i int) Record {
	if i >= 0 {
		r.Operations = slices.Concat(r.Operations[:i], r.Operations[i+1:])
	}
	return r
}

// edit returns a copy in which operation i, if there is one, has been changed.
func (r Record) edit(i int, change func(*Operation)) Record {
	if i < 0 {
		return r
	}
	op := r.Operations[i]
	change(&op)
	return r.with(i, op)
}

// Gone reports whether the host has been seen without a member.
func (op Operation) Gone() bool { return op.Phase == MemberGone || op.Phase == HostOff }

// irrevocable reports whether the operation may take effect, or has, whatever anybody does now.
func (op *Operation) irrevocable() bool { return op.Phase != Preparing }

// claimed reports whether we have set out to change its present member. A removal can be
// irrevocable without that, if somebody else removed the member.
func (op *Operation) claimed() bool { return !op.Claimed.IsZero() }

func (op *Operation) annotated() bool { return !op.notes.Annotated.IsZero() }

// begun reports whether the target was ever found. An operation that only times a wait
// may have a mistyped name.
func (op *Operation) begun() bool { return op.ClusterID != 0 || op.NodeUID != "" || op.irrevocable() }

func (op *Operation) covers(id MemberID) bool {
	return id != 0 && (op.Member == id || slices.Contains(op.notes.Former, id))
}

func (op *Operation) object() Object {
	if op.Host != "" {
		return hostObject(op.Host)
	}
	return memberObject(op.Member)
}

// start returns the clock of a wait for the given reason. Each new reason starts it again.
// One that comes back with no progress in between does not, or two that alternate would
// never reach a deadline.
func (c clock) start(reason Reason, now time.Time) clock {
	if slices.Contains(c.Reasons, reason) {
		return c
	}
	// A time with no reason is from format version 1, and stands for the wait that is still going on.
	if len(c.Reasons) > 0 || c.Since.IsZero() {
		c.Since = now
	}
	return clock{c.Since, slices.Concat(c.Reasons, []Reason{reason})}
}

// progress stops the clock, so that the next wait has the whole deadline.
func (op *Operation) progress() { op.wait = clock{} }
