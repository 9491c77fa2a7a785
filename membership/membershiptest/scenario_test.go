package membershiptest_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

func TestScenarios(t *testing.T) {
	for _, s := range membershiptest.Scenarios() {
		t.Run(s.Name, func(t *testing.T) {
			if err := s.Play(t.Context(), membershiptest.Drive); err != nil {
				t.Error(err)
			}
		})
	}
}

// Each act is cut off after its first write, then after its second, and so on, and is
// carried on by a new process each time.
func TestScenariosSurviveACrashAfterAnyWrite(t *testing.T) {
	for _, s := range membershiptest.Scenarios() {
		t.Run(s.Name, func(t *testing.T) {
			for write := 1; write <= 12 && (write <= 2 || !testing.Short()); write++ {
				c := membershiptest.ForTest(t, s.Options)
				err := s.PlayOn(t.Context(), c, func(ctx context.Context, r *membership.Remover, act membershiptest.Act) (plan.Plan, error) {
					c.CrashAfter(write)
					p, err := membershiptest.Drive(ctx, r, act)
					c.CrashAfter(0)
					if _, alive := r.Cluster.Pods(ctx, "", ""); !errors.Is(alive, membershiptest.ErrCrashed) {
						return p, err
					}
					if r = c.Remover(); act.Configure != nil {
						act.Configure(c, r)
					}
					p, err = membershiptest.Drive(ctx, r, act)
					if unknown := new(*plan.UnknownHostError); errors.As(err, unknown) && len(c.Record().Operations) == 0 {
						return plan.Plan{Verdict: plan.Done, Reason: plan.Removed}, nil // It died after its very last write.
					}
					return p, err
				})
				if err != nil {
					t.Fatalf("crash after write %d: %v", write, err)
				}
			}
		})
	}
}

func TestBuiltInAdaptersConform(t *testing.T) {
	for name, distro := range membershiptest.Distros() {
		t.Run(name, func(t *testing.T) { membershiptest.Conformance(t, distro) })
	}
}

type misdeclared struct {
	k3sfamily.Adapter
	edit func(*plan.Traits)
}

func (a misdeclared) Traits() plan.Traits {
	traits := a.Adapter.Traits()
	a.edit(&traits)
	return traits
}

func TestConformanceFindsAWrongTrait(t *testing.T) {
	distro := membershiptest.RKE2(membershiptest.ClearsRequest)
	distro.Adapter = misdeclared{k3sfamily.Adapter{Program: k3sfamily.RKE2}, func(t *plan.Traits) { t.RequestStopsEtcd = false }}
	var all error
	for _, s := range membershiptest.ConformanceScenarios(distro) {
		all = errors.Join(all, s.Play(t.Context(), membershiptest.Drive))
	}
	if all == nil || !strings.Contains(all.Error(), "a degraded cluster") {
		t.Errorf("an adapter that hides RKE2's stop on request got %v", all)
	}
}
