package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// warnIfNeeded follows the drain of a server, which is often taken for leave to reboot it. It only
// looks, and says nothing if it may not, as a drain needs fewer permissions.
func (a *app) warnIfNeeded(ctx context.Context, node string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	s, err := a.open(ctx, glance, drain.Options{})
	if err != nil {
		return
	}
	defer s.close()
	state, _, err := s.Glance(ctx, s.patience)
	if errors.Is(err, membership.ErrNoEtcd) {
		state, err = s.fromNodes(ctx)
	}
	if err != nil || !state.HostsKnown {
		return
	}
	p, err := plan.Suspend(state, plan.Request{Host: node, SkipDrain: true}, plan.Policy{})
	if err == nil && (p.Verdict == plan.Wait || p.Verdict == plan.Blocked) {
		a.screen.section(red, "DO NOT", item{text: fmt.Sprintf("stop or restart %s: %s [%s]", node, p.Message, p.Reason)})
	}
}

// fromNodes is what the Nodes and the record alone show.
func (s *session) fromNodes(ctx context.Context) (plan.State, error) {
	nodes, err := membership.ControlPlaneNodes(ctx, s.Cluster)
	if err != nil {
		return plan.State{}, err
	}
	state, err := membership.Assemble(s.adapter(), membership.Objects{Nodes: nodes}, nil, plan.Etcd{})
	state.Record, _, _ = s.Store.Load(ctx) // Without it, only other absences go unseen.
	state.Now, state.Evidence = time.Now(), plan.NodesOnly
	return state, err
}
