package membership_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"time"

	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

func remove(ctx context.Context, config *rest.Config, etcdTLS *tls.Config, node string) (plan.Plan, error) {
	api, err := membership.Connect(config)
	if err != nil {
		return plan.Plan{}, err
	}
	defer api.Close()
	members, err := etcd.New(etcd.Config{TLS: etcdTLS})
	if err != nil {
		return plan.Plan{}, err
	}
	defer members.Close()
	drainer, err := drain.New(api.Config(), drain.Options{})
	if err != nil {
		return plan.Plan{}, err
	}
	r := membership.Remover{Adapter: kubeadm.New(), Cluster: api, Store: api.Store(), Etcd: members, Drainer: drainer}
	return r.Run(ctx, plan.Request{Host: node}) // Stop the host only if the plan has HostMayStop.
}

// This wires a Remover by hand, which offramp.Open otherwise does, and removes cp-3 from
// the cluster that the program runs in.
func Example() {
	config, err := rest.InClusterConfig()
	if err != nil {
		panic(err)
	}
	const pki = "/etc/kubernetes/pki/etcd/"
	etcdTLS, err := etcd.LoadTLS(pki+"ca.crt", pki+"healthcheck-client.crt", pki+"healthcheck-client.key")
	if err != nil {
		panic(err)
	}
	fmt.Println(remove(context.Background(), config, etcdTLS, "cp-3"))
}

// A controller calls Step from its reconciler, and stops the host itself.
func ExampleRemover_Step() {
	cluster, _ := membershiptest.New(membershiptest.Options{Distro: membershiptest.K3s(membershiptest.ClearsRequest)})
	remover := cluster.Remover()
	remover.StopHost = nil

	req := plan.Request{Host: "cp-2"}
	for {
		p, err := remover.Step(context.Background(), req)
		if fmt.Println(p.Verdict, p.Reason); err != nil || p.Verdict == plan.Done {
			return
		}
		if p.HostMayStop && !req.HostStopped {
			cluster.StopHost("cp-2")
			req.HostStopped = true
		}
		cluster.Advance(max(p.RetryAfter, time.Second))
	}
	// Output:
	// Wait AwaitingRemoval
	// Wait HostNotStopped
	// Wait NodeNotGone
	// Done Removed
}
