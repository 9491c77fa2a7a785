package rke2_test

import (
	"context"
	"fmt"

	"github.com/offramp/offramp/adapters/rke2"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// On RKE2 the removal annotation would stop one of two voters, so that member goes by ID.
func ExampleNew() {
	cluster, _ := membershiptest.New(membershiptest.Options{Distro: membershiptest.RKE2(membershiptest.ClearsRequest), Servers: 2})
	remover := cluster.Remover()
	remover.Adapter = rke2.New()

	p, _, _ := remover.Plan(context.Background(), plan.Request{Host: "cp-2", SkipDrain: true})
	fmt.Println(p.Steps[0].Kind, p.Steps[1].Kind)
	// Output: AddPlaceholder RemoveMember
}
