//go:build kubeadm && linux

// Package kubeadm tests and measures offramp on a real kubeadm cluster, which package
// harness starts in namespaces. It needs root:
//
//	make e2e-kubeadm
//	make bench-kubeadm
package kubeadm
