// Package distro finds out which distro a cluster or a host is of, and where that distro
// keeps things. It names no distro: each adapter speaks for its own.
package distro

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/membership"
)

// ErrUnknown says that no adapter recognises the cluster.
var ErrUnknown = errors.New("no control-plane Node shows which distro this is")

// Detect returns the first of the adapters that recognises one of the Nodes or, failing
// that, the other objects.
//
// With no Nodes there is nothing to recognise, but etcd can still be looked at. It then
// presumes the last adapter, whose marks must be the most general, and gives it no name.
func Detect(objects membership.Objects, adapters []membership.Adapter) (membership.Adapter, error) {
	if len(objects.Nodes) == 0 {
		return presumed{adapters[len(adapters)-1]}, nil
	}
	for _, adapter := range adapters {
		if slices.ContainsFunc(objects.Nodes, func(n corev1.Node) bool { return adapter.Recognises(&n) }) {
			return adapter, nil
		}
	}
	for _, adapter := range adapters {
		if d, _ := adapter.Describe(objects); d.Recognised { // An error comes again when it is used.
			return adapter, nil
		}
	}
	return nil, ErrUnknown
}

type presumed struct{ membership.Adapter }

func (presumed) Name() string { return "" }

// Identify sets a Remover's Adapter from the Nodes, for a caller that needs it before the
// first observation. It costs a round trip, unless the Adapter is set already.
func Identify(ctx context.Context, r *membership.Remover) error {
	if r.Adapter != nil {
		return nil
	}
	nodes, err := membership.ControlPlaneNodes(ctx, r.Cluster)
	if err != nil {
		return err
	}
	if len(nodes) == 0 {
		return ErrUnknown
	}
	r.Adapter, err = r.Detect(membership.Objects{Nodes: nodes})
	return err
}
