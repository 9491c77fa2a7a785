// Package rke2 adapts offramp to RKE2.
//
// It works as for k3s, except that RKE2 stops a server's etcd as soon as its Node is
// annotated. Where the cluster cannot spare that voter, the member is removed by ID.
package rke2

import (
	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/membership"
)

// New returns the adapter.
func New() membership.Adapter { return k3sfamily.Adapter{Program: k3sfamily.RKE2} }
