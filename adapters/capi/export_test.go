package capi

var (
	EtcdTLS    = etcdTLS
	Kubeconfig = kubeconfig
)
