package portforward_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/etcd/portforward"
	"github.com/offramp/offramp/plan"
)

// A management cluster has a workload cluster's kubeconfig and etcd certificates, and no
// route to its hosts.
func Example() {
	restConfig, err := clientcmd.BuildConfigFromFlags("", "workload.kubeconfig")
	if err != nil {
		log.Fatal(err)
	}
	etcdTLS, err := etcd.LoadTLS("ca.crt", "client.crt", "client.key")
	if err != nil {
		log.Fatal(err)
	}

	// The zero Target is the etcd pod of kubeadm and RKE2.
	tunnel, err := portforward.New(restConfig, portforward.Target{})
	if err != nil {
		log.Fatal(err)
	}
	members, err := etcd.New(etcd.Config{Tunnel: tunnel, TLS: etcdTLS})
	if err != nil {
		log.Fatal(err)
	}
	defer members.Close()

	// A Remover finds the hosts for itself, from the Nodes.
	hosts := []plan.Host{{Name: "cp-1", NodeName: "cp-1", Node: &plan.Node{}, Etcd: true}}
	seen := members.Observe(context.Background(), etcd.Hints{Hosts: func() []plan.Host { return hosts }})
	for _, m := range seen.Members {
		fmt.Println(m.Name, m.Role, m.Health)
	}
}
