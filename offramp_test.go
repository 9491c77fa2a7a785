package offramp_test

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp"
	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/internal/testing/pki"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// nowhere is never called: Open waits for no server.
func nowhere() *rest.Config { return &rest.Config{Host: "https://127.0.0.1:1"} }

// acme is a fourth distro, all in one place.
type acme struct{}

func (acme) Name() string            { return "acme" }
func (acme) Traits() plan.Traits     { return plan.Traits{} }
func (acme) Reads() membership.Reads { return membership.Reads{} }

func (acme) Recognises(n *corev1.Node) bool {
	return strings.HasSuffix(n.Status.NodeInfo.KubeletVersion, "+acme")
}

func (acme) Describe(objects membership.Objects) (d membership.Description, _ error) {
	for i := range objects.Nodes {
		host := membership.HostOf(&objects.Nodes[i])
		host.Etcd = host.APIServer
		d.Hosts = append(d.Hosts, host)
	}
	return d, nil
}

func (acme) Layout() distro.Layout {
	return distro.Layout{Etcd: distro.Certificates{CA: "/acme/ca", Cert: "/acme/cert", Key: "/acme/key"}, EtcdProxy: "acme=relay"}
}

// hostWith returns the root of a host that has these where the adapter says.
func hostWith(t *testing.T, adapter membership.Adapter, ca, cert, key []byte) string {
	root, files := t.TempDir(), distro.LayoutOf(adapter).Etcd
	for path, data := range map[string][]byte{files.CA: ca, files.Cert: cert, files.Key: key} {
		must(t, os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o700))
		must(t, os.WriteFile(filepath.Join(root, path), data, 0o600))
	}
	return root
}

type noTunnel struct{ etcd.Tunnel }

func TestMisconfigurationNamesTheField(t *testing.T) {
	insecure, secure := nowhere(), &tls.Config{MinVersion: tls.VersionTLS12}
	insecure.Insecure = true
	junk := []byte("junk")
	for _, c := range []struct {
		want    string
		config  *rest.Config
		options offramp.Options
	}{
		{"config is nil", nil, offramp.Options{}},
		{"config is nil", nil, offramp.Options{Etcd: etcd.Config{TLS: secure}}},
		{"config: the kubeconfig does not verify", insecure, offramp.Options{}},
		{"Options.Drain", nowhere(), offramp.Options{Drain: drain.Options{Concurrency: -1}}},
		{"Options.Etcd", nowhere(), offramp.Options{Etcd: etcd.Config{Endpoints: []string{"ftp://127.0.0.1"}}}},
		{"Options.Etcd", nowhere(), offramp.Options{Etcd: etcd.Config{TLS: &tls.Config{InsecureSkipVerify: true}}}},
		{"Options.Etcd has a Tunnel but no TLS", nowhere(), offramp.Options{Etcd: etcd.Config{Tunnel: noTunnel{}}}},
		{"Options.PortForward", nowhere(), offramp.Options{PortForward: true, Etcd: etcd.Config{Endpoints: []string{"127.0.0.1"}}}},
		{"Options.HostRoot", nowhere(), offramp.Options{Adapter: acme{}, HostRoot: hostWith(t, acme{}, junk, junk, junk)}},
	} {
		if _, err := offramp.Open(t.Context(), c.config, c.options); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestAControlPlaneHostIsKnownByItsDistrosFiles(t *testing.T) {
	ca, err := pki.NewCA("etcd")
	must(t, err)
	for _, adapter := range offramp.Adapters() {
		root := hostWith(t, adapter, ca.Cert, ca.Cert, ca.Key)
		for name, c := range map[string]struct {
			options     offramp.Options
			etcd, local bool
		}{
			"on the host":      {offramp.Options{HostRoot: root}, true, true},
			"by port-forward":  {offramp.Options{HostRoot: root, PortForward: true}, true, false},
			"another distro's": {offramp.Options{HostRoot: root, Adapter: acme{}}, false, false},
			"with no HostRoot": {offramp.Options{}, false, false},
		} {
			r, err := offramp.Open(t.Context(), nowhere(), c.options)
			must(t, err)
			if (r.Etcd != nil) != c.etcd || (r.LocalEtcd != nil) != c.local {
				t.Errorf("%s, %s: Etcd is %v and LocalEtcd %v", adapter.Name(), name, r.Etcd, r.LocalEtcd)
			}
			must(t, r.Close())
		}
	}
}

// detecting returns a modelled cluster's remover, with Open's detection in place of its adapter.
func detecting(t *testing.T, c *membershiptest.Cluster) *membership.Remover {
	opened, err := offramp.Open(t.Context(), nowhere(), offramp.Options{})
	must(t, err)
	must(t, opened.Close())
	r := c.Remover()
	r.Adapter, r.Detect = nil, opened.Detect
	return r
}

func TestEveryDistroIsDetected(t *testing.T) {
	for name, d := range membershiptest.Distros() {
		c := membershiptest.ForTest(t, membershiptest.Options{Distro: d, APIOnly: 1})
		for _, host := range []string{"cp-1", "api-1"} {
			if got, err := distro.Detect(membership.Objects{Nodes: []corev1.Node{*c.Node(host)}}, offramp.Adapters()); err != nil || got.Name() != d.Adapter.Name() {
				t.Errorf("%s of %s gave %v, %v", host, name, got, err)
			}
		}
		state, err := detecting(t, c).Observe(t.Context())
		if _, tidies := d.Adapter.(membership.Tidier); err != nil || state.Distro != d.Adapter.Name() || state.KeepsNames != tidies {
			t.Errorf("%s: got %q, KeepsNames %t, %v", name, state.Distro, state.KeepsNames, err)
		}
		if p, err := detecting(t, c).Run(t.Context(), plan.Request{Host: "cp-3"}); err != nil || p.Reason != plan.Removed || len(c.Violations()) > 0 {
			t.Errorf("%s: got %v, %v, %v", name, p, err, c.Violations())
		}
	}
	if got, err := distro.Detect(membership.Objects{Nodes: []corev1.Node{{}}}, offramp.Adapters()); err == nil {
		t.Errorf("a bare Node gave %v", got)
	}
}

func TestKubeadmIsKnownByItsMarks(t *testing.T) {
	for name, c := range map[string]struct {
		version, image string
		annotations    map[string]string
		configured     bool
		kubeadm        bool
	}{
		"a vendor's build with kubeadm-config": {version: "v1.34.1+vmware.1", configured: true, kubeadm: true},
		"a vendor's build with the annotation": {version: "v1.30.1+vmware.1", annotations: map[string]string{"kubeadm.alpha.kubernetes.io/cri-socket": "unix:///run/containerd/containerd.sock"}, kubeadm: true},
		"k0s":                                  {version: "v1.34.1+k0s"},
		"Talos":                                {version: "v1.34.1", image: "Talos (v1.11.2)"},
	} {
		d := membershiptest.Kubeadm()
		d.Register = func(node *corev1.Node, _, _ string) {
			node.Annotations, node.Status.NodeInfo = c.annotations, corev1.NodeSystemInfo{KubeletVersion: c.version, OSImage: c.image}
		}
		if !c.configured {
			d.Configure = nil
		}
		cluster := membershiptest.ForTest(t, membershiptest.Options{Distro: d})
		// Naming the distro is no way round it.
		for _, r := range []*membership.Remover{cluster.Remover(), detecting(t, cluster)} {
			if p, _, err := r.Plan(t.Context(), plan.Request{Host: "cp-3"}); (err == nil && p.Verdict == plan.Proceed) != c.kubeadm {
				t.Errorf("%s: got %v, %v", name, p, err)
			}
		}
	}
}

func TestREADMEShowsTheCompiledExample(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	must(t, err)
	source, err := os.ReadFile("example_test.go")
	must(t, err)
	_, shown, _ := strings.Cut(string(readme), "```go\n")
	unindented := strings.ReplaceAll(string(source), "\n\t", "\n")
	if shown, _, _ = strings.Cut(shown, "```"); shown == "" || !strings.Contains(unindented, shown) {
		t.Errorf("the README's embedding is not in example_test.go:\n%s", shown)
	}
}
