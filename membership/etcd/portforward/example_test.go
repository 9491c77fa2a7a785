package portforward_test

import (
	"fmt"
	"log"

	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/membership/etcd/portforward"
)

func Example() {
	workload := &rest.Config{Host: "https://workload.example:6443"}

	target := portforward.For("k3s")
	tunnel, err := portforward.New(workload, target)
	if err != nil {
		log.Fatal(err)
	}
	_ = tunnel // etcd.New(etcd.Config{Tunnel: tunnel, TLS: ...})

	fmt.Println("through the pods with", target.Proxy)
	// Output: through the pods with app=etcd-proxy
}
