package capi

var Kubeconfig = kubeconfig
