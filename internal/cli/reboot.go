package cli

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/offramp/offramp/plan"
)

// sshLostConnection is ssh's exit status when the host goes down under it.
const sshLostConnection = 255

func (a *app) rebootCommand() *cobra.Command {
	var s absence
	var all bool
	var command string
	cmd := &cobra.Command{
		Use:   "reboot NODE... | --all",
		Short: "Reboot control-plane Nodes one at a time, with your own command",
		Long: `Suspend each Node, run --reboot-command for it, and resume it once its boot ID has changed.
A Node that is unwell goes first, and etcd's leader last. The command is run in a shell, with
OFFRAMP_NODE and OFFRAMP_ADDRESS in its environment, and need only start the reboot.`,
		Example: a.examples(`offramp reboot --all --reboot-command 'ssh "root@$OFFRAMP_ADDRESS" systemctl reboot'
offramp reboot cp-1 cp-2 --yes --reboot-command './upgrade-and-reboot "$OFFRAMP_NODE"'`),
		ValidArgsFunction: a.completeNodes(true),
		RunE: a.action(func(ctx context.Context, args []string) (err error) {
			switch {
			case strings.TrimSpace(command) == "":
				return usagef("give --reboot-command")
			case all == (len(args) > 0) || slices.Contains(args, ""):
				return usagef("give some NODEs, or --all")
			case all:
				if args, err = a.nodeNames(ctx, true); err == nil && len(args) == 0 {
					err = errors.New("the cluster has no control-plane Node")
				}
			}
			if err != nil {
				return err
			}
			return a.reboot(ctx, &s, args, command)
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "every control-plane Node")
	cmd.Flags().StringVar(&command, "reboot-command", "", "shell `command` that has the host reboot")
	a.bindAbsence(cmd, &s)
	return cmd
}

func (a *app) reboot(ctx context.Context, s *absence, args []string, command string) error {
	var names []string
	for _, arg := range args {
		if name := strings.ToLower(nodeName(arg)); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	s.request.Host = names[0]
	return a.withPlan(ctx, &s.goal, s.settings, s.yes, s.timeout, nil, func(session *session, v *view, start starter) error {
		// The plan that is shown must be that of the host that goes first.
		first, err := plan.NextToReboot(*v.state, names)
		if err == nil && first != names[0] {
			s.request.Host = first
			v, err = a.planLive(ctx, session, &s.goal)
		}
		if err != nil {
			return err
		}
		if v.Verdict != plan.Done { // One that is suspended already is yet to reboot.
			if goOn, err := a.review(ctx, v, true, ""); !goOn {
				return err
			}
		}
		if err := a.confirm(ctx, s.yes, "Reboot "+series("and", names)+", one at a time?"); err != nil {
			return err
		}
		ctx, cancel := start(v)
		defer cancel()
		left := make([]plan.Request, len(names))
		for i, name := range names {
			left[i] = plan.Request{Host: name, SkipDrain: s.request.SkipDrain}
		}
		p, err := a.orWithoutHost(ctx, session, &s.request, s.yes, func() (p plan.Plan, err error) {
			p, left, err = session.Reboot(ctx, left, a.rebootHook(command))
			return p, err
		})
		end := &view{Plan: p}
		a.advise(end, v.state.Distro)
		a.adviseOnTheRest(end, left)
		if err != nil && p.Verdict == plan.Done {
			a.screen.section(bold, "NEXT", end.next...)
			return err // What is done is only a part of what was asked for.
		}
		return a.end(ctx, end, s.request, err)
	})
}

func (a *app) rebootHook(command string) hostWork {
	run := a.hook("reboot", command, "so the host is still suspended")
	return func(ctx context.Context, target plan.Host) error {
		var exit *exec.ExitError
		if err := run(ctx, target); !errors.As(err, &exit) || exit.ExitCode() != sshLostConnection {
			return err
		}
		return nil // The boot ID will show whether it worked.
	}
}

func (a *app) adviseOnTheRest(v *view, left []plan.Request) {
	if len(left) == 0 {
		return
	}
	words := []string{`--reboot-command="$REBOOT_COMMAND"`}
	for _, request := range left {
		words = append(words, operand(request.Host))
	}
	v.next = append(v.next, item{text: "to go on with those that remain:"}, a.suggest("reboot", words...))
	if countsAsDown(v.Plan) {
		v.next = append(v.next, item{text: "to take " + v.Host + " back as it is:"}, a.suggest("resume", operand(v.Host)))
	}
}
