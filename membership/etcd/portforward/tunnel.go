// Package portforward reaches etcd through a cluster's API server and kubelets,
// for a caller that has no route to the hosts, such as a management cluster.
//
// A [Tunnel] is the Tunnel of an etcd.Config. It needs "get" and "create" on
// pods/portforward and, for a proxy, "list" on pods.
//
// A failed tunnel says nothing about etcd. The one exception is the kubelet's
// report that nothing listens in the etcd pod: only that error, which comes from
// Read or Write, wraps [syscall.ECONNREFUSED].
package portforward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"

	"github.com/offramp/offramp/internal/upgrade"
)

// Target says which pod leads to a Node's etcd. The zero value is the static pod
// of kubeadm and RKE2: port 2379 of kube-system/etcd-NODE.
type Target struct {
	// Namespace defaults to kube-system.
	Namespace string
	// Proxy, if set, is the label selector of pods that each relay Port to the
	// etcd of their own Node, where etcd has no pod.
	Proxy string
	// Pod, in place of Proxy, names a pod that shares the network of the Node's etcd.
	Pod func(ctx context.Context, node string) (string, error)
	// Port defaults to 2379.
	Port int
}

// Tunnel opens connections to the etcd of one cluster's Nodes. It is safe for
// concurrent use, and has nothing that needs closing.
type Tunnel struct {
	target   Target
	upgrader *upgrade.Upgrader
}

// New returns a Tunnel through the API server of config. It makes no call.
func New(config *rest.Config, target Target) (*Tunnel, error) {
	target.Namespace = cmp.Or(target.Namespace, metav1.NamespaceSystem)
	target.Port = cmp.Or(target.Port, 2379)
	if problems := validation.IsDNS1123Label(target.Namespace); problems != nil {
		return nil, fmt.Errorf("port-forward: namespace %q: %s", target.Namespace, problems[0])
	}
	if problems := validation.IsValidPortNum(target.Port); problems != nil {
		return nil, fmt.Errorf("port-forward: port %d %s", target.Port, problems[0])
	}
	if _, err := labels.Parse(target.Proxy); err != nil {
		return nil, fmt.Errorf("port-forward: proxy selector %q: %w", target.Proxy, err)
	}

	upgrader, err := upgrade.New(config)
	if err != nil {
		return nil, fmt.Errorf("port-forward: %w", err)
	}
	return &Tunnel{target: target, upgrader: upgrader}, nil
}

// Dial connects to the etcd on the named Node, over WebSocket or, if that fails,
// SPDY. ctx bounds the dial only. Closing the connection frees all that it holds.
func (t *Tunnel) Dial(ctx context.Context, node string) (net.Conn, error) {
	conn, err := t.dial(ctx, node)
	if err != nil {
		return nil, fmt.Errorf("port-forward to the etcd of Node %q: %w", node, inconclusive(cmp.Or(ctx.Err(), err)))
	}
	return conn, nil
}

func (t *Tunnel) dial(ctx context.Context, node string) (net.Conn, error) {
	if problems := validation.IsDNS1123Subdomain(node); problems != nil {
		return nil, errors.New("that is not a Node's name")
	}
	pod, err := t.pod(ctx, node)
	if err != nil {
		return nil, err
	}
	endpoint := t.upgrader.Core.RESTClient().Post().Namespace(t.target.Namespace).Resource("pods").Name(pod).SubResource("portforward").URL()
	wire, err := t.connect(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	return open(ctx, wire, t.target.Namespace+"/"+pod, t.target)
}

// connect tries WebSocket, which API servers before 1.31 and some proxies refuse, and then SPDY.
func (t *Tunnel) connect(ctx context.Context, endpoint *url.URL) (io.ReadWriteCloser, error) {
	const protocol = portforward.PortForwardProtocolV1Name
	socket, err := t.upgrader.WebSocket(ctx, endpoint, "SPDY/3.1+"+protocol)
	switch {
	case err == nil:
		return portforward.NewTunnelingConnection("offramp", socket), nil
	case ctx.Err() != nil:
		return nil, err
	}
	logr.FromContextOrDiscard(ctx).V(2).Info("Port-forward over WebSocket failed; trying SPDY", "cause", err.Error())
	return t.upgrader.SPDY(ctx, endpoint, protocol)
}

func (t *Tunnel) pod(ctx context.Context, node string) (string, error) {
	if t.target.Pod != nil {
		return t.target.Pod(ctx, node)
	}
	if t.target.Proxy == "" {
		return "etcd-" + node, nil
	}
	pods, err := t.upgrader.Core.Pods(t.target.Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: t.target.Proxy,
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String(),
		// The server's cache will do, since TLS proves what is at the far end, and
		// it answers even when etcd has no quorum.
		ResourceVersion: "0",
	})
	if err != nil {
		return "", fmt.Errorf("find its proxy pod: %w", err)
	}
	var terminating string
	for i := range pods.Items {
		switch pod := &pods.Items[i]; {
		case pod.Status.Phase != corev1.PodRunning:
		case pod.DeletionTimestamp == nil:
			return pod.Name, nil
		default:
			terminating = pod.Name
		}
	}
	if terminating == "" {
		return "", fmt.Errorf("it runs no pod in %s that matches %s", t.target.Namespace, t.target.Proxy)
	}
	return terminating, nil
}

// provesRefusal reports whether a message from the kubelet says that etcd does
// not listen. Behind a proxy it says only that the proxy does not.
func (t Target) provesRefusal(message string) bool {
	return t.Proxy == "" && strings.Contains(strings.ToLower(message), "connection refused")
}
