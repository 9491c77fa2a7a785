package membership

import (
	"context"
	"sync"
	"time"

	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// A probe of etcd may be acted on for actWithin after it ended and at most staleAfter
// after it began. That bounds calls which etcd would let hang for ever, and keeps a
// process that was paused from acting on what it saw before.
const (
	actWithin  = 5 * time.Second
	staleAfter = 2*etcd.MaxProbeTimeout + actWithin
	// renewWithin is how long an observation's probe may be renewed without the rest. Others
	// allow for the claim that rests on it during a minute, even if the removal is aborted.
	renewWithin = 30 * time.Second
)

// sighting is a view of etcd, and when it expires.
type sighting struct {
	plan.Etcd
	freshUntil time.Time
}

// probe looks at etcd through the hosts or, if none is known, through this host's own member.
// The hosts come first because that member may be the dead one.
func (r *Remover) probe(ctx context.Context, hints etcd.Hints) sighting {
	if r.LocalEtcd != nil && len(hints.Hosts()) == 0 {
		return r.probeThrough(ctx, r.LocalEtcd, hints)
	}
	return r.probeThrough(ctx, r.Etcd, hints)
}

// probeEarly is probe while the hosts are still being read. It asks this host's member
// meanwhile, so that a dead API server and a frozen member cost one deadline, not two.
func (r *Remover) probeEarly(ctx context.Context, hints etcd.Hints) sighting {
	if r.LocalEtcd == nil {
		return r.probeThrough(ctx, r.Etcd, hints)
	}
	meanwhile, cancel := context.WithCancel(ctx)
	defer cancel()
	local := sync.OnceValue(func() sighting { return r.probeThrough(meanwhile, r.LocalEtcd, hints) })
	go local()
	if len(hints.Hosts()) == 0 {
		return local()
	}
	return r.probeThrough(ctx, r.Etcd, hints)
}

func (r *Remover) probeThrough(ctx context.Context, client Etcd, hints etcd.Hints) (seen sighting) {
	began := time.Now()
	if adapter, err := r.adapterFor(Objects{}); err == nil { // The observation reports an error.
		hints.Traits = adapter.Traits()
	}
	if client != nil {
		seen.Etcd = client.Observe(ctx, hints)
	} else if !r.NodesOnly {
		seen.Problem = ErrNoEtcd.Error()
	}
	seen.freshUntil = began.Add(min(time.Since(began)+actWithin, staleAfter))
	return seen
}

// renewable reports whether too little time is left to act, and a new probe would give more.
func (o *observation) renewable() bool {
	return time.Until(o.freshUntil) < actWithin/2 && time.Since(o.began) < renewWithin
}
