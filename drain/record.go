package drain

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// recordAnnotation keeps the drain's record on a Node, as JSON with a format version:
// whose cordon it is, when each phase began, and which pods came back.
const recordAnnotation = "offramp.io/drain"

// ErrAnnotation is wrapped by the error for an annotation offramp.io/drain that cannot be read. Trying
// again does not help.
var ErrAnnotation = errors.New("annotation " + recordAnnotation)

const (
	recordVersion = 1
	fieldManager  = "offramp-drain"

	// mostReturns is how many of one owner's pods are evicted after arriving in
	// spite of the cordon. The scheduler may choose another Node next time, but
	// a drain that kept trying would never end.
	mostReturns = 2
	// mostOwners keeps the record far below the size limit of annotations.
	mostOwners = 1000
)

// record is what a drain needs to remember between passes.
type record struct {
	Version int `json:"version"`
	// Cordoned means that a drain set the cordon.
	Cordoned bool `json:"cordoned"`
	// ForeignCordon identifies the cordon if someone else set it.
	ForeignCordon string    `json:"foreignCordon,omitempty"`
	Since         time.Time `json:"since"`
	// Evicted is when eviction ended. No pod that comes back later is evicted.
	Evicted time.Time `json:"evicted,omitzero"`
	// Pods are those to be evicted although their replacements can come back.
	// Creation times cannot tell the two apart, being in whole seconds.
	Pods []shortID `json:"pods,omitempty"`
	// Returns counts, by owner, the Pods that arrived after the drain began.
	Returns map[shortID]int `json:"returns,omitempty"`
	// Budgets are those that count pods and have been seen with room.
	Budgets []shortID `json:"budgets,omitempty"`
}

// shortID stands for a UID. A collision costs one needless eviction or wait.
type shortID uint32

func shorten[S string | types.UID](uid S) shortID { return shortID(crc32.ChecksumIEEE([]byte(uid))) }

// readRecord returns the record of the Node's present cordon, or the zero
// record. The annotation outlives kubectl uncordon, so it counts only while
// managed fields agree on who cordoned.
func readRecord(node *corev1.Node) (record, error) {
	text, found := node.Annotations[recordAnnotation]
	if !found || !node.Spec.Unschedulable {
		return record{}, nil
	}
	var r record
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return record{}, fmt.Errorf("%w is damaged; remove it: %w", ErrAnnotation, err)
	}
	if r.Version != recordVersion {
		return record{}, fmt.Errorf("%w has format version %d, not %d; use the release that wrote it, or remove it",
			ErrAnnotation, r.Version, recordVersion)
	}
	if foreign := foreignCordon(node); foreign != "" && foreign != r.ForeignCordon {
		return record{}, nil
	}
	return r, nil
}

// foreignCordon says who, other than a drain, cordoned the Node, and when.
func foreignCordon(node *corev1.Node) string {
	for _, entry := range node.ManagedFields {
		if entry.Manager != fieldManager && manages(entry, "unschedulable") {
			if entry.Time == nil {
				return entry.Manager
			}
			return entry.Manager + " " + entry.Time.UTC().Format(time.RFC3339)
		}
	}
	return ""
}

// adoptRecord continues the drain recorded on the Node, or starts one.
func (v *view) adoptRecord(now time.Time) error {
	if v.node == nil || v.SkipEviction {
		return nil
	}
	old, err := readRecord(v.node)
	if err != nil {
		return err
	}
	for _, p := range v.pods {
		p.recorded = false
	}
	startsAfresh := old.Version == 0 || old.Since.Before(v.target.Since)
	v.record, v.unsaved = old, startsAfresh
	if !startsAfresh {
		return nil
	}
	v.record = record{
		Version:       recordVersion,
		Cordoned:      old.Cordoned || !v.node.Spec.Unschedulable,
		ForeignCordon: foreignCordon(v.node),
		Since:         slices.MaxFunc([]time.Time{now, v.target.Since}, time.Time.Compare).UTC(),
	}
	for p := range v.present {
		if p.canReturn() {
			v.record.Pods = append(v.record.Pods, shorten(p.UID))
		}
	}
	return nil
}

// updateRecord takes note of new pods and of budgets with room.
func (v *view) updateRecord() {
	if v.record.Version == 0 {
		return
	}
	for p := range v.present {
		if !p.recorded {
			p.recorded = true
			arrivedSince := p.canReturn() && !slices.Contains(v.record.Pods, shorten(p.UID))
			p.returned = arrivedSince && !v.giveAnotherTry(p)
		}
		for _, b := range v.budgetsOf(p) {
			// Such a budget looks as if it could never allow an eviction while an evicted pod's
			// replacement is yet to be created. Having had room once shows that it can.
			canAllow := b.countsPods() && b.hasRoom() && !b.stale()
			if canAllow && !slices.Contains(v.record.Budgets, b.id()) {
				v.record.Budgets, v.unsaved = append(v.record.Budgets, b.id()), true
			}
		}
	}
}

// giveAnotherTry records that a pod which came back is to be evicted too, unless eviction
// has ended or its owner has used up its tries.
func (v *view) giveAnotherTry(p *pod) bool {
	r, owner := &v.record, shorten(p.controller().UID)
	if !r.Evicted.IsZero() || r.Returns[owner] >= mostReturns || len(r.Returns) >= mostOwners {
		return false
	}
	if r.Returns == nil {
		r.Returns = map[shortID]int{}
	}
	r.Returns[owner]++
	r.Pods, v.unsaved = append(r.Pods, shorten(p.UID)), true
	return true
}

// evictingSince is zero if no timeout can apply. A preview takes no start from
// the record, which may be that of a Run that gave up long ago.
func (v *view) evictingSince() time.Time {
	if v.mode == lookOnly {
		return v.target.Since
	}
	return cmp.Or(v.target.Since, v.record.Since)
}

// detachingSince is when eviction ended, or the start of a drain that evicts nothing.
func (v *view) detachingSince() time.Time {
	if v.SkipEviction || v.evictingSince().IsZero() {
		return v.target.Since
	}
	return v.record.Evicted
}
