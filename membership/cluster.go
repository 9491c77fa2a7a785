package membership

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/kube"
)

// Cluster is the Kubernetes API of the cluster that hosts leave. [*API] implements it.
// Errors are those of k8s.io/apimachinery/pkg/api/errors.
type Cluster interface {
	// Nodes lists the Nodes that the options' label and field selectors pick. Like the
	// other reads, it must not answer from a stale cache.
	Nodes(context.Context, metav1.ListOptions) ([]corev1.Node, error)
	Pods(ctx context.Context, namespace, labelSelector string) ([]corev1.Pod, error)
	ConfigMap(context.Context, types.NamespacedName) (*corev1.ConfigMap, error)
	EndpointSlice(context.Context, types.NamespacedName) (*discoveryv1.EndpointSlice, error)

	// UpdateConfigMap replaces the ConfigMap only if it still has that resource version.
	UpdateConfigMap(context.Context, *corev1.ConfigMap) error
	PatchNode(ctx context.Context, name string, kind types.PatchType, patch []byte) error
	// DeleteNode deletes the Node only if it has that UID.
	DeleteNode(ctx context.Context, name string, uid types.UID) error

	// Server is the URL that is connected to, or "" if it cannot be a single host.
	Server() string
	// Redial drops open connections. One that a balancer sent to a removed member's
	// API server stays open and stops answering.
	Redial()
	// Await returns when the Node has changed, the limit has passed or ctx has ended.
	// The Node may be nil.
	Await(ctx context.Context, node *corev1.Node, limit time.Duration)
}

// ControlPlaneNodes lists the Nodes that have a control-plane or etcd role, by name.
func ControlPlaneNodes(ctx context.Context, cluster Cluster) ([]corev1.Node, error) {
	// A selector cannot say "or", so these three split the Nodes between them.
	return listNodes(ctx, cluster, []metav1.ListOptions{
		{LabelSelector: kube.ControlPlaneLabel},
		{LabelSelector: kube.EtcdLabel + ",!" + kube.ControlPlaneLabel},
		{LabelSelector: kube.MasterLabel + ",!" + kube.ControlPlaneLabel + ",!" + kube.EtcdLabel},
	})
}

func listNodes(ctx context.Context, cluster Cluster, lists []metav1.ListOptions) ([]corev1.Node, error) {
	var group errgroup.Group
	found := make([][]corev1.Node, len(lists))
	for i, options := range lists {
		group.Go(func() (err error) {
			found[i], err = cluster.Nodes(ctx, options)
			return err
		})
	}
	err := group.Wait()
	return distinct(slices.Concat(found...)), err
}

// distinct sorts Nodes by name, and drops those that a label change put in two lists.
func distinct(nodes []corev1.Node) []corev1.Node {
	slices.SortStableFunc(nodes, func(a, b corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(nodes, func(a, b corev1.Node) bool { return a.Name == b.Name })
}

// transient reports whether the same call may well succeed a little later.
func transient(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		code := status.Status().Code
		return code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
	}
	var untrusted *tls.CertificateVerificationError
	return !errors.As(err, &untrusted) && !errors.Is(err, errUnreadable) && !errors.Is(err, drain.ErrAnnotation)
}
