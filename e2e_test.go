//go:build e2e

package offramp_test

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp"
	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/internal/testing/capitest"
	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/plan"
)

// removes repeats a removal, since a busy machine can pass for a silent member.
func removes(t *testing.T, w *capitest.Workload, remove func() (plan.Plan, error)) {
	t.Helper()
	kubetest.Eventually(t, func() error {
		p, err := remove()
		if err == nil && !p.HostMayStop {
			return errors.New(p.String())
		}
		return err
	})
	if left := w.WithMembers(); !slices.Equal(left, []string{"cp-1", "cp-2"}) {
		t.Errorf("%v have members", left)
	}
}

func TestOpenAsInTheREADME(t *testing.T) {
	for _, name := range capitest.Distros {
		t.Run(string(name), func(t *testing.T) {
			w := capitest.NewWorkload(t, name)
			removes(t, w, func() (plan.Plan, error) { return remove(t.Context(), w.Config, w.Etcd.TLS(), "cp-3") })
		})
	}
}

func TestOpenAFourthDistro(t *testing.T) {
	ctx, w := t.Context(), capitest.NewWorkload(t, capitest.Kubeadm)
	core := w.Client.CoreV1()
	for _, s := range w.Servers() {
		_, err := core.Nodes().PatchStatus(ctx, s.Name, []byte(`{"status":{"nodeInfo":{"kubeletVersion":"v1.34.3+acme"}}}`))
		must(t, err)
	}
	read := func(path string) []byte {
		data, err := os.ReadFile(path)
		must(t, err)
		return data
	}
	c := w.Etcd.Credentials()
	root := hostWith(t, acme{}, read(c.CAFile), read(c.CertFile), read(c.KeyFile))
	open := func(options offramp.Options) *offramp.Remover {
		options.Etcd.ProbeTimeout = etcd.MaxProbeTimeout
		r, err := offramp.Open(ctx, w.Config, options)
		must(t, err)
		t.Cleanup(func() { must(t, r.Close()) })
		return r
	}
	wantMembers := func(when string, want int, options offramp.Options) {
		t.Helper()
		if state, err := open(options).Observe(ctx); err != nil || state.Distro != "acme" || len(state.Etcd.Members) != want {
			t.Fatalf("%s: got %q with %+v, %v", when, state.Distro, state.Etcd, err)
		}
	}

	if _, err := open(offramp.Options{Etcd: etcd.Config{TLS: w.Etcd.TLS()}}).Observe(ctx); !errors.Is(err, distro.ErrUnknown) {
		t.Errorf("without its adapter: %v", err)
	}
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	wantMembers("dialled directly", 3, offramp.Options{Adapter: acme{}, Etcd: etcd.Config{TLS: w.Etcd.TLS(), Dial: dial}})

	// The certificates are where the adapter says, and so are the pods to forward to.
	options := offramp.Options{Adapter: acme{}, HostRoot: root, PortForward: true}
	wantMembers("before any pod has its label", 0, options)
	for _, s := range w.Servers() {
		_, err := core.Pods(metav1.NamespaceSystem).Patch(ctx, "etcd-"+s.Name, types.MergePatchType, []byte(`{"metadata":{"labels":{"acme":"relay"}}}`), metav1.PatchOptions{})
		must(t, err)
	}
	r := open(options)
	removes(t, w, func() (plan.Plan, error) { return r.Run(ctx, plan.Request{Host: "cp-3"}) })
}
