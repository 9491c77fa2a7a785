package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/words"
)

// drainSettings are kubectl drain's flags, and two for the wait that kubectl lacks.
type drainSettings struct {
	drain.Options
	ignoreDaemonSets bool
	grace            seconds
}

func (d *drainSettings) bind(flags *pflag.FlagSet, ignoreDaemonSets bool) {
	d.grace = seconds(-time.Second)
	flags.BoolVar(&d.EvictUnmanaged, "force", false, "evict pods that no controller would replace; it overrides nothing else")
	flags.BoolVar(&d.DeleteEmptyDirData, "delete-emptydir-data", false, "evict pods whose emptyDir data is then lost")
	flags.BoolVar(&d.ignoreDaemonSets, "ignore-daemonsets", ignoreDaemonSets, "leave the pods of DaemonSets in place")
	flags.BoolVar(&d.DisableEviction, "disable-eviction", false, "delete pods instead of evicting them, which bypasses their budgets")
	flags.StringVar(&d.PodSelector, "pod-selector", "", "drain only the pods that match this label selector")
	flags.Var(&d.grace, "grace-period", "time for each pod to stop; if negative, the pod's own")
	flags.Var((*seconds)(&d.SkipWaitForDeleteTimeout), "skip-wait-for-delete-timeout", "stop waiting for a pod this long after its deletion was due")
	flags.Int64Var(&d.ChunkSize, "chunk-size", drain.DefaultChunkSize, "page size of lists; 0 turns paging off")
	flags.BoolVar(&d.SkipDetach, "skip-detach", false, "do not wait for volumes to detach")
	deadlineVar(flags, &d.DetachTimeout, "detach-timeout", "how long volumes may take to detach before the drain is Blocked (default 5m)")
}

func (d *drainSettings) options() (drain.Options, error) {
	options := d.Options
	options.RefuseDaemonSets = !d.ignoreDaemonSets
	if grace := time.Duration(d.grace); grace >= 0 {
		options.GracePeriod = &grace
	}
	if options.ChunkSize == 0 {
		options.ChunkSize = -1
	}
	return options, usage(options.Validate())
}

func (a *app) drainCommand() *cobra.Command {
	var settings drainSettings
	var timeout duration
	dryRun := oneOf("none", "none", "client", "server")
	cmd := &cobra.Command{
		Use:   "drain NODE",
		Short: "Cordon and drain a Node, and nothing more",
		Long: `Cordon a Node, evict its pods within their budgets and wait for its volumes to detach.
The flags and their defaults are kubectl drain's. etcd is not touched, but there is a
warning if the Node is a server that the cluster cannot spare.`,
		Example: a.examples(`offramp drain worker-3 --ignore-daemonsets
offramp drain worker-3 --ignore-daemonsets --delete-emptydir-data --timeout 5m
offramp drain worker-3 --dry-run=client`),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeNodes(false),
		RunE: a.action(func(ctx context.Context, args []string) error {
			options, err := settings.options()
			if err != nil {
				return err
			}
			options.EvictTimeout, options.DryRun = drain.Never, dryRun.value == "server"
			ctx, cancel := limit(ctx, timeout)
			defer cancel()
			return a.drain(ctx, nodeName(args[0]), options, dryRun.value != "none")
		}),
	}
	cmd.Flags().Var(&timeout, "timeout", "give up waiting after this long, with exit status 3; 0 is never")
	cmd.Flags().Var(&dryRun, "dry-run", "only show what would be evicted; server also has each eviction judged")
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "client"
	cmd.Flags().AddFlagSet(grouped(drainFlags, func(flags *pflag.FlagSet) { settings.bind(flags, false) }))
	return cmd
}

var errTimedOut = errors.New("--timeout has passed")

// limit ends ctx with errTimedOut as the cause, unless the timeout is zero.
func limit(ctx context.Context, timeout duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, time.Duration(timeout), errTimedOut)
}

func timedOut(ctx context.Context) bool { return errors.Is(context.Cause(ctx), errTimedOut) }

func (a *app) drain(ctx context.Context, node string, options drain.Options, dryRun bool) error {
	if problems := validation.IsDNS1123Subdomain(node); len(problems) > 0 {
		return usagef("%q is not a Node's name", node)
	}
	config, err := a.conn.restConfig()
	if err != nil {
		return err
	}
	if !dryRun {
		options.Progress = a.newProgress().drain
	}
	drainer, err := drain.New(config, options)
	if err != nil {
		return usage(err)
	}
	run := drainer.Run
	if dryRun {
		run = drainer.Preview
	}
	report, err := run(ctx, drain.Target{Node: node})
	if report.NodeMissing {
		return a.unknownNode(ctx, node)
	}
	if report.State == "" && timedOut(ctx) {
		return errors.New("--timeout passed before the API server, or the kubeconfig's credential plugin, had answered")
	}
	if report.State == "" {
		return err
	}
	if timedOut(ctx) {
		err = nil
	}

	verdict := report.Verdict(dryRun)
	a.verdict = verdict.Verdict
	a.result = fields{headlineOf(verdict), report}
	if report.Server {
		defer a.warnIfNeeded(ctx, node)
	}
	if a.format.value == "json" {
		return err
	}
	a.screen.headline(verdict.Verdict, verdict.Reason, verdict.Message)
	a.screen.drain(report)
	if dryRun && len(report.Pods) > 0 {
		rows := [][]item{sentences("POD", "ACTION", "WHY")}
		for _, pod := range report.Pods {
			rows = append(rows, sentences(pod.Namespace+"/"+pod.Name, string(pod.Action), pod.Why))
		}
		a.screen.line("")
		a.screen.table(rows)
	}
	return err
}

// podCounts says how far a drain has got.
func podCounts(report drain.Report) string {
	counts := map[drain.PodStatus]int{}
	staying := 0
	for _, pod := range report.Pods {
		if pod.Action == drain.Skip {
			staying++
		} else {
			counts[pod.Status]++
		}
	}
	parts := []string{words.Count(counts[drain.PodPresent], "pod") + " to go"}
	for _, part := range []struct {
		n    int
		text string
	}{{counts[drain.PodTerminating], "stopping"}, {counts[drain.PodGone], "gone"}, {staying, "left in place"}} {
		if part.n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", part.n, part.text))
		}
	}
	return strings.Join(parts, ", ")
}

func (o *output) drain(report drain.Report) {
	o.section(plain, "PODS", item{text: podCounts(report)})
	var notes, remedies []string
	for _, b := range slices.Concat(report.Blockers, report.Warnings) {
		if b.Reason == drain.ReasonEvictionPending {
			continue
		}
		notes = append(notes, fmt.Sprintf("%s [%s]", b, b.Reason))
		if !slices.Contains(remedies, b.Remedy) {
			remedies = append(remedies, b.Remedy)
		}
	}
	o.section(yellow, "NOTE", sentences(oneScreen(notes)...)...)
	o.section(bold, "NEXT", sentences(remedies...)...)
}
