// Offramp takes a control-plane node out of a kubeadm, k3s or RKE2 cluster without
// losing etcd quorum, and explains a removal that is stuck. Installed as
// kubectl-offramp, it also runs as "kubectl offramp".
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/offramp/offramp/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// The first signal asks for a clean stop, and a second ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Run(ctx, os.Args, os.Stdin, os.Stdout, os.Stderr))
}
