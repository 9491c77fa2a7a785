package etcdtest_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
)

// etcd's own check counts a frozen member as healthy, and so accepts a removal that
// leaves the cluster without a quorum.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	cluster, err := etcdtest.New(ctx, etcdtest.Options{Names: []string{"a", "b", "c"}})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	if err := cluster.Settle(ctx); err != nil {
		log.Fatal(err)
	}
	if err := cluster.MoveLeader(ctx, cluster.ID("a")); err != nil {
		log.Fatal(err)
	}

	cluster.Freeze(cluster.ID("b"))
	fmt.Println("remove c:", cluster.Remove(ctx, cluster.ID("c")))

	brief, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	fmt.Println("write:", cluster.Put(brief, "key", "value"))
	// Output:
	// remove c: <nil>
	// write: context deadline exceeded
}
