package membership

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/plan"
)

// apiServers is the EndpointSlice in which each working API server keeps its address.
var apiServers = types.NamespacedName{Namespace: metav1.NamespaceDefault, Name: "kubernetes"}

// readHosts reads Kubernetes and the inventory. An API server that is down is noted, not returned.
func (r *Remover) readHosts(ctx context.Context, o *observation) error {
	s := o.scope
	var api, inventory errgroup.Group
	if r.Inventory != nil {
		inventory.Go(func() (err error) {
			o.inventory, err = r.Inventory(ctx)
			return err
		})
	}
	api.Go(func() (err error) {
		if s.everyNode {
			o.objects.Nodes, err = listNodes(ctx, r.Cluster, []metav1.ListOptions{{}})
		} else {
			o.objects.Nodes, err = ControlPlaneNodes(ctx, r.Cluster)
		}
		return err
	})
	api.Go(func() error {
		slice, err := r.Cluster.EndpointSlice(ctx, apiServers)
		switch {
		case err == nil:
			o.objects.APIServers = slice
		case apierrors.IsForbidden(err):
			o.publishedErr = err
		case !apierrors.IsNotFound(err):
			return err
		}
		return nil
	})
	reads := r.Adapter.Reads()
	if reads.PodSelector != "" {
		api.Go(func() (err error) {
			o.objects.Pods, err = r.Cluster.Pods(ctx, metav1.NamespaceSystem, reads.PodSelector)
			return err
		})
	}
	o.objects.ConfigMaps = make([]corev1.ConfigMap, len(reads.ConfigMaps))
	for i, name := range reads.ConfigMaps {
		api.Go(func() error {
			found, err := r.Cluster.ConfigMap(ctx, name)
			if err == nil {
				o.objects.ConfigMaps[i] = *found
			} else if !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
	}
	apiErr := api.Wait()
	if err := inventory.Wait(); err != nil {
		return fmt.Errorf("listing the hosts: %w", err)
	}
	if lists := o.unlisted(s.target); apiErr == nil && len(lists) > 0 && !s.everyNode {
		var more []corev1.Node
		more, apiErr = listNodes(ctx, r.Cluster, lists)
		o.objects.Nodes = distinct(append(o.objects.Nodes, more...))
	}
	return o.noteAPIError(apiErr)
}

func (o *observation) noteAPIError(err error) error {
	if err != nil && !transient(err) {
		return fmt.Errorf("reading the cluster: %w", err)
	}
	o.hostsErr = err
	return nil
}

// unlisted asks by name for the Nodes that matter and had no role label, as is the
// case for a while during a join.
func (o *observation) unlisted(target string) []metav1.ListOptions {
	var names []string
	for _, h := range o.inventory {
		isTarget := strings.EqualFold(h.Name, target)
		if isTarget {
			target = ""
		}
		if h.Etcd || h.APIServer || isTarget {
			names = append(names, h.NodeName)
		}
	}
	var lists []metav1.ListOptions
	for _, name := range append(names, strings.ToLower(target)) {
		if name != "" && o.nodeNamed(name) == nil {
			lists = append(lists, byName(name))
		}
	}
	return lists
}

// widen reads every Node, workers too, unless that has been done.
func (r *Remover) widen(ctx context.Context, o *observation) error {
	if o.scope.everyNode || !o.state.HostsKnown {
		return nil
	}
	o.scope.everyNode = true
	before := o.unclaimed()
	nodes, err := listNodes(ctx, r.Cluster, []metav1.ListOptions{{}})
	if err == nil {
		o.objects.Nodes = nodes
	}
	if err := cmp.Or(o.noteAPIError(err), r.assemble(ctx, o, o.state.Etcd)); err != nil || o.unclaimed() == before {
		return err
	}
	if !slices.ContainsFunc(o.state.Etcd.Members, func(m plan.Member) bool { return m.Health == plan.Unknown }) {
		return nil
	}
	return r.update(o, r.probe(ctx, o.hints())) // A tunnel can reach the Nodes just found.
}

func (o *observation) unclaimed() int {
	matches, _ := plan.Matches(o.state) // Planning reports an invalid state.
	return len(slices.DeleteFunc(matches, func(m plan.Match) bool { return m.Host != "" || len(m.Disputed) > 0 }))
}
