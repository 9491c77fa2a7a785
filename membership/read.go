package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/plan"
)

// apiServers is the EndpointSlice in which each working API server keeps its address.
var apiServers = types.NamespacedName{Namespace: metav1.NamespaceDefault, Name: "kubernetes"}

// read gathers the record, the inventory and the cluster's objects, side by side. An API
// server that is down is noted in the observation, not returned.
func (r *Remover) read(ctx context.Context, o *observation) error {
	if r.Cluster == nil {
		o.hostsErr = errors.New("no API server is configured")
		return nil
	}
	if o.scope.glances() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, o.scope.patience, r.tooSlow(o.scope.patience))
		defer cancel()
	}
	var loadErr error
	var group errgroup.Group
	group.Go(func() error {
		o.stored, o.version, loadErr = r.Store.Load(ctx)
		loadErr = orCause(ctx, loadErr)
		return nil
	})
	group.Go(func() error { return r.readHosts(ctx, o) })
	if err := group.Wait(); err != nil {
		return err
	}
	if o.loaded = loadErr == nil; o.loaded {
		return nil
	}
	if err := fmt.Errorf("reading the removal record: %w", loadErr); transient(err) {
		o.hostsErr = cmp.Or(o.hostsErr, err)
	} else {
		o.recordErr = err
	}
	return nil
}

// tooSlow says who kept a glance waiting.
func (r *Remover) tooSlow(patience time.Duration) error {
	who := cmp.Or(r.Cluster.Server(), "the API server")
	if api, ok := r.Cluster.(*API); ok && api.logIn != nil {
		who += ", or the credential plugin " + api.config.ExecProvider.Command + ","
	}
	return fmt.Errorf("%s did not answer within %s", who, patience)
}

// orCause replaces the error of a call that ctx cut short with the reason why ctx ended.
func orCause(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(context.Cause(ctx), err)
}

func (r *Remover) readHosts(ctx context.Context, o *observation) error {
	var api, others errgroup.Group
	if r.Inventory != nil {
		others.Go(func() (err error) {
			o.inventory, err = r.Inventory(ctx)
			return err
		})
	}
	var distroErr error
	others.Go(func() error {
		distroErr = r.readForDistro(ctx, o)
		return nil
	})
	api.Go(func() (err error) {
		if o.scope.everyNode {
			o.objects.Nodes, err = listNodes(ctx, r.Cluster, []metav1.ListOptions{{}})
		} else {
			o.objects.Nodes, err = ControlPlaneNodes(ctx, r.Cluster)
		}
		return orCause(ctx, err)
	})
	api.Go(func() error {
		slice, err := r.Cluster.EndpointSlice(ctx, apiServers)
		switch {
		case err == nil:
			o.objects.APIServers = slice
		case apierrors.IsForbidden(err):
			o.publishedErr = err
		case !apierrors.IsNotFound(err):
			return orCause(ctx, err)
		}
		return nil
	})
	apiErr := api.Wait()
	if err := others.Wait(); err != nil {
		return fmt.Errorf("listing the hosts: %w", err)
	}
	if lists := o.unlisted(o.scope.target); apiErr == nil && len(lists) > 0 && !o.scope.everyNode {
		var more []corev1.Node
		more, apiErr = listNodes(ctx, r.Cluster, lists)
		o.objects.Nodes = distinct(append(o.objects.Nodes, more...))
	}
	if apiErr != nil {
		return o.noteAPIError(apiErr)
	}
	return r.detect(ctx, o, distroErr)
}

// readForDistro reads what the observation's adapter needs besides Nodes.
func (r *Remover) readForDistro(ctx context.Context, o *observation) error {
	var group errgroup.Group
	o.reads = o.adapter.Reads()
	o.objects.Pods, o.objects.ConfigMaps = nil, make([]corev1.ConfigMap, len(o.reads.ConfigMaps))
	if o.reads.PodSelector != "" {
		group.Go(func() (err error) {
			o.objects.Pods, err = r.Cluster.Pods(ctx, metav1.NamespaceSystem, o.reads.PodSelector)
			return err
		})
	}
	for i, name := range o.reads.ConfigMaps {
		group.Go(func() error {
			found, err := r.Cluster.ConfigMap(ctx, name)
			if err == nil {
				o.objects.ConfigMaps[i] = *found
			} else if !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
	}
	return orCause(ctx, group.Wait())
}

// detect takes the adapter that the Nodes show. What was read beside them was read for a
// guess at it, so that and its error stand only if this adapter needs the same.
func (r *Remover) detect(ctx context.Context, o *observation, readErr error) error {
	adapter, err := r.adapterFor(o.objects)
	switch {
	case err != nil && readErr != nil:
		return o.noteAPIError(readErr) // What could not be read may have had the distro's marks.
	case err != nil:
		return err
	}
	o.adapter = adapter
	if needs := o.adapter.Reads(); needs.PodSelector != o.reads.PodSelector || !slices.Equal(needs.ConfigMaps, o.reads.ConfigMaps) {
		readErr = r.readForDistro(ctx, o)
	}
	return o.noteAPIError(readErr)
}

// noteAPIError returns a refusal, which waiting would not cure. A glance only notes that too.
func (o *observation) noteAPIError(err error) error {
	if err != nil && !transient(err) && !o.scope.glances() {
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
	before := o.hostless()
	nodes, err := listNodes(ctx, r.Cluster, []metav1.ListOptions{{}})
	if err == nil {
		o.objects.Nodes = nodes
		err = r.detect(ctx, o, nil)
	} else {
		err = o.noteAPIError(err)
	}
	if err != nil {
		return err
	}
	if err := r.assemble(ctx, o, o.state.Etcd); err != nil || o.hostless() == before {
		return err
	}
	if !slices.ContainsFunc(o.state.Etcd.Members, func(m plan.Member) bool { return m.Health == plan.Unknown }) {
		return nil
	}
	return r.update(o, r.probe(ctx, o.hints())) // A tunnel can reach the Nodes just found.
}

// hostless counts the members that match no host.
func (o *observation) hostless() int {
	matches, _ := plan.Matches(o.state) // Planning reports an invalid state.
	return len(slices.DeleteFunc(matches, func(m plan.Match) bool { return m.Host != "" || len(m.Disputed) > 0 }))
}
