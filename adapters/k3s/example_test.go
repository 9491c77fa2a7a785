package k3s_test

import (
	"context"
	"fmt"

	"github.com/offramp/offramp/adapters/k3s"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// On k3s a member is removed by annotation. Of two, a placeholder first keeps its server from returning.
func ExampleNew() {
	for _, servers := range []int{3, 2} {
		cluster, _ := membershiptest.New(membershiptest.Options{Distro: membershiptest.K3s(membershiptest.ClearsRequest), Servers: servers})
		remover := cluster.Remover()
		remover.Adapter = k3s.New()

		p, _, _ := remover.Plan(context.Background(), plan.Request{Host: "cp-2", SkipDrain: true})
		fmt.Println(p.Steps[0].Kind, p.Steps[1].Kind)
	}
	// Output:
	// RequestRemoval VerifyAbsent
	// AddPlaceholder RemoveMember
}
