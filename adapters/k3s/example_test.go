package k3s_test

import (
	"context"
	"fmt"

	"github.com/offramp/offramp/adapters/k3s"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// On k3s, even one of two voters is removed by annotation.
func ExampleNew() {
	cluster, _ := membershiptest.New(membershiptest.Options{Distro: membershiptest.K3s(membershiptest.ClearsRequest), Servers: 2})
	remover := cluster.Remover()
	remover.Adapter = k3s.New()

	p, _, _ := remover.Plan(context.Background(), plan.Request{Host: "cp-2", SkipDrain: true})
	fmt.Println(p.Steps[0].Kind)
	// Output: RequestRemoval
}
