// Package soak removes members from real etcd clusters while breaking them:
//
//	OFFRAMP_SOAK_REMOVALS=1000 go test -tags soak -timeout 30m -v ./test/soak
//
// Real are etcd 3.5, 3.6 and 3.7 as processes, the remover, its etcd client and the
// adapters. Kubernetes and the controllers of k3s and RKE2 are the model of package
// membershiptest. The programs are taken from $OFFRAMP_TOOLS or .bin.
//
// The environment sets the rest:
//
//	OFFRAMP_SOAK_REMOVALS  removals to finish; the default is a short slice
//	OFFRAMP_SOAK_SEED      picks every cluster, target and fault; the default is 1
//	OFFRAMP_SOAK_LANES     the most clusters at once, each needing up to 1 GB of disk
//	OFFRAMP_SOAK_CLUSTER   runs only the cluster of that number, and prints its journal
//
// A seed repeats the choices, but not etcd's elections or the order in which racing
// removers run.
package soak
