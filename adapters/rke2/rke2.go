// Package rke2 adapts offramp to RKE2.
//
// It works as for k3s, except that RKE2 stops a server's etcd as soon as its Node is
// annotated. Where the cluster cannot spare that voter, the member is removed by ID.
package rke2

import (
	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/membership"
)

// New returns the adapter.
func New() membership.Adapter { return adapter{k3sfamily.Adapter{Program: k3sfamily.RKE2}} }

type adapter struct{ k3sfamily.Adapter }

func (a adapter) Layout() distro.Layout {
	layout := a.CommonLayout("https://docs.rke2.io/datastore/backup_restore")
	layout.Title = "RKE2"
	return layout
}
