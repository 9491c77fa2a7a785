// Package cli is the offramp command. It gathers evidence, shows plans and passes on
// what a person has said. Every decision about safety is the library's.
package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// Exit statuses, on which scripts rely.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
	exitWait    = 3
	exitBlocked = 4
)

var exitStatuses = map[plan.Verdict]int{plan.Proceed: exitOK, plan.Done: exitOK, plan.Wait: exitWait, plan.Blocked: exitBlocked}

// usageError is a fault in the command line or in the files that it names.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func usage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

var errInterrupted = errors.New("interrupted; the same command resumes where this one stopped")

// app is one run of the command.
type app struct {
	// name is what the user typed to start it.
	name           string
	stdin          *os.File
	answers        *bufio.Reader
	stdout, stderr *os.File
	// screen takes results, and log takes progress and questions. Under `-o json`
	// both are stderr.
	screen, log *output

	format    choice
	verbosity int
	conn      connection
	from      []string
	policy    plan.Policy
	commands  *cobra.Command
	// carried holds the flags that a suggested command must repeat to mean the same cluster.
	carried []*pflag.Flag

	// running says that the command line has been accepted.
	running bool
	verdict plan.Verdict
	// result is the one object that `-o json` prints.
	result fields
}

// Run runs the command line in args, whose first element is the program's name, and
// returns the exit status.
func Run(ctx context.Context, args []string, stdin, stdout, stderr *os.File) int {
	a := &app{
		name: "offramp", stdin: stdin, answers: bufio.NewReader(stdin), stdout: stdout, stderr: stderr,
		screen: newOutput(stdout), log: newOutput(stderr), format: oneOf("text", "text", "json"),
	}
	program, args := filepath.Base(args[0]), slices.Clone(args[1:])
	if strings.HasPrefix(program, "kubectl") {
		a.name = "kubectl offramp"
	}
	if strings.HasPrefix(program, "kubectl_complete-") { // How kubectl completes a plugin's arguments.
		args = slices.Insert(args, 0, cobra.ShellCompRequestCmd)
	}
	a.commands = a.root()
	a.commands.SetArgs(args)
	cmd, err := a.commands.ExecuteContextC(ctx)

	status := exitStatuses[a.verdict]
	if err != nil {
		if ctx.Err() != nil {
			err = errInterrupted
		}
		status = a.fail(cmd, args, err)
	}
	if a.format.value == "json" && a.result != nil {
		if err := a.result.write(stdout); err != nil {
			a.log.line("error: " + err.Error())
			return exitFailure
		}
	}
	return status
}

func (a *app) fail(cmd *cobra.Command, args []string, err error) int {
	switch { // The library does not know our flags.
	case errors.Is(err, membership.ErrNoEtcd):
		err = usage(errNoEtcd)
	case errors.Is(err, distro.ErrUnknown):
		err = usagef("%w; name it with --distro", err)
	}
	message := err.Error()
	if !a.running {
		// cobra's suggestions take several lines, and -o may come after the faulty flag.
		message = fmt.Sprintf("%s (see `%s --help`)", strings.Join(strings.Fields(message), " "), cmd.CommandPath())
		lenient := pflag.NewFlagSet("", pflag.ContinueOnError)
		lenient.ParseErrorsAllowlist.UnknownFlags = true
		lenient.SetOutput(io.Discard)
		lenient.VarP(&a.format, "output", "o", "")
		_ = lenient.Parse(args)
	}
	a.log.line("error: " + message)
	if a.result == nil {
		a.result = fields{versioned{plan.FormatVersion}}
	}
	a.result = append(a.result, struct {
		Error string `json:"error"`
	}{message})
	badInput := errors.As(err, new(usageError)) || errors.As(err, new(*plan.UnknownHostError)) || errors.Is(err, plan.ErrInvalid)
	if !a.running || badInput {
		return exitUsage
	}
	return exitFailure
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "offramp",
		Short: "Take a control-plane node out of a cluster without losing etcd quorum",
		Long: `offramp takes a control-plane node out of a ` + series("or", distroNames(title)) + ` cluster without
losing etcd quorum, leaving a member behind or hanging.

It needs only a kubeconfig: it reads etcd's certificate from a host, through a temporary
pod, unless it runs on one or is given the files. With no cluster at all, status and plan
read saved output.

Exit status: 0 Proceed or Done, 1 failure, 2 bad usage or input, 3 Wait, 4 Blocked.`,
		Example: a.examples(`offramp status
offramp plan cp-1
offramp remove cp-1 --stop-services
offramp plan cp-1 --from ./ticket/`),
		Version:       version(),
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: a.name},
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetUsageTemplate(usageTemplate(root))
	flags := root.PersistentFlags()
	flags.VarP(&a.format, "output", "o", "text, or json for one object on stdout")
	flags.IntVarP(&a.verbosity, "v", "v", 0, "log to stderr in more detail, from 1 to 6")
	a.conn.bind(flags)
	a.carry(flags, func(f *pflag.Flag) bool { return f.Name != "output" && f.Name != "v" })
	root.AddCommand(a.statusCommand(), a.planCommand(), a.removeCommand(), a.suspendCommand(), a.resumeCommand(), a.rebootCommand(),
		a.drainCommand(), a.sweepCommand(), a.abortCommand())
	for _, cmd := range append(root.Commands(), root) {
		completeChoices(cmd)
	}
	return root
}

// action adapts a command's work to cobra.
func (a *app) action(work func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		a.running = true
		if a.format.value == "json" {
			a.screen = a.log
		}
		logger := logr.Discard()
		if a.verbosity > 0 {
			// From 7 on client-go logs headers and bodies, which hold secrets.
			logger = funcr.New(func(_, text string) { a.log.line(text) }, funcr.Options{Verbosity: min(a.verbosity, 6)})
		}
		klog.SetLogger(logger)
		if err := a.policy.Validate(); err != nil {
			return err
		}
		return work(logr.NewContext(cmd.Context(), logger), args)
	}
}

func (a *app) examples(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if rest, ok := strings.CutPrefix(line, "offramp "); ok {
			line = a.name + " " + rest
		}
		lines[i] = strings.TrimRight("  "+line, " ")
	}
	return strings.Join(lines, "\n")
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(info.Main.Version, "(devel)")
	}
	return "(devel)"
}
