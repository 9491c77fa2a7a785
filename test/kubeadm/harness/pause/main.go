//go:build kubeadm && linux

// Command pause does nothing until it is told to stop. It is every pod's sandbox,
// and the workload.
package main

import (
	"os"
	"os/signal"
	"syscall"
)

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	<-stop
}
