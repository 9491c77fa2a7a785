package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/saved"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// goal is one removal or absence or, if the request names nothing, a scale-down.
type goal struct {
	target
	// down says that the host is to go down for a while.
	down    bool
	scaleTo int
}

func (g *goal) scales() bool { return g.request.Host == "" && g.request.Member == 0 }

// decide plans the goal from the view's state, as often as that has gained something.
func (g *goal) decide(v *view, policy plan.Policy) (err error) {
	switch {
	case g.down:
		v.Plan, err = plan.Suspend(*v.state, g.request, policy)
	case g.scales():
		v.Plan, err = plan.ScaleDown(*v.state, g.scaleTo, policy)
	default:
		v.Plan, err = plan.Remove(*v.state, g.request, policy)
	}
	return err
}

func (a *app) planCommand() *cobra.Command {
	var g goal
	var settings drainSettings
	cmd := &cobra.Command{
		Use:   "plan NODE | --member HEXID | --scale-to N",
		Short: "Say whether a removal is safe, and which steps it takes",
		Long: `Say whether removing a Node or an etcd member is safe now, and which steps it takes.
With --down, say whether the Node may go down for a while instead. It changes nothing.`,
		Example: a.examples(`offramp plan cp-1
offramp plan --member 6a405fa76062f71c
offramp plan --scale-to 3
offramp plan cp-1 --down
offramp plan cp-1 --from ./ticket/
offramp plan cp-1 -o json | jq -r .verdict`),
		Args:              g.args("scale-to"),
		ValidArgsFunction: a.completeNodes(true),
		RunE: a.action(func(ctx context.Context, _ []string) error {
			options, err := settings.options()
			if err != nil {
				return err
			}
			if g.scales() && g.scaleTo < 1 {
				return usagef("--scale-to must be at least 1")
			}
			v, err := a.plan(ctx, &g, options)
			if err != nil {
				return err
			}
			v.caption = append(v.caption, "nothing was changed")
			if len(v.targets()) > 0 && len(v.Steps) == 0 && v.Reason != plan.Draining {
				v.notChecked = append(v.notChecked, "the drain")
			}
			a.advise(v, v.state.Distro)
			a.recommend(v, g)
			a.finish(v)
			return nil
		}),
	}
	g.bindMember(cmd.Flags())
	g.bindSteps(cmd.Flags())
	cmd.Flags().IntVar(&g.scaleTo, "scale-to", 0, "choose what to remove so that `N` voters remain")
	cmd.MarkFlagsMutuallyExclusive("scale-to", "skip-drain")
	cmd.MarkFlagsMutuallyExclusive("scale-to", "host-stopped", "stop-services")
	cmd.Flags().BoolVar(&g.down, "down", false, "ask whether the Node may go down for a while, as for a reboot")
	for _, other := range []string{"member", "scale-to", "host-stopped", "stop-services"} {
		cmd.MarkFlagsMutuallyExclusive("down", other)
	}
	a.bindFrom(cmd)
	a.bindRemovalPolicy(cmd)
	a.group(cmd, policyFlags, a.bindOutage)
	a.group(cmd, drainFlags, func(flags *pflag.FlagSet) { settings.bind(flags, true) })
	return cmd
}

func (a *app) plan(ctx context.Context, g *goal, options drain.Options) (*view, error) {
	if len(a.from) > 0 {
		return a.planSaved(ctx, g, options)
	}
	s, err := a.open(ctx, act, options)
	if err != nil {
		return nil, err
	}
	defer s.close()
	return a.planLive(ctx, s, g)
}

func (a *app) planLive(ctx context.Context, s *session, g *goal) (*view, error) {
	if err := s.useHost(&g.request); err != nil {
		return nil, err
	}
	var p plan.Plan
	var state plan.State
	err := s.withEtcd(ctx, func() (err error) {
		if g.down {
			p, state, err = s.Suspension(g.request).Plan(ctx)
		} else if !g.scales() {
			p, state, err = s.Plan(ctx, g.request)
		} else if state, err = s.Observe(ctx); err == nil {
			p, err = plan.ScaleDown(state, g.scaleTo, a.policy)
		}
		if s.lacksEtcd() && state.HostsKnown && p.Reason == plan.EtcdUnreachable {
			return membership.ErrNoEtcd // A member of the external etcd runs on the target.
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, attempt := range state.Attempts {
		if attempt.Step.Kind == plan.CheckHost && s.dropHost(&g.request, attempt.Why.Message) {
			state.HostSteps = nil
		}
	}
	s.complete(&state)
	v, err := newView(&state, "live")
	if err != nil {
		return nil, err
	}
	v.Plan = p
	if g.scales() && len(v.drained()) > 0 {
		v.notChecked = append(v.notChecked, "pods and budgets (plan each Node)")
	}
	if len(v.targets()) > 0 {
		leases, err := s.leases(ctx)
		if v.addLeases(leases); err != nil {
			v.notChecked = append(v.notChecked, "VIP and controller leases ("+err.Error()+")")
		}
	}
	return v, cmp.Or(ctx.Err(), g.decide(v, a.policy))
}

func (a *app) planSaved(ctx context.Context, g *goal, options drain.Options) (*view, error) {
	files, v, err := a.load(ctx, g.request.Host)
	if err != nil {
		return nil, err
	}
	if err := g.decide(v, a.policy); err != nil {
		return nil, err
	}
	if err := v.addSaved(files, options); err != nil {
		return nil, usage(err)
	}
	return v, g.decide(v, a.policy)
}

// addSaved adds to the state a preview of each drain, and the leases, as far as the files allow.
func (v *view) addSaved(files *saved.Files, options drain.Options) error {
	have, drained, targets := files.Contents(), v.drained(), v.targets()
	lacks := func(missing bool, what string) {
		if missing {
			v.notChecked = append(v.notChecked, what)
		}
	}
	lacks(len(drained) > 0 && !have.Pods, "pods")
	lacks(len(drained) > 0 && !have.Budgets, "disruption budgets")
	lacks(len(targets) > 0 && !have.Leases, "VIP and controller leases")
	lacks(len(targets) > 0 && !have.State && len(v.state.Endpoints) == 0, "the cluster's endpoint")
	lacks(len(targets) > 0 && !have.State && len(v.state.Published) == 0, "which API servers work now")
	lacks(len(v.Steps) > 0 && !have.State && !have.Leases, "removals under way")

	for _, step := range drained {
		if !have.Pods {
			break
		}
		workload, err := files.Workload(hostNamed(v.state, step.Host).NodeName)
		if err != nil {
			return err
		}
		report, err := drain.PreviewSaved(workload, drain.Target{KubeletCutOff: step.KubeletCutOff}, options)
		if err != nil {
			return err
		}
		v.state.Attempts = append(v.state.Attempts, report.Forecast(step))
	}
	if len(targets) == 0 {
		return nil
	}
	leases, err := files.Leases()
	v.addLeases(leases)
	return err
}

func (v *view) drained() []plan.Step {
	return slices.DeleteFunc(slices.Clone(v.Steps), func(s plan.Step) bool { return s.Kind != plan.Drain })
}

// targets are the hosts that the plan would take away, if their Nodes are known.
func (v *view) targets() []*plan.Host {
	var hosts []*plan.Host
	for i := range v.state.Hosts {
		if h := &v.state.Hosts[i]; v.state.HostsKnown && v.Verdict != plan.Done && v.isTarget(h.Name, 0) {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

func (v *view) addLeases(leases []coordinationv1.Lease) {
	for _, h := range v.targets() {
		h.Leases = leasesOf(h, leases)
	}
}

// recommend adds the commands that carry a plan out.
func (a *app) recommend(v *view, g goal) {
	switch {
	case v.Reason == plan.HostNotStopped || v.Reason == plan.AddressReused:
		v.next = append(v.next, a.removalAdvice(v, g.stopped(), v.Host, false))
	case v.Verdict != plan.Proceed:
	case g.down:
		v.next = append(v.next, a.suggest("suspend", requestWords(g.request)...))
	case g.scales():
		for _, victim := range v.Victims {
			v.next = append(v.next, a.removalAdvice(v, victim, victim.Host, needsWatching(v.Plan, v.state.Traits)))
		}
	default:
		v.next = append(v.next, a.removalAdvice(v, g.request, v.Host, needsWatching(v.Plan, v.state.Traits)))
	}
}
