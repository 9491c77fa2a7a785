package offramp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/etcd/portforward"
	"github.com/offramp/offramp/membership/host"
)

const (
	// nextHostAfter is how long one host has before another is asked too. A Node stays Ready
	// for most of a minute after its host has died.
	nextHostAfter = 3 * time.Second
	// relaysWithin is how much longer than for the certificate it waits for relays. One that is later is waited for when it is dialled.
	relaysWithin = 5 * time.Second
)

// relay is a [host.Access] that can lead a port-forward to a host's own ports, as [*host.Pod] can.
type relay interface {
	Relay(ctx context.Context, node *corev1.Node) (pod string, err error)
}

// ReachEtcd gives a Remover that has no Etcd one, for a caller that has only a kubeconfig. It reads
// etcd's client certificate from a control-plane host into memory, through the access. Where etcd has
// no pod to forward to, as on k3s, a [*host.Pod] then serves as the relay, and must outlive the Remover.
//
// Call it before the Remover is shared. Its error wraps [membership.ErrNoEtcd] if no Node has a certificate.
func (r *Remover) ReachEtcd(ctx context.Context, access host.Access) error {
	if r.Etcd != nil {
		return nil
	}
	if r.Cluster == nil {
		return errNoConfig
	}
	objects, adapter, err := r.servers(ctx)
	if err != nil {
		return err
	}
	layout := distro.LayoutOf(adapter)
	files := map[string]distro.Certificates{}
	nodes := slices.DeleteFunc(objects.Nodes, func(node corev1.Node) bool {
		if layout.EtcdOn != nil {
			files[node.Name] = layout.EtcdOn(&node, objects.Pods)
		}
		c := files[node.Name]
		return c.CA == "" || c.Cert == "" || c.Key == ""
	})
	if len(nodes) == 0 {
		return fmt.Errorf("%w, and no Node shows where its host keeps a certificate for it", membership.ErrNoEtcd)
	}
	slices.SortStableFunc(nodes, func(a, b corev1.Node) int { return cmp.Compare(readingOrder(&a), readingOrder(&b)) })

	c := r.options.Etcd
	relay, relays := access.(relay)
	needsRelay := layout.EtcdProxy != ""
	direct := (c.Dial != nil || host.IsHere(&nodes[0]) || needsRelay && !relays) && !r.options.PortForward
	switch {
	case direct:
	case needsRelay && relays:
		defer startRelays(ctx, relay, nodes)()
		if c.Tunnel, err = r.relayTunnel(relay); err != nil {
			return err
		}
	default:
		c.Tunnel = r.portForward(r.config)
	}
	pem, err := readFromAny(ctx, access, nodes, files)
	if err != nil {
		return fmt.Errorf("reading etcd's client certificate: %w", err)
	}
	if c.TLS, err = etcd.ParseTLS(pem[0], pem[1], pem[2]); err != nil {
		return err
	}
	r.Etcd, err = r.etcdClient(c)
	return err
}

// servers reads the control-plane Nodes and what the adapter needs of their pods.
func (r *Remover) servers(ctx context.Context) (objects membership.Objects, adapter membership.Adapter, err error) {
	if objects.Nodes, err = membership.ControlPlaneNodes(ctx, r.Cluster); err != nil {
		return objects, nil, err
	}
	if adapter = r.Adapter; adapter == nil {
		if adapter, err = r.Detect(objects); errors.Is(err, distro.ErrUnknown) {
			adapter, err = r.Detect(membership.Objects{}) // Its marks may be on other objects, which an observation reads.
		}
	}
	if err == nil && adapter.Reads().PodSelector != "" {
		objects.Pods, err = r.Cluster.Pods(ctx, metav1.NamespaceSystem, adapter.Reads().PodSelector)
	}
	return objects, adapter, err
}

// readingOrder puts this machine first, and a host that is down or leaving last.
func readingOrder(node *corev1.Node) int {
	switch {
	case host.IsHere(node):
		return 0
	case !kube.NodeReady(node):
		return 3
	case node.Spec.Unschedulable:
		return 2
	}
	return 1
}

// readFromAny asks one host after another, and returns the first answer or else the first host's error.
func readFromAny(ctx context.Context, access host.Access, nodes []corev1.Node, files map[string]distro.Certificates) ([][]byte, error) {
	type answer struct {
		pem [][]byte
		err error
	}
	ctx, cancel := context.WithCancel(ctx)
	var readers sync.WaitGroup
	defer readers.Wait()
	defer cancel()
	answers := make(chan answer, len(nodes))
	var firstErr error
	for asked, failed := 0, 0; failed < len(nodes); {
		var late <-chan time.Time
		if asked < len(nodes) {
			node := &nodes[asked]
			readers.Add(1)
			go func() {
				defer readers.Done()
				c := files[node.Name]
				pem, err := host.ReadFiles(ctx, access, node, c.CA, c.Cert, c.Key)
				if err != nil {
					err = fmt.Errorf("on %s: %w", node.Name, err)
				}
				answers <- answer{pem, err}
			}()
			// Only pods overlap. Two of ssh could each ask for a password.
			if _, byPod := access.(relay); byPod {
				late = time.After(nextHostAfter)
			}
			asked++
		}
		select {
		case a := <-answers:
			if a.err == nil {
				return a.pem, nil
			}
			failed, firstErr = failed+1, cmp.Or(firstErr, a.err)
		case <-late:
		}
	}
	return nil, firstErr
}

// startRelays starts one on each Node, since a probe of etcd would not wait for that.
func startRelays(ctx context.Context, relay relay, nodes []corev1.Node) (wait func()) {
	ctx, cancel := context.WithCancel(ctx)
	var starts sync.WaitGroup
	for i := range nodes {
		starts.Add(1)
		go func() {
			defer starts.Done()
			_, _ = relay.Relay(ctx, &nodes[i]) // A dial tries again, and reports the error.
		}()
	}
	return func() {
		defer cancel()
		defer time.AfterFunc(relaysWithin, cancel).Stop()
		starts.Wait()
	}
}

func (r *Remover) relayTunnel(relay relay) (etcd.Tunnel, error) {
	return portforward.New(r.config, portforward.Target{Pod: func(ctx context.Context, name string) (string, error) {
		nodes, err := r.Cluster.Nodes(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()})
		if len(nodes) == 0 {
			return "", cmp.Or(err, errors.New("it has been deleted"))
		}
		return relay.Relay(ctx, &nodes[0])
	}})
}
