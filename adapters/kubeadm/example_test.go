package kubeadm_test

import (
	"context"
	"fmt"

	"github.com/offramp/offramp/adapters/kubeadm"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// On kubeadm a member is removed by ID, and the leader first hands over.
func ExampleNew() {
	cluster, _ := membershiptest.New(membershiptest.Options{Distro: membershiptest.Kubeadm()})
	remover := cluster.Remover()
	remover.Adapter = kubeadm.New()

	p, _, _ := remover.Plan(context.Background(), plan.Request{Host: "cp-1"})
	for _, step := range p.Steps {
		fmt.Println(step.Kind)
	}
	// Output:
	// Drain
	// MoveLeader
	// RemoveMember
	// VerifyAbsent
	// StopHost
	// DeleteNode
}
