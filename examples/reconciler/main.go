// Reconciler is a Cluster API controller that holds each control-plane Machine until
// its etcd member has been removed safely. deploy/ has its manifests.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/offramp/offramp/adapters/capi"
)

// defaultWorkers is large because an idle worker costs little, and a cluster that does
// not answer keeps one waiting.
const defaultWorkers = 1000

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "reconciler:", err)
		os.Exit(1)
	}
}

func run() error {
	r := &reconciler{workloads: map[ctrl.Request]*workload{}}
	options := ctrl.Options{
		Scheme:                        runtime.NewScheme(),
		Cache:                         cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		LeaderElectionID:              "offramp-reconciler",
		LeaderElectionReleaseOnCancel: true,
	}
	verbosity := flag.Int("v", 0, "log verbosity")
	namespace := flag.String("namespace", "", "watch this namespace only")
	selector := flag.String("selector", "!offramp.io/ignore", "label selector of the Clusters to look after; the hook is taken off all others")
	workers := flag.Int("concurrency", defaultWorkers, "Clusters worked on at once; keep it above the number that may be unreachable")
	flag.DurationVar(&r.sweepPeriod, "sweep-period", time.Minute, "time between sweeps of a cluster")
	flag.DurationVar(&r.policy.Grace, "sweep-grace", 5*time.Minute, "how long a member must be silent, with no host, before it is swept")
	flag.DurationVar(&r.patience, "hook-patience", capi.DefaultPatience, "how long other pre-terminate hooks have to finish first")
	flag.BoolVar(&r.releaseLast, "release-last", false, "let a cluster's only control-plane Machine be deleted, as KCP does")
	flag.BoolVar(&r.nodesOnly, "nodes-only", false, "work from Nodes alone in a k3s or RKE2 cluster that has no etcd Secret")
	flag.BoolVar(&options.LeaderElection, "leader-elect", true, "let only one replica work at a time")
	flag.StringVar(&options.LeaderElectionNamespace, "leader-election-namespace", "", "where the election's Lease is (default: the pod's namespace)")
	flag.StringVar(&options.Metrics.BindAddress, "metrics-address", ":8080", "where to serve /metrics, or 0 for nowhere")
	flag.StringVar(&options.HealthProbeBindAddress, "health-address", ":8081", "where to serve /healthz and /readyz, or 0 for nowhere")
	flag.Parse()
	logger := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: slog.Level(-*verbosity)}))
	ctrl.SetLogger(logger)
	klog.SetLogger(logger)

	var err error
	if r.selector, err = labels.Parse(*selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	if r.sweepPeriod <= 0 || r.policy.Grace <= 0 || r.patience <= 0 || *workers <= 0 {
		return errors.New("--sweep-period, --sweep-grace, --hook-patience and --concurrency must be positive")
	}
	if *namespace != "" {
		options.Cache.DefaultNamespaces = map[string]cache.Config{*namespace: {}}
		options.LeaderElectionID += "-" + *namespace
	}
	if err := errors.Join(clientgoscheme.AddToScheme(options.Scheme), clusterv1.AddToScheme(options.Scheme)); err != nil {
		return err
	}

	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	manager, err := ctrl.NewManager(config, options)
	if err != nil {
		return err
	}
	if err := manager.AddHealthzCheck("ping", healthz.Ping); err != nil {
		return err
	}
	if err := manager.AddReadyzCheck("ping", healthz.Ping); err != nil {
		return err
	}
	ctx := ctrl.SetupSignalHandler()
	if err := r.setup(ctx, manager, *workers); err != nil {
		return err
	}
	return manager.Start(ctx)
}
