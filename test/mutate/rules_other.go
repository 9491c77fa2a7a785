package main

var otherRules = map[string][]edit{
	"membership/etcd/judge.go": {
		{"who answered is read from the answer",
			"case a.member == m.ID && !differentClusters(&a, list):", "case a.member == m.ID || a.member != 0 && r.leadsTo(a.route, m.ID):"},
		{"health takes a linearizable read",
			"if a.linearizable || m.Role == plan.Learner {", "if true {"},
		{"our own failure is not silence",
			"return !a.silent })", "return false })"},
		{"another cluster is reported",
			"if differentClusters(&a, list) {", "if false {"},
		{"a list from memory is not linearizable",
			"Linearizable: list.linearizable", "Linearizable: true"},
		{"alarms are read",
			`alarms.Parse(strings.Join(a.status.GetErrors(), "\n"))`, `alarms.Parse(strings.Join(nil, ""))`},
	},
	"membership/etcd/list.go": {
		{"two clusters can share an ID",
			"return !a.lists(b.member) || !b.lists(a.member)", "return false"},
	},
	"membership/etcd/probe.go": {
		{"the list is asked for through quorum",
			"{Linearizable: true}", "{}"},
		{"etcd 3.4 is proven by a read",
			"if ignoresLinearizable(state.Version) {", "if false {"},
		{"one address is one member",
			"plan.MemberID(confirmed.Header.GetMemberId()) != a.member", "false"},
		{"learners are told from voters",
			"if m.IsLearner {", "if false {"},
	},
	"membership/etcd/change.go": {
		{"no member is asked to remove itself",
			"if via == id {", "if false {"},
	},
	"membership/etcd/client.go": {
		{"etcd is verified",
			"c.TLS != nil && !verifiesServer(c.TLS)", "false"},
	},
	"membership/etcd/peers.go": {
		{"a peer that sends nothing is out of contact",
			"case look > 0:", "case look > 1:"},
		never("a peer that sends something is in contact", "later.received[id] != first.received[id]"),
	},
	"membership/etcd/metrics.go": {
		{"an error page is no metrics",
			"if len(t.connected) == 0 {", "if false {"},
	},
	"internal/kube/client.go": {
		{"the API server is verified",
			"if config.Insecure {", "if false {"},
	},
	"drain/filter.go": {
		{"an unmanaged pod is not evicted",
			`weigh(v.EvictUnmanaged, ReasonUnmanagedPod, "no controller`, `weigh(true, ReasonUnmanagedPod, "no controller`},
		{"emptyDir data is not deleted",
			"weigh(v.DeleteEmptyDirData,", "weigh(true,"},
	},
	"drain/evict.go": {
		{"only the observed pod is evicted",
			"metav1.NewUIDPreconditions(string(p.UID))", "nil"},
	},
	"drain/view.go": {
		{"only the observed Node is drained",
			" && cmp.Or(v.target.UID, node.UID) == node.UID", ` && cmp.Or(v.target.UID, node.UID) != ""`},
	},
}
