package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/membership/host"
)

// The values of --host-access.
const (
	hostAuto  = "auto"
	hostPod   = "pod"
	hostLocal = "local"
	hostShell = "shell"
	hostNone  = "none"
)

// hostMode is --host-access, as --host-shell bears on it.
func (c *connection) hostMode() (string, error) {
	mode, hasShell := c.hostAccess.value, c.flags.Changed("host-shell")
	switch {
	case hasShell && strings.TrimSpace(c.hostShell) == "":
		return "", usagef("--host-shell is empty") // An unset variable in a script must not mean this machine.
	case hasShell && mode != hostAuto && mode != hostShell:
		return "", usagef("--host-shell cannot be combined with --host-access %s", mode)
	case hasShell:
		return hostShell, nil
	case mode == hostShell:
		return "", usagef(`--host-access shell needs --host-shell, such as 'ssh "root@$OFFRAMP_ADDRESS"'`)
	}
	return mode, nil
}

// errNoConsent says that a pod was not asked for, and nobody could be asked.
var errNoConsent = host.Refused(errors.New("no pod was allowed"))

// hostAccess is the way to hosts that the flags name. By default it is this machine for
// its own Node, and a pod for any other.
type hostAccess struct {
	app    *app
	mode   string
	prefix host.Prefix
	pod    *host.Pod
	// reached has the Nodes whose pod has worked, so that a later failure may pass.
	reached sync.Map

	mu sync.Mutex
	// consent says that pods may be created, and asked that it is too late to ask.
	consent, asked bool
	// told are the Nodes whose pod has been announced.
	told map[string]bool
}

// newHostAccess returns nil for --host-access none.
func (a *app) newHostAccess(config *rest.Config) (*hostAccess, error) {
	mode, err := a.conn.hostMode()
	if err != nil || mode == hostNone || config == nil {
		return nil, err
	}
	h := &hostAccess{app: a, mode: mode, prefix: host.Prefix(a.conn.hostShell), consent: mode == hostPod, told: map[string]bool{}}
	if mode == hostAuto || mode == hostPod {
		h.pod, err = host.NewPod(config, host.PodOptions{Image: a.conn.hostImage})
	}
	return h, err
}

func (h *hostAccess) close() {
	if h != nil && h.pod != nil {
		if err := h.pod.Close(); err != nil {
			h.app.log.line("note: " + err.Error() + "; it ends by itself")
		}
	}
}

// allowPods is for a command that changes the cluster in any case, and has been told to.
func (h *hostAccess) allowPods() {
	if h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.consent = true
	}
}

func (h *hostAccess) usesPod(node *corev1.Node) bool {
	local := h.mode == hostAuto && os.Geteuid() == 0 && h.app.conn.hostRoot == "" && host.IsHere(node)
	return h.pod != nil && !local
}

// Check implements [host.Checker].
func (h *hostAccess) Check(ctx context.Context, node *corev1.Node, needs host.Needs) error {
	if !h.usesPod(node) {
		return nil
	}
	return h.settle(node, h.pod.Check(ctx, node, needs))
}

// Open implements [host.Access].
func (h *hostAccess) Open(ctx context.Context, node *corev1.Node, needs host.Needs) (io.ReadWriteCloser, error) {
	if !h.usesPod(node) {
		return h.prefix.Open(ctx, node, needs)
	}
	if err := h.announce(ctx, node, needs); err != nil {
		return nil, err
	}
	shell, err := h.pod.Open(ctx, node, needs)
	if err == nil && needs.Systemd {
		h.reached.Store(node.Name, true)
	}
	return shell, h.settle(node, err)
}

// settle names our flag in an error, and makes it final if the pod was only to be used where it can be had.
func (h *hostAccess) settle(node *corev1.Node, err error) error {
	if errors.Is(err, host.ErrNoImage) {
		err = fmt.Errorf("%w (--host-image names one)", err)
	}
	if _, reached := h.reached.Load(node.Name); err != nil && h.mode == hostAuto && !reached {
		return host.Refused(err)
	}
	return err
}

// announce says that a pod is about to be created, and first asks if that has not been allowed.
func (h *hostAccess) announce(ctx context.Context, node *corev1.Node, needs host.Needs) error {
	if err := h.askConsent(ctx); err != nil {
		return err
	}
	text := "reading etcd's client certificate through a temporary pod on " + node.Name
	if needs.Systemd {
		text = "reaching " + node.Name + " through a temporary pod"
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.told[text] {
		h.told[text] = true
		h.app.log.line(text)
	}
	return nil
}

func (h *hostAccess) askConsent(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.consent && !h.asked && isTerminal(h.app.stdin) {
		h.asked = true
		h.consent = h.app.agrees(ctx, "Create a temporary pod that reads etcd's client certificate, as root on a control-plane host?")
	}
	if !h.consent {
		return errNoConsent
	}
	return nil
}

// relaying is a hostAccess whose pods also relay to etcd.
type relaying struct{ *hostAccess }

func (r relaying) Relay(ctx context.Context, node *corev1.Node) (string, error) {
	if err := r.askConsent(ctx); err != nil {
		return "", err
	}
	return r.pod.Relay(ctx, node)
}

// forEtcd returns the access by which etcd is to be reached.
func (h *hostAccess) forEtcd() host.Access {
	if h.pod != nil {
		return relaying{h}
	}
	return h
}
