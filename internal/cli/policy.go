package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// bindRemovalPolicy binds the rules that bear on one removal.
func (a *app) bindRemovalPolicy(cmd *cobra.Command) {
	p := &a.policy
	a.group(cmd, policyFlags, func(flags *pflag.FlagSet) {
		flags.IntVar(&p.MinVoters, "min-voters", 0, "refuse to leave fewer voters than this")
		flags.IntVar(&p.ReplaceFirst, "replace-first", 0, "wait until this many healthy voters would remain")
		a.bindCommonPolicy(flags)
		flags.BoolVar(&p.AllowBlindTwoToOne, "allow-blind-two-to-one", false, "with --nodes-only, allow going from two voters to one")
		deadlineVar(flags, &p.RequestDeadline, "request-deadline", "how long "+annotatingDistros("or")+" has to act before the member is removed by ID (default 10s)")
	})
}

// bindCommonPolicy binds those that bear on an absence too.
func (a *app) bindCommonPolicy(flags *pflag.FlagSet) {
	flags.BoolVar(&a.policy.AllHealthy, "all-healthy", false, "keep a healthy voter while any other is not healthy")
	flags.BoolVar(&a.policy.AllowEndpointHost, "allow-endpoint-host", false, "let the host go that the cluster's endpoint points at, or may if its name does not resolve")
	a.bindWaitDeadline(flags)
}

func (a *app) bindWaitDeadline(flags *pflag.FlagSet) {
	deadlineVar(flags, &a.policy.WaitDeadline, "wait-deadline", "how long a wait may last before it is Blocked (default 10m)")
}

func (a *app) bindOutage(flags *pflag.FlagSet) {
	flags.BoolVar(&a.policy.AllowOutage, "allow-outage", false, "let a host go down for a while although a cluster of one or two voters cannot work meanwhile")
}

// bindGrace binds the sweep's grace period.
func (a *app) bindGrace(cmd *cobra.Command) {
	a.group(cmd, policyFlags, func(flags *pflag.FlagSet) {
		flags.Var(grace{(*duration)(&a.policy.Grace)}, "grace", "how long a member must be silent, with no host, before it is removed (default 5m)")
	})
}
