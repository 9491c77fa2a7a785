package etcdtest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

// runProcess runs the member as a child until it exits or ctx ends.
func (s *server) runProcess(ctx context.Context) error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(ctx, s.Binary, s.flags()...)
	cmd.Env = append([]string{}, s.Env...) // Nil would pass on our own ETCD_ settings and proxies.
	cmd.Stdout, cmd.Stderr = log, log

	// The kernel sends this signal when the thread that forked ends, so keep the thread.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return err
	}
	s.process.Store(cmd.Process)
	if err := cmd.Wait(); err != nil && ctx.Err() == nil {
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%w: %s", err, text[max(0, len(text)-4000):])
	}
	return nil
}

func (s *server) flags() []string {
	listen := s.clientURL(s.innerClient)
	if s.clients == nil {
		listen += "," + s.clientURL(s.client)
	}
	flags := []string{
		"--name=" + s.name, "--data-dir=" + s.dataDir(),
		"--initial-advertise-peer-urls=" + s.peerURL(s.address), "--listen-peer-urls=" + s.innerPeerURL(),
		"--advertise-client-urls=" + s.clientURL(s.client), "--listen-client-urls=" + listen,
		"--initial-cluster=" + strings.Join(s.initial, ","), "--initial-cluster-state=" + s.state,
		fmt.Sprint("--heartbeat-interval=", s.Timing.Heartbeat.Milliseconds()),
		fmt.Sprint("--election-timeout=", s.Timing.Election.Milliseconds()),
		fmt.Sprint("--unsafe-no-fsync=", !s.Fsync), "--enable-grpc-gateway=false", "--log-level=error",
	}
	if s.TLS {
		flags = append(flags, "--cert-file="+s.certFile, "--key-file="+s.keyFile, "--trusted-ca-file="+s.caFile, "--client-cert-auth")
	}
	return flags
}

func suspend(p *os.Process, suspended bool) {
	signal := syscall.SIGCONT
	if suspended {
		signal = syscall.SIGSTOP
	}
	_ = p.Signal(signal) // It may have exited.
}
