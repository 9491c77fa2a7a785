package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
)

// connection holds the flags that say how to reach a cluster.
type connection struct {
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
	distro     choice
	hostRoot   string

	endpoints    []string
	certificates distro.Certificates
	route        choice
	proxy        string
	probeTimeout time.Duration
	nodesOnly    bool

	hostAccess           choice
	hostShell, hostImage string

	flags *pflag.FlagSet
}

const (
	direct      = "direct"
	portForward = "port-forward"
)

func (c *connection) bind(flags *pflag.FlagSet) {
	c.flags = flags
	c.distro, c.route = oneOf("", distroNames(membership.Adapter.Name)...), oneOf("", direct, portForward)
	flags.AddFlagSet(grouped(kubernetesFlags, func(flags *pflag.FlagSet) {
		names := clientcmd.RecommendedConfigOverrideFlags("")
		names.ClusterOverrideFlags.APIServer.ShortName = "s"
		names.ClusterOverrideFlags.InsecureSkipTLSVerify = clientcmd.FlagInfo{} // TLS is always verified.
		clientcmd.BindOverrideFlags(&c.overrides, flags, names)
		flags.VisitAll(func(f *pflag.Flag) { f.Hidden = f.Name != clientcmd.FlagContext })
		flags.StringVar(&c.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default kubectl's, or else the distro's on this host)")
		flags.Var(&c.distro, "distro", "the distro (default detected from the Nodes)")
		flags.StringVar(&c.hostRoot, "host-root", "", "`folder` in which the host's files are mounted, such as /host in a debug pod")
	}))
	c.hostAccess = oneOf(hostAuto, hostAuto, hostPod, hostLocal, hostShell, hostNone)
	flags.AddFlagSet(grouped(hostFlags, func(flags *pflag.FlagSet) {
		flags.Var(&c.hostAccess, "host-access", "how to be root on a host; auto is local for this one, and else a temporary pod where that can be had")
		flags.StringVar(&c.hostShell, "host-shell", "", "shell `prefix` that runs a command as root on a host, such as 'ssh \"root@$OFFRAMP_ADDRESS\"'")
		flags.StringVar(&c.hostImage, "host-image", "", "`image` for the pod, which must be on the host already (default the pause image)")
	}))
	flags.AddFlagSet(grouped(etcdFlags, func(flags *pflag.FlagSet) {
		flags.StringSliceVar(&c.endpoints, "etcd-endpoints", nil, "`URLs` to dial directly, as for etcdctl")
		flags.StringVar(&c.certificates.CA, "etcd-cacert", "", "`file` of the CA that verifies etcd (default the distro's on this host)")
		flags.StringVar(&c.certificates.Cert, "etcd-cert", "", "client certificate `file`")
		flags.StringVar(&c.certificates.Key, "etcd-key", "", "client key `file`")
		flags.Var(&c.route, "etcd-route", "how to reach the Nodes' etcd (default direct on a control-plane host, else port-forward)")
		flags.StringVar(&c.proxy, "etcd-proxy", "", "label `selector` of pods in kube-system that relay port 2379, where etcd has no pod")
		deadlineVar(flags, &c.probeTimeout, "probe-timeout", fmt.Sprintf("how long each member has to answer (default %s)", etcd.DefaultProbeTimeout))
		flags.BoolVar(&c.nodesOnly, "nodes-only", false, "on "+annotatingDistros("or")+", do without etcd and go by the Nodes, which is weaker")
	}))
}

var errNoKubeconfig = errors.New("no kubeconfig was found; give --kubeconfig, or run offramp on a control-plane host")

// restConfig follows kubectl, and turns to the distro's own kubeconfig where kubectl has none.
func (c *connection) restConfig() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules, rules.WarnIfAllMissing = c.kubeconfig, nil, false
	exists := func(path string) bool { _, err := os.Stat(path); return err == nil }
	named := c.kubeconfig != "" || os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != ""
	if !named && !slices.ContainsFunc(rules.Precedence, exists) {
		rules.ExplicitPath = distro.Kubeconfig(c.hostRoot, c.candidates())
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &c.overrides).ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, usage(errNoKubeconfig)
	case err != nil:
		return nil, usagef("reading the kubeconfig: %w", err)
	}
	if err := kube.Check(config); err != nil {
		return nil, usagef("%w with --certificate-authority", err)
	}
	config.UserAgent = "offramp/" + version()
	return config, nil
}
