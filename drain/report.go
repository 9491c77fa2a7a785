package drain

import (
	"fmt"
	"strings"
	"time"
	"unicode"
)

// State is how a drain stands. The zero State comes only with an error.
type State string

const (
	// Waiting clears by itself; call again.
	Waiting State = "Waiting"
	// Blocked needs a person. Calling again checks again.
	Blocked State = "Blocked"
	// Done means that nothing is left to wait for.
	Done State = "Done"
)

// Phase is the part of the drain under way. It is empty once the drain is Done.
type Phase string

const (
	// Evicting lasts until the pods have left.
	Evicting Phase = "Evicting"
	// Detaching lasts until their volumes have detached.
	Detaching Phase = "Detaching"
)

// Report says how a drain stands and why. Its text has no control characters,
// and does not change while the cluster does not, so it suits a terminal or a
// condition.
type Report struct {
	Node  string `json:"node"`
	State State  `json:"state"`
	Phase Phase  `json:"phase,omitempty"`
	// NodeMissing means that there is no such Node, or that it has another UID
	// than the Target's. The State is Done and nothing was touched.
	NodeMissing bool `json:"nodeMissing,omitempty"`
	// Server means that the Node has a control-plane or etcd role. A drain does not show that it may go down.
	Server bool `json:"server,omitempty"`
	// Since is when the Phase began, if that is known.
	Since time.Time `json:"since,omitzero"`
	// TimedOut means that the Phase outlived its timeout and is Blocked for that.
	TimedOut bool `json:"timedOut,omitempty"`
	// Blockers are what the drain waits for, the most serious first. There is at
	// least one while it is Waiting or Blocked.
	Blockers []Blocker `json:"blockers,omitempty"`
	// Warnings are what the drain does not wait for but a person should know of,
	// such as pods that came back or were abandoned.
	Warnings []Blocker `json:"warnings,omitempty"`
	// Pods are those on the Node and those that left during this call, by name.
	Pods []Pod `json:"pods,omitempty"`
	// RetryAfter is when a reconciler should call Pass again; zero once Done.
	RetryAfter time.Duration `json:"-"`
}

// Blocker is one thing that a drain waits for.
type Blocker struct {
	Reason Reason `json:"reason"`
	// Object is the thing to look at, as "Kind namespace/name" or "Kind name".
	Object  string `json:"object"`
	Message string `json:"message"`
	Remedy  string `json:"remedy"`
	// NeedsPerson means that waiting is not expected to help.
	NeedsPerson bool `json:"needsPerson,omitempty"`
}

// Pod is what the drain does with one pod, and how far that has got.
type Pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Owner is the pod's controller, as "Kind name", if it has one.
	Owner  string `json:"owner,omitempty"`
	Action Action `json:"action"`
	// Why explains an Action other than a plain eviction, or what eviction loses.
	Why    string    `json:"why,omitempty"`
	Order  int32     `json:"order,omitempty"`
	Status PodStatus `json:"status"`
}

// PodStatus is how far a pod is from having left.
type PodStatus string

const (
	// PodPresent has not been asked to stop, or its eviction was refused.
	PodPresent PodStatus = "Present"
	// PodTerminating has been evicted or deleted and still exists.
	PodTerminating PodStatus = "Terminating"
	// PodGone left during this call.
	PodGone PodStatus = "Gone"
)

// String gives the report in one line, short enough for a condition's message.
func (r Report) String() string {
	const most = 3
	head, list := fmt.Sprintf("Node %s: %s", r.Node, r.State), r.Blockers
	switch {
	case r.NodeMissing:
		return head + ": no such Node"
	case r.TimedOut:
		head += fmt.Sprintf(" (%s timed out)", r.Phase)
	case r.State == Done:
		list = r.Warnings
	}
	var parts []string
	for _, b := range list[:min(len(list), most)] {
		parts = append(parts, b.String())
	}
	if len(list) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(list)-most))
	}
	if len(parts) == 0 {
		return head
	}
	return head + ": " + strings.Join(parts, "; ")
}

// String names the object and what is the matter with it.
func (b Blocker) String() string { return b.Object + ": " + b.Message }

func newBlocker(reason Reason, object, message string) Blocker {
	return Blocker{Reason: reason, Object: printable(object), Message: printable(message), Remedy: remedies[reason]}
}

func (b Blocker) needingPerson(needs bool) Blocker {
	b.NeedsPerson = needs
	return b
}

// printable keeps what a webhook or a saved file says from driving a terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, s)
}
