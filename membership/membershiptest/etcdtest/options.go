package etcdtest

import (
	"cmp"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// Options describe a [Cluster]. The zero value is three embedded members without TLS.
type Options struct {
	// Names has one entry for each founding member. The default is cp-1, cp-2 and cp-3.
	Names []string
	// Binary is the path of an etcd 3.5, 3.6 or 3.7. Each member is then a process,
	// which dies with this one. That needs Linux.
	Binary string
	// Env is the whole environment of those processes, as "KEY=value". etcd reads any
	// flag that the fixture does not set from a variable such as ETCD_MAX_LEARNERS.
	Env []string
	// Timing is by default as quick as keeps a leader on a busy machine.
	Timing Timing
	// TLS makes the client port require a client certificate.
	TLS bool
	// Fsync makes members sync their writes to disk, as in production. A killed
	// member loses nothing either way.
	Fsync bool
	// RoundTrip is added to connections to [Cluster.Endpoints], and not to peers or
	// to the Cluster's own calls.
	RoundTrip time.Duration
}

// Timing is raft's heartbeat interval and election timeout.
type Timing struct{ Heartbeat, Election time.Duration }

var defaultTiming = Timing{25 * time.Millisecond, 750 * time.Millisecond}

// The timings of real clusters.
var (
	// EtcdTiming is etcd's default, which kubeadm keeps.
	EtcdTiming = Timing{100 * time.Millisecond, time.Second}
	// K3sTiming is that of k3s and RKE2.
	K3sTiming = Timing{500 * time.Millisecond, 5 * time.Second}
)

func (o Options) complete() (Options, error) {
	if len(o.Names) == 0 {
		o.Names = []string{"cp-1", "cp-2", "cp-3"}
	}
	for i, name := range o.Names {
		if err := checkName(name); err != nil {
			return o, err
		}
		if slices.Contains(o.Names[:i], name) {
			return o, fmt.Errorf("two founding members are named %q", name)
		}
	}
	o.Timing = cmp.Or(o.Timing, defaultTiming)
	if o.Timing.Heartbeat < time.Millisecond || o.Timing.Election < 5*o.Timing.Heartbeat {
		return o, fmt.Errorf("timing %v: etcd needs a heartbeat of at least 1ms and an election timeout of five heartbeats", o.Timing)
	}
	if o.Binary != "" {
		if _, err := exec.LookPath(o.Binary); err != nil {
			return o, fmt.Errorf("finding etcd: %w", err)
		}
	}
	return o, nil
}

func checkName(name string) error {
	if name == "" || strings.ContainsAny(name, ",=&;%+") {
		return fmt.Errorf("%q cannot name a member in etcd's initial-cluster setting", name)
	}
	return nil
}
