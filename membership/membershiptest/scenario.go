package membershiptest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// Scenario is a removal that has gone wrong somewhere, and how it should go.
type Scenario struct {
	Name string
	// Source is the public report that it is drawn from, if there is one.
	Source  string
	Summary string
	Options Options
	Acts    []Act
	// Members are the hosts that have a member at the end, as [Cluster.MemberHosts] gives them.
	// Nil means that it is not checked.
	Members []string
}

// Act is one thing that is asked of the code under test.
type Act struct {
	// Meanwhile tells what has happened since the last act, where that matters to the story.
	Meanwhile string
	Kind      ActKind
	// Request is for Remove and Abort.
	Request plan.Request
	// Joiner is for PrepareJoin.
	Joiner plan.Joiner
	// Configure adjusts the remover, for instance with a policy. The remover that a
	// [Driver] is given has had it applied.
	Configure func(*Cluster, *membership.Remover)

	// arrange prepares the cluster. Whatever it breaks is not held against the code.
	arrange cue
	// memberOnly replaces the Request's Host with that host's last member.
	memberOnly bool

	// verdict and reason are how it must end. If blocker is set, the plan must name it.
	verdict plan.Verdict
	reason  plan.Reason
	blocker string
	// finding, if set, must be among the plan's findings.
	finding plan.Reason
	// verify checks anything else.
	verify cue
}

// ActKind says which operation an [Act] asks for.
type ActKind int

// The operations.
const (
	// Remove runs a removal until it is Done or Blocked.
	Remove ActKind = iota
	// Sweep sweeps once.
	Sweep
	// PrepareJoin asks once whether a host may join.
	PrepareJoin
	// Abort calls a removal off.
	Abort
)

// Driver is the code under test. It carries out one act with the remover, or with the
// clients in it, and says how that ended.
type Driver func(context.Context, *membership.Remover, Act) (plan.Plan, error)

// Drive is offramp's own [Driver].
func Drive(ctx context.Context, r *membership.Remover, act Act) (plan.Plan, error) {
	switch act.Kind {
	case Sweep:
		return r.Sweep(ctx)
	case PrepareJoin:
		return r.PrepareJoin(ctx, act.Joiner)
	case Abort:
		return r.Abort(ctx, act.Request)
	}
	return r.Run(ctx, act.Request)
}

// Play runs the scenario on a new cluster in memory, and returns all that went wrong.
func (s Scenario) Play(ctx context.Context, drive Driver) error {
	c, err := New(s.Options)
	if err != nil {
		return err
	}
	return s.PlayOn(ctx, c, drive)
}

// PlayOn is Play on a cluster that was made from the scenario's Options, perhaps over a real etcd.
func (s Scenario) PlayOn(ctx context.Context, c *Cluster, drive Driver) error {
	for i, act := range s.Acts {
		if err := c.play(ctx, act, drive); err != nil {
			return fmt.Errorf("%s, act %d: %w", s.Name, i+1, err)
		}
	}
	var errs []error
	for _, v := range c.Violations() {
		errs = append(errs, fmt.Errorf("%s: %s", s.Name, v))
	}
	if got := c.MemberHosts(); s.Members != nil && !slices.Equal(got, s.Members) {
		errs = append(errs, fmt.Errorf("%s: the members are %v, want %v", s.Name, got, s.Members))
	}
	return errors.Join(errs...)
}

func (c *Cluster) play(ctx context.Context, act Act, drive Driver) error {
	if err := c.arrange(ctx, act); err != nil {
		return fmt.Errorf("arranging: %w", err)
	}
	if name := act.Request.Host; act.Kind == Remove && name != "" {
		c.Expect(name)
	}
	if act.memberOnly {
		act.Request.Host, act.Request.Member = "", c.ID(act.Request.Host)
	}
	r := c.Remover()
	if act.Configure != nil {
		act.Configure(c, r)
	}
	p, err := drive(ctx, r, act)
	switch {
	case err != nil:
		return err
	case p.Verdict != act.verdict || p.Reason != act.reason:
		return fmt.Errorf("it ended as %s, want %s [%s]", p, act.verdict, act.reason)
	case act.blocker != "" && p.Object.Name != act.blocker:
		return fmt.Errorf("it blames %q, want %q", p.Object.Name, act.blocker)
	case act.finding != "" && !slices.ContainsFunc(p.Findings, func(f plan.Finding) bool { return f.Reason == act.finding }):
		return fmt.Errorf("its findings are %v, want %s among them", p.Findings, act.finding)
	case act.verify != nil:
		return act.verify(ctx, c)
	}
	return nil
}

func (c *Cluster) arrange(ctx context.Context, act Act) error {
	if act.arrange == nil {
		return nil
	}
	c.mu.Lock()
	before := len(c.violations)
	c.mu.Unlock()
	err := act.arrange(ctx, c)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.violations = c.violations[:before]
	return err
}

// Scenarios returns [Incidents] and [FieldReports].
func Scenarios() []Scenario { return slices.Concat(Incidents(), FieldReports()) }
