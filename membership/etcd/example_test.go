package etcd_test

import (
	"context"
	"fmt"
	"time"

	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
)

func Example() {
	ctx := context.Background()
	cluster, err := etcdtest.New(ctx, etcdtest.Options{Names: []string{"cp-1"}, TLS: true})
	if err != nil {
		panic(err)
	}
	defer cluster.Close()

	client, err := etcd.New(etcd.Config{Endpoints: cluster.Endpoints(), TLS: cluster.TLS(), ProbeTimeout: 10 * time.Second})
	if err != nil {
		panic(err)
	}
	defer client.Close()
	for _, m := range client.Observe(ctx, etcd.Hints{}).Members {
		fmt.Println(m.Name, m.Role, m.Health)
	}
	// Output: cp-1 voter healthy
}
