package plan_test

import (
	"fmt"
	"testing"

	"github.com/offramp/offramp/plan"
)

// cluster returns a healthy k3s cluster in which cp-1 leads.
func cluster(servers, workers int) plan.State {
	s := plan.State{Now: start, Evidence: plan.Live, Traits: traits["k3s"], HostsKnown: true, Etcd: plan.Etcd{ClusterID: 1, Leader: 1, Linearizable: true, AlarmsKnown: true}}
	for n := 1; n <= servers; n++ {
		m, h := server(n, fmt.Sprintf("cp-%d", n), s.Traits)
		s.Etcd.Members, s.Hosts = append(s.Etcd.Members, m), append(s.Hosts, h)
	}
	for n := servers + 1; n <= servers+workers; n++ {
		_, h := server(n, fmt.Sprintf("worker-%d", n), plan.Traits{})
		h.Etcd, h.APIServer = false, false
		s.Hosts = append(s.Hosts, h)
	}
	return s
}

func BenchmarkPlan(b *testing.B) {
	for _, hosts := range []int{7, 500, 5000} {
		state := cluster(7, hosts-7)
		for _, op := range []struct {
			name   string
			decide func() (plan.Plan, error)
		}{
			{"remove", func() (plan.Plan, error) { return plan.Remove(state, plan.Request{Host: "cp-1"}, plan.Policy{}) }},
			{"sweep", func() (plan.Plan, error) { return plan.Sweep(state, plan.Policy{}) }},
			{"scale", func() (plan.Plan, error) { return plan.ScaleDown(state, 3, plan.Policy{}) }},
		} {
			b.Run(fmt.Sprintf("%s/hosts=%d", op.name, hosts), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if p, err := op.decide(); err != nil || p.Verdict == plan.Wait || p.Verdict == plan.Blocked {
						b.Fatal(p, err)
					}
				}
			})
		}
	}
}
