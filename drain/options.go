package drain

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

// The values that zero fields of Options stand for.
const (
	defaultEvictTimeout  = 10 * time.Minute
	defaultDetachTimeout = 5 * time.Minute
	defaultStuckAfter    = 2 * time.Minute
	// defaultConcurrency lets a full Node (110 pods) go in one round trip.
	defaultConcurrency = 128
)

// DefaultChunkSize is what a zero [Options.ChunkSize] stands for.
const DefaultChunkSize = 500

// Never turns off EvictTimeout, DetachTimeout or StuckAfter, as does any
// negative duration.
const Never time.Duration = -1

// Options say what a drain may evict and how long it waits. The zero value is
// safe: DaemonSet and mirror pods stay, budgets are obeyed, and no pod is evicted
// while there is one whose eviction would lose data. Flags in brackets are
// kubectl drain's.
type Options struct {
	// EvictUnmanaged evicts pods that no controller would replace (--force).
	EvictUnmanaged bool
	// DeleteEmptyDirData evicts pods with emptyDir volumes (--delete-emptydir-data).
	DeleteEmptyDirData bool
	// RefuseDaemonSets blocks on DaemonSet pods instead of leaving them
	// (--ignore-daemonsets=false).
	RefuseDaemonSets bool
	// PodSelector leaves pods that do not match this label selector (--pod-selector).
	PodSelector string
	// Rules order, skip or wait for pods. The first that matches a pod applies,
	// unless the pod's label cluster.x-k8s.io/drain says "skip" or "wait-completed".
	Rules []Rule

	// GracePeriod replaces each pod's own termination grace period
	// (--grace-period). It is rounded up to seconds. Zero removes a pod from the
	// API without waiting for its containers to stop.
	GracePeriod *time.Duration
	// DisableEviction deletes pods instead of evicting them (--disable-eviction).
	// It is the only option that bypasses PodDisruptionBudgets.
	DisableEviction bool
	// DryRun turns Pass and Run into a Preview that also has the API server
	// judge each eviction, without carrying it out (--dry-run=server).
	DryRun bool

	// SkipWaitForDeleteTimeout, if positive, stops waiting for a pod this long
	// after its deletionTimestamp (--skip-wait-for-delete-timeout).
	SkipWaitForDeleteTimeout time.Duration
	// IgnoreUnreachable treats a Node whose Ready condition is Unknown as if
	// [Target.KubeletCutOff] were set. Its pods may still be running.
	IgnoreUnreachable bool
	// SkipEviction neither cordons nor evicts, like a Machine's
	// exclude-node-draining annotation.
	SkipEviction bool
	// SkipDetach does not wait for volumes, like kubectl or a Machine's
	// exclude-wait-for-node-volume-detach annotation.
	SkipDetach bool

	// EvictTimeout is how long pods may take to leave before the drain is
	// Blocked (--timeout, whose default is [Never]). Zero means 10 minutes.
	EvictTimeout time.Duration
	// DetachTimeout is the same for volumes, counted from the end of eviction.
	// Zero means 5 minutes.
	DetachTimeout time.Duration
	// StuckAfter is how long a pod may outlive its grace period before the drain
	// is Blocked. Zero means 2 minutes.
	StuckAfter time.Duration
	// AbandonPodsAfter, if positive, is when the drain moves on with a warning
	// although pods remain, like a Machine's nodeDrainTimeoutSeconds. It replaces
	// EvictTimeout, and until then the drain is Waiting, never Blocked.
	AbandonPodsAfter time.Duration
	// AbandonVolumesAfter is the same for volumes, like a Machine's
	// nodeVolumeDetachTimeoutSeconds. It replaces DetachTimeout.
	AbandonVolumesAfter time.Duration

	// Concurrency bounds the evictions in flight. Zero means 128.
	Concurrency int
	// ChunkSize is the page size of lists (--chunk-size). Negative turns paging off.
	ChunkSize int64

	// Progress is called with the report when it has changed, at most ten times
	// a second, and with the last one. It runs on the goroutine that called Pass
	// or Run, and the drain waits for it.
	Progress func(Report)
}

// ClusterAPI returns the options under which a drain evicts what Cluster API's
// Machine controller would: unmanaged pods and emptyDir data go, and an
// unreachable Node is not waited for. Add the Machine's rules, exclusions and
// timeouts.
func ClusterAPI() Options {
	return Options{EvictUnmanaged: true, DeleteEmptyDirData: true, IgnoreUnreachable: true}
}

// Validate reports the first option that [New] would refuse.
func (o Options) Validate() error {
	_, err := o.compile()
	return err
}

// settings are valid Options with defaults filled in and selectors parsed.
type settings struct {
	Options
	selector     labels.Selector
	rules        []rule
	graceSeconds *int64
}

func (o Options) compile() (*settings, error) {
	o.EvictTimeout = cmp.Or(o.EvictTimeout, defaultEvictTimeout)
	o.DetachTimeout = cmp.Or(o.DetachTimeout, defaultDetachTimeout)
	o.StuckAfter = cmp.Or(o.StuckAfter, defaultStuckAfter)
	o.Concurrency = cmp.Or(o.Concurrency, defaultConcurrency)
	o.ChunkSize = max(cmp.Or(o.ChunkSize, DefaultChunkSize), 0)
	if o.Concurrency < 0 {
		return nil, fmt.Errorf("concurrency %d is negative", o.Concurrency)
	}
	s := &settings{Options: o}
	if o.GracePeriod != nil {
		if *o.GracePeriod < 0 {
			return nil, fmt.Errorf("grace period %s is negative; leave it unset to use each pod's own", *o.GracePeriod)
		}
		seconds := int64(*o.GracePeriod / time.Second)
		if *o.GracePeriod%time.Second != 0 {
			seconds++
		}
		s.graceSeconds = &seconds
	}
	var err error
	if s.selector, err = labels.Parse(o.PodSelector); err != nil {
		return nil, fmt.Errorf("pod selector %q: %w", o.PodSelector, err)
	}
	for i, r := range o.Rules {
		compiled, err := r.compile()
		if err != nil {
			return nil, fmt.Errorf("drain rule %d (%q): %w", i+1, r.Name, err)
		}
		s.rules = append(s.rules, compiled)
	}
	return s, nil
}
