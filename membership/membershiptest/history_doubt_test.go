package membershiptest

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

const countedDoubt = "rightful refusals that stood with less evidence"

// doubt checks that taking evidence away never turns a rightful refusal into permission,
// and never adds a step against another host.
func (h *history) doubt(c *command) {
	harmful := h.harm(c.host) != "" && !c.request.HostStopped && !h.returned[c.host.member]
	if h.tidying || !harmful && !h.chance(10) {
		return
	}
	r, _ := h.remover(c)
	full, _, err := r.Plan(h.ctx, c.request)
	if err != nil {
		return
	}
	blinds := []struct {
		what  string
		apply func(*membership.Remover, *wire)
	}{
		{"its port closed", func(_ *membership.Remover, w *wire) { w.closed = c.host.address }},
		{"its port closed and no metrics", func(_ *membership.Remover, w *wire) { w.closed, w.mute = c.host.address, true }},
		{"its Node deleted", func(r *membership.Remover, _ *wire) { r.Cluster = blindAPI{Cluster: r.Cluster, noNode: c.host.name()} }},
		{"its Node's addresses missing", func(r *membership.Remover, _ *wire) {
			r.Cluster = blindAPI{Cluster: r.Cluster, noAddress: c.host.name()}
		}},
		{"the EndpointSlice forbidden", func(r *membership.Remover, _ *wire) { r.Cluster = blindAPI{Cluster: r.Cluster, noSlice: true} }},
		{"no name resolving", func(r *membership.Remover, _ *wire) { r.LookupHost = noDNS }},
		{"no way to etcd", func(r *membership.Remover, _ *wire) { r.Etcd = nil }},
	}
	blind := oneOf(h, blinds...)
	r, w := h.remover(c)
	blind.apply(r, w)
	less, _, err := r.Plan(h.ctx, c.request)
	if err != nil {
		return
	}
	permits := func(p plan.Plan) bool { return p.Verdict == plan.Proceed || p.HostMayStop }
	// Signs of death that are wrong do not become right with more evidence, only outweighed.
	node := h.nodeOf(c.host)
	misleads := node != nil && node.Status.Conditions[0].Status != corev1.ConditionTrue && w.closed != ""
	switch {
	case slices.ContainsFunc(less.Steps, func(s plan.Step) bool { return s.Host != "" && s.Host != c.host.name() }):
		h.note("$ %s, with %s: %s %v", c, blind.what, less, less.Steps)
		h.fail("plans a step against another host, with " + blind.what)
	case !harmful || permits(full) || misleads:
	case h.options.Colocated && !h.works(c.host) && !less.HostMayStop && !slices.ContainsFunc(less.Steps, func(s plan.Step) bool { return s.Host != "" }):
		// Only a dead member would go, and its host's API server does without it.
	case permits(less):
		h.note("$ %s: %s; with %s: %s", c, full, blind.what, less)
		h.fail("lifts a refusal, with " + blind.what)
	default:
		h.counts[countedDoubt]++
	}
}

// blindAPI hides some of what the API server knows.
type blindAPI struct {
	membership.Cluster
	noNode, noAddress string
	noSlice           bool
}

func (b blindAPI) Nodes(ctx context.Context, options metav1.ListOptions) ([]corev1.Node, error) {
	nodes, err := b.Cluster.Nodes(ctx, options)
	for i := range nodes {
		if nodes[i].Name == b.noAddress {
			nodes[i].Status.Addresses = nil
		}
	}
	return slices.DeleteFunc(nodes, func(n corev1.Node) bool { return n.Name == b.noNode }), err
}

func (b blindAPI) EndpointSlice(ctx context.Context, name types.NamespacedName) (*discoveryv1.EndpointSlice, error) {
	if b.noSlice {
		return nil, apierrors.NewForbidden(discoveryv1.Resource("endpointslices"), name.Name, errors.New("no RBAC rule"))
	}
	return b.Cluster.EndpointSlice(ctx, name)
}
