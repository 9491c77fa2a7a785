package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/offramp/offramp/plan"
)

// choice is a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

func oneOf(initial string, allowed ...string) choice { return choice{initial, allowed} }

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }

func (c *choice) Set(text string) error {
	if !slices.Contains(c.allowed, text) {
		return fmt.Errorf("want one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = text
	return nil
}

func completeChoices(cmd *cobra.Command) {
	register := func(f *pflag.Flag) {
		if c, ok := f.Value.(*choice); ok {
			_ = cmd.RegisterFlagCompletionFunc(f.Name, cobra.FixedCompletions(c.allowed, cobra.ShellCompDirectiveNoFileComp))
		}
	}
	cmd.Flags().VisitAll(register)
	cmd.PersistentFlags().VisitAll(register)
}

// seconds is a duration that kubectl takes as a bare number. Both forms work.
type seconds time.Duration

func (s *seconds) Type() string { return "seconds" }
func (s *seconds) String() string {
	if d := time.Duration(*s); d%time.Second != 0 {
		return d.String()
	}
	return strconv.FormatInt(int64(time.Duration(*s)/time.Second), 10)
}

func (s *seconds) Set(text string) error {
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	*s = seconds(d)
	return err
}

// duration is a flag that refuses negative values.
type duration time.Duration

func (d *duration) Type() string { return "duration" }
func (d *duration) String() string {
	if *d == 0 {
		return "0" // So that the help leaves the default out.
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if err == nil && parsed < 0 {
		return errors.New("it must not be negative")
	}
	*d = duration(parsed)
	return err
}

// deadline is a flag whose zero value stands for the library's default, so that
// zero cannot be asked for.
type deadline struct{ *duration }

func (d deadline) Set(text string) error {
	if err := d.duration.Set(text); err != nil || *d.duration > 0 {
		return err
	}
	return errors.New("it must be more than zero, such as 1ms")
}

// grace is a deadline for which zero is allowed, and means the shortest there is.
type grace struct{ *duration }

func (g grace) Set(text string) error {
	err := g.duration.Set(text)
	*g.duration = max(*g.duration, 1)
	return err
}

func deadlineVar(flags *pflag.FlagSet, into *time.Duration, name, usage string) {
	flags.Var(deadline{(*duration)(into)}, name, usage)
}

// memberID is a flag that takes an ID as etcdctl prints it.
type memberID plan.MemberID

func (id *memberID) Type() string   { return "HEXID" }
func (id *memberID) String() string { return plan.MemberID(*id).String() }

func (id *memberID) Set(text string) error {
	parsed, err := plan.ParseMemberID(text)
	*id = memberID(parsed)
	return err
}

// group binds flags that a suggested command must repeat, under a heading in the help.
func (a *app) group(cmd *cobra.Command, heading string, bind func(*pflag.FlagSet)) {
	flags := grouped(heading, bind)
	cmd.Flags().AddFlagSet(flags)
	a.carry(flags, func(*pflag.Flag) bool { return true })
}

func (a *app) carry(flags *pflag.FlagSet, wanted func(*pflag.Flag) bool) {
	flags.VisitAll(func(f *pflag.Flag) {
		if wanted(f) {
			a.carried = append(a.carried, f)
		}
	})
}

const (
	groupKey        = "group"
	policyFlags     = "Policy"
	drainFlags      = "Drain"
	etcdFlags       = "etcd"
	kubernetesFlags = "Kubernetes"
)

func grouped(heading string, bind func(*pflag.FlagSet)) *pflag.FlagSet {
	flags := pflag.NewFlagSet(heading, pflag.ContinueOnError)
	bind(flags)
	flags.VisitAll(func(f *pflag.Flag) { _ = flags.SetAnnotation(f.Name, groupKey, []string{heading}) })
	return flags
}

// usageTemplate is cobra's, with the flags under headings.
func usageTemplate(root *cobra.Command) string {
	cobra.AddTemplateFunc("groupedFlags", func(cmd *cobra.Command) string {
		var sections []string
		for _, heading := range []string{"", policyFlags, drainFlags, etcdFlags, kubernetesFlags} {
			if heading == etcdFlags && cmd.Name() == "drain" {
				continue
			}
			flags := pflag.NewFlagSet(heading, pflag.ContinueOnError)
			add := func(f *pflag.Flag) {
				if strings.Join(f.Annotations[groupKey], "") == heading {
					flags.AddFlag(f)
				}
			}
			cmd.LocalFlags().VisitAll(add)
			cmd.InheritedFlags().VisitAll(add)
			if flags.HasFlags() {
				title := "Flags"
				if heading != "" {
					title = heading + " flags"
				}
				sections = append(sections, title+":\n"+flags.FlagUsagesWrapped(100))
			}
		}
		return strings.Join(sections, "\n") + "      kubectl's other connection flags, such as --server, --user and --as, work too."
	})
	before, _, _ := strings.Cut(root.UsageTemplate(), "{{if .HasAvailableLocalFlags}}")
	return before + "\n\n{{groupedFlags .}}\n"
}

// bindRemovalPolicy binds the rules that bear on one removal.
func (a *app) bindRemovalPolicy(cmd *cobra.Command) {
	p := &a.policy
	a.group(cmd, policyFlags, func(flags *pflag.FlagSet) {
		flags.IntVar(&p.MinVoters, "min-voters", 0, "refuse to leave fewer voters than this")
		flags.IntVar(&p.ReplaceFirst, "replace-first", 0, "wait until this many healthy voters would remain")
		flags.BoolVar(&p.AllHealthy, "all-healthy", false, "keep a healthy voter while any other is not healthy")
		flags.BoolVar(&p.AllowEndpointHost, "allow-endpoint-host", false, "allow removing the host that the cluster's endpoint points at, or may if its name does not resolve")
		flags.BoolVar(&p.AllowBlindTwoToOne, "allow-blind-two-to-one", false, "with --nodes-only, allow going from two voters to one")
		deadlineVar(flags, &p.WaitDeadline, "wait-deadline", "how long a wait may last before it is Blocked (default 10m)")
		deadlineVar(flags, &p.RequestDeadline, "request-deadline", "how long k3s or RKE2 has to act before the member is removed by ID (default 10s)")
	})
}

// bindGrace binds the sweep's grace period.
func (a *app) bindGrace(cmd *cobra.Command) {
	a.group(cmd, policyFlags, func(flags *pflag.FlagSet) {
		flags.Var(grace{(*duration)(&a.policy.Grace)}, "grace", "how long a member must be unclaimed and silent before it is removed (default 5m)")
	})
}

// target is the part of a command line that says what to remove.
type target struct {
	request plan.Request
}

func (t *target) bindMember(flags *pflag.FlagSet) {
	flags.Var((*memberID)(&t.request.Member), "member", "the etcd member with this ID, in place of NODE")
}

func (t *target) bindSteps(flags *pflag.FlagSet) {
	flags.BoolVar(&t.request.SkipDrain, "skip-drain", false, "leave the Node's pods where they are")
	flags.BoolVar(&t.request.HostStopped, "host-stopped", false, "state that the host is off for good")
}

// args accepts a Node's name or --member, or the flag named other, and only one of them.
func (t *target) args(other string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		given, ways := len(args), "one NODE or --member HEXID"
		if t.request.Member != 0 {
			given++
		}
		if other != "" {
			ways = "one NODE, --member HEXID or --" + other + " N"
			if cmd.Flags().Changed(other) {
				given++
			}
		}
		if given != 1 || slices.Contains(args, "") {
			return errors.New("give " + ways)
		}
		if len(args) == 1 {
			t.request.Host = nodeName(args[0])
		}
		return nil
	}
}

// nodeName accepts "node/NAME" too, as `kubectl get -o name` prints it.
func nodeName(arg string) string {
	if kind, name, ok := strings.Cut(arg, "/"); ok && slices.Contains([]string{"node", "nodes", "no"}, kind) {
		return name
	}
	return arg
}
