package offramp_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/offramp/offramp"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

func remove(ctx context.Context, config *rest.Config, etcdTLS *tls.Config, node string) (plan.Plan, error) {
	r, err := offramp.Open(ctx, config, offramp.Options{Etcd: etcd.Config{TLS: etcdTLS}})
	if err != nil {
		return plan.Plan{}, err
	}
	defer r.Close()
	return r.Run(ctx, plan.Request{Host: node}) // Stop the host only if the plan has HostMayStop.
}

// This removes cp-3, given a kubeconfig and a client certificate for etcd.
func Example() {
	config, err := clientcmd.BuildConfigFromFlags("", "kubeconfig")
	if err != nil {
		log.Fatal(err)
	}
	etcdTLS, err := etcd.LoadTLS("ca.crt", "client.crt", "client.key")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(remove(context.Background(), config, etcdTLS, "cp-3"))
}

func removeWithKubeconfig(ctx context.Context, config *rest.Config, node string) (plan.Plan, error) {
	pod, err := host.NewPod(config, host.PodOptions{})
	if err != nil {
		return plan.Plan{}, err
	}
	defer pod.Close()
	r, err := offramp.Open(ctx, config, offramp.Options{})
	if err != nil {
		return plan.Plan{}, err
	}
	defer r.Close()
	if err := r.ReachEtcd(ctx, pod); err != nil {
		return plan.Plan{}, err
	}
	r.Host = pod
	return r.Run(ctx, plan.Request{Host: node, StopServices: true})
}

// This removes cp-3 without its clients noticing, and stops its services, given only a kubeconfig.
func ExampleRemover_ReachEtcd() {
	config, err := clientcmd.BuildConfigFromFlags("", "kubeconfig")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(removeWithKubeconfig(context.Background(), config, "cp-3"))
}

// With no API server, a Remover can still say how etcd stands.
func ExampleOpen() {
	ctx := context.Background()
	cluster, err := etcdtest.New(ctx, etcdtest.Options{TLS: true})
	if err != nil {
		panic(err)
	}
	defer cluster.Close()

	options := offramp.Options{Etcd: etcd.Config{Endpoints: cluster.Endpoints(), TLS: cluster.TLS(), ProbeTimeout: 10 * time.Second}}
	r, err := offramp.Open(ctx, nil, options)
	if err != nil {
		panic(err)
	}
	defer r.Close()
	state, _, err := r.Glance(ctx, time.Second)
	fmt.Println(len(state.Etcd.Members), "members;", state.HostsProblem, err)
	// Output: 3 members; no API server is configured <nil>
}
