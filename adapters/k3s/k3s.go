// Package k3s adapts offramp to k3s.
//
// Members are removed by annotating their Node, and by ID where that cannot work or is
// not acted on. A removed server joins again if it restarts, so a removal is not
// finished until its host is stopped. Where that would cost quorum, a placeholder keeps it out.
package k3s

import (
	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/membership"
)

// New returns the adapter.
func New() membership.Adapter { return adapter{k3sfamily.Adapter{Program: k3sfamily.K3s}} }

type adapter struct{ k3sfamily.Adapter }

func (a adapter) Layout() distro.Layout {
	layout := a.CommonLayout("https://docs.k3s.io/datastore/backup-restore")
	// k3s runs etcd in its own process. Cluster API's k3s provider installs these pods to reach it.
	layout.EtcdProxy = "app=etcd-proxy"
	return layout
}
