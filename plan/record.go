package plan

import (
	"reflect"
	"slices"
	"strings"
	"time"
)

// Record is all that must outlive a process. It never authorises a removal: it only
// makes other removals more careful, and lets deadlines span restarts.
type Record struct {
	Removals []Removal `json:"removals,omitempty"`
	// Suspects are the members whose grace period is running.
	Suspects []Suspect `json:"suspects,omitempty"`
}

// Removal is a removal under way.
type Removal struct {
	ClusterID ClusterID `json:"clusterID,omitempty"`
	// Host is empty for a member that no host claims.
	Host       string   `json:"host,omitempty"`
	NodeUID    string   `json:"nodeUID,omitempty"`
	Member     MemberID `json:"member,omitempty"`
	MemberName string   `json:"memberName,omitempty"`
	PeerURLs   []string `json:"peerURLs,omitempty"`
	// Former are the members that the host ran before it returned as Member.
	Former []MemberID `json:"former,omitempty"`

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
	// FailedHeirs are the voters to which leadership would not move, the last at MoveFailed.
	FailedHeirs []MemberID `json:"failedHeirs,omitempty"`
	MoveFailed  time.Time  `json:"moveFailed,omitzero"`
	// Claimed is when a process last set out to do what cannot be undone. From
	// then on the member, or the host, may go at any moment.
	Claimed time.Time `json:"claimed,omitzero"`
	// Requested is when the distro was first asked to remove Member.
	Requested time.Time `json:"requested,omitzero"`
	// MayReturn says that the host could add a member again until it is stopped.
	MayReturn bool `json:"mayReturn,omitempty"`
	// Gone says that the host was seen without a member, so that it may be stopped
	// at any moment, and that a member it runs now has returned.
	Gone bool `json:"gone,omitempty"`
	// DoubtedUntil is how long a late acknowledgement must stand, where etcd cannot be seen.
	DoubtedUntil time.Time `json:"doubtedUntil,omitzero"`
	// Stopped says that the caller has said so of the host.
	Stopped bool `json:"stopped,omitempty"`
	// Aborted says that the entry remains only because Member may still go.
	Aborted bool `json:"aborted,omitempty"`
	// Waiting is when its present wait began, and WaitedFor is all that it has waited
	// for since it last made progress.
	Waiting   time.Time `json:"waiting,omitzero"`
	WaitedFor []Reason  `json:"waitedFor,omitempty"`
	// Attended is roughly when a process last worked on it.
	Attended time.Time `json:"attended,omitzero"`
}

// Suspect is a member that no host claims and that seems dead.
type Suspect struct {
	Member MemberID  `json:"member"`
	Since  time.Time `json:"since"`
	// Seen is roughly when it last seemed so, and Silence is its [Member.Silence] then.
	Seen    time.Time `json:"seen,omitzero"`
	Silence string    `json:"silence,omitempty"`
}

// IsZero reports whether the record holds nothing.
func (r Record) IsZero() bool { return len(r.Removals) == 0 && len(r.Suspects) == 0 }

// Equal reports whether storing other in place of r would change nothing.
func (r Record) Equal(other Record) bool {
	return slices.Equal(r.Suspects, other.Suspects) &&
		slices.EqualFunc(r.Removals, other.Removals, func(a, b Removal) bool { return reflect.DeepEqual(a, b) })
}

// Finish returns a copy that notes a finished [Drain] or [ShiftTraffic] step.
func (r Record) Finish(step Step) Record {
	return r.edit(r.index(step.Host, 0), func(e *Removal) {
		switch {
		case step.Kind == Drain && !e.Drained:
			e.Drained, e.DrainLeft = true, 0
			e.progress()
		case step.Kind == ShiftTraffic && !e.TrafficShifted:
			e.TrafficShifted = true
			e.progress()
		}
	})
}

// edit returns a copy in which entry i, if there is one, has been changed.
func (r Record) edit(i int, change func(*Removal)) Record {
	if i < 0 {
		return r
	}
	e := r.Removals[i]
	change(&e)
	return r.with(i, e)
}

// index finds the removal of a host or, if there is none, of a member with no host.
func (r Record) index(host string, member MemberID) int {
	return slices.IndexFunc(r.Removals, func(e Removal) bool {
		if host != "" {
			return strings.EqualFold(e.Host, host)
		}
		return e.Host == "" && e.covers(member)
	})
}

// with returns a copy in which e replaces entry i, or is added if i is negative.
func (r Record) with(i int, e Removal) Record {
	r.Removals = slices.Clone(r.Removals)
	if i < 0 {
		r.Removals = append(r.Removals, e)
	} else {
		r.Removals[i] = e
	}
	return r
}

// without returns a copy that lacks entry i, if there is one.
func (r Record) without(i int) Record {
	if i >= 0 {
		r.Removals = slices.Concat(r.Removals[:i], r.Removals[i+1:])
	}
	return r
}

func (e *Removal) covers(id MemberID) bool {
	return id != 0 && (e.Member == id || slices.Contains(e.Former, id))
}

func (e *Removal) claimed() bool { return !e.Claimed.IsZero() }

// begun reports whether the target was ever found. An entry that only times a wait
// may hold a mistyped name.
func (e *Removal) begun() bool { return e.ClusterID != 0 || e.NodeUID != "" || e.committed() }

// committed reports whether the removal is past the point where it can be called off.
func (e *Removal) committed() bool { return e.claimed() || e.Gone }

func (e *Removal) object() Object {
	if e.Host != "" {
		return hostObject(e.Host)
	}
	return memberObject(e.Member)
}
