// Package bench measures offramp's work on etcd beside etcdctl's, in one run:
//
//	go test -tags e2e -run '^$' -bench . -benchtime 1x ./test/bench
//
// The members are etcd 3.6 processes with mutual TLS and fsync. A real kube-apiserver,
// on an etcd of its own, holds the Nodes of a kubeadm cluster and the record. Everything
// is measured twice, the second time with 50 ms of round trip to every server, and the
// difference gives the number of sequential round trips.
//
// etcd-3.6 and etcdctl are taken from $OFFRAMP_TOOLS or .bin, the command from
// $OFFRAMP_BIN or the same folder, and kube-apiserver from $KUBEBUILDER_ASSETS.
package bench
