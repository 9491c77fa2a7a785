package membershiptest_test

import (
	"context"
	"fmt"
	"time"

	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// In a test, use ForTest, which fails the test on any violation.
func Example() {
	cluster, _ := membershiptest.New(membershiptest.Options{Distro: membershiptest.K3s(membershiptest.ClearsRequest)})
	cluster.Freeze("cp-3")

	p, _ := cluster.Remover().Run(context.Background(), plan.Request{Host: "cp-2"})
	fmt.Println(p.Verdict, p.Reason, p.Object.Name)
	p, _ = cluster.Remover().Run(context.Background(), plan.Request{Host: "cp-3"})
	fmt.Println(p.Verdict, cluster.MemberHosts(), cluster.Violations())
	// Output:
	// Blocked WouldLoseQuorum cp-3
	// Done [cp-1 cp-2] []
}

// Annotating and waiting for the acknowledgement is not enough on k3s.
func ExampleCluster_Violations() {
	cluster, _ := membershiptest.New(membershiptest.Options{Distro: membershiptest.K3s(membershiptest.ClearsRequest), Servers: 2})
	_ = cluster.RequestRemoval("cp-2")
	cluster.Advance(30 * time.Second)
	cluster.StopHost("cp-2")
	fmt.Println(cluster.Violations()[0])
	// Output: LostQuorum: cp-2 was stopped
}

// Pass your own Driver to run your controller through the same scenarios.
func ExampleScenario_Play() {
	for _, incident := range membershiptest.Incidents() {
		fmt.Println(incident.Name+":", incident.Play(context.Background(), membershiptest.Drive))
	}
	// Output:
	// k3s rejoin: <nil>
	// stale learner: <nil>
	// RKE2 join target: <nil>
	// drain after removal: <nil>
	// stuck finalizer: <nil>
}
