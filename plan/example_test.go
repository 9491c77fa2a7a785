package plan_test

import (
	"fmt"

	"github.com/offramp/offramp/plan"
)

func threeServers() plan.State {
	state := plan.State{HostsKnown: true, Etcd: plan.Etcd{Leader: 0xa, Linearizable: true, AlarmsKnown: true}}
	for i, name := range []string{"cp-1", "cp-2", "cp-3"} {
		state.Etcd.Members = append(state.Etcd.Members, plan.Member{ID: plan.MemberID(0xa + i), Name: name, Role: plan.Voter, Health: plan.Healthy})
		state.Hosts = append(state.Hosts, plan.Host{Name: name, Etcd: true, APIServer: true, API: plan.Healthy, Node: &plan.Node{Kubelet: plan.Healthy}})
	}
	return state
}

func ExampleRemove() {
	state := threeServers()
	p, _ := plan.Remove(state, plan.Request{Host: "cp-1"}, plan.Policy{})
	fmt.Println(p)
	for _, step := range p.Steps {
		fmt.Println("-", step)
	}

	state.Etcd.Members[2].Health = plan.Unreachable
	p, _ = plan.Remove(state, plan.Request{Host: "cp-1"}, plan.Policy{})
	fmt.Println(p)
	fmt.Println("afterwards:", p.After)
	// Output:
	// Proceed [Safe] cp-1 can be removed safely
	// - cordon and drain cp-1, and wait for its volumes to detach
	// - move leadership from a to b
	// - remove member a from etcd
	// - verify that member a is gone
	// - stop the host cp-1
	// - delete the Node of cp-1
	// Blocked [WouldLoseQuorum] removing cp-1 would lose quorum: member c (cp-3) does not answer
	// afterwards: 2 voters, 1 healthy, 2 needed
}

func ExampleScaleDown() {
	p, _ := plan.ScaleDown(threeServers(), 1, plan.Policy{})
	for _, victim := range p.Victims {
		fmt.Println(victim.Host)
	}
	// Output:
	// cp-2
	// cp-3
}
