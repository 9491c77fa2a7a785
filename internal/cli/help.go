package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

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
	hostFlags       = "Host access"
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
		for _, heading := range []string{"", policyFlags, drainFlags, hostFlags, etcdFlags, kubernetesFlags} {
			if (heading == etcdFlags || heading == hostFlags) && cmd.Name() == "drain" {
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
