//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/offramp/offramp/plan"
)

// The model judges each action as it is taken. The checks here do not rely on that:
// they ask etcd itself how things have turned out.

// checkWhileBroken runs before anything is healed, when a lost quorum still shows.
func (r *round) checkWhileBroken(ctx context.Context, hadQuorum bool) error {
	if err := r.violations(); err != nil {
		return err
	}
	members := r.etcd.Members()
	for host, id := range r.members {
		listed := slices.ContainsFunc(members, func(m plan.Member) bool { return m.ID == id })
		if !listed && (!hadQuorum || !slices.Contains(r.targets, host)) {
			return fmt.Errorf("the member of %s was removed; quorum beforehand: %t", host, hadQuorum)
		}
	}
	if !hadQuorum || slices.Contains(r.struck, r.during) {
		return nil // The faults alone may have cost the quorum.
	}
	if !r.model.HasQuorum() {
		return fmt.Errorf("the removal lost quorum: %+v", members)
	}
	// Unlike a write, this goes through raft even under an alarm.
	return eventually(ctx, "the broken cluster commits", func(ctx context.Context) error {
		_, err := r.etcd.Alarms(ctx)
		return err
	})
}

// checkOutcome wants exactly the targets gone, with nothing left behind.
func (r *round) checkOutcome(ctx context.Context, targets []string) error {
	if err := r.violations(); err != nil {
		return err
	}
	var want, got []plan.MemberID
	for host, id := range r.members {
		leaves := slices.Contains(targets, host)
		if !leaves {
			want = append(want, id)
		}
		if stopped, hasNode := r.model.Stopped(host), r.model.Node(host) != nil; stopped != leaves || hasNode == leaves {
			return fmt.Errorf("%s: meant to leave %t, stopped %t, has a Node %t", host, leaves, stopped, hasNode)
		}
	}
	members := r.etcd.Members()
	for _, m := range members {
		if m.Role == plan.Voter && m.Health == plan.Healthy {
			got = append(got, m.ID)
		}
	}
	if slices.Sort(want); len(members) != len(want) || !slices.Equal(got, want) {
		return fmt.Errorf("the members are %+v, want the running voters %v", members, want)
	}
	if record := r.model.Record(); len(record.Operations) > 0 {
		return fmt.Errorf("the record still holds %+v", record.Operations)
	}
	if err := eventually(ctx, "the cluster takes writes", func(ctx context.Context) error { return r.etcd.Put(ctx, "round", "done") }); err != nil {
		return err
	}
	return r.verifyWrites(ctx)
}

func (s *site) violations() error {
	var errs []error
	for _, v := range s.model.Violations() {
		errs = append(errs, errors.New(v.String()))
	}
	return errors.Join(errs...)
}
