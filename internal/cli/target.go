package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/offramp/offramp/plan"
)

// target is the part of a command line that says what to remove.
type target struct {
	request plan.Request
}

func (t *target) bindMember(flags *pflag.FlagSet) {
	flags.Var((*memberID)(&t.request.Member), "member", "the etcd member with this ID, in place of NODE")
}

func (t *target) bindSkipDrain(flags *pflag.FlagSet) {
	flags.BoolVar(&t.request.SkipDrain, "skip-drain", false, "leave the Node's pods where they are")
}

func (t *target) bindSteps(flags *pflag.FlagSet) {
	t.bindSkipDrain(flags)
	flags.BoolVar(&t.request.HostStopped, "host-stopped", false, "state that the host is off for good")
	flags.BoolVar(&t.request.StopServices, "stop-services", false, "stop and disable the distro on the host, through host access, and go on to delete the Node")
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

// stopped is the request that finishes this one, once the host is off.
func (t *target) stopped() plan.Request {
	r := t.request
	r.HostStopped, r.SkipDrain, r.StopServices = true, false, false
	return r
}

// nodeName accepts "node/NAME" too, as `kubectl get -o name` prints it.
func nodeName(arg string) string {
	if kind, name, ok := strings.Cut(arg, "/"); ok && slices.Contains([]string{"node", "nodes", "no"}, kind) {
		return name
	}
	return arg
}
