// Package k3s adapts offramp to k3s.
//
// Members are removed by annotating their Node, and by ID where that cannot work or is
// not acted on. A removed server joins again if it restarts, so a removal is not
// finished until its host is stopped.
package k3s

import (
	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/membership"
)

// New returns the adapter.
func New() membership.Adapter { return k3sfamily.Adapter{Program: k3sfamily.K3s} }
