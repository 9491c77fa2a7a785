package main

var otherRules = map[string][]edit{
	"internal/kube/client.go": {
		{"the API server is verified",
			"if config.Insecure {", "if false {"},
	},
	"internal/k3sfamily/adapter.go": {
		{"k3s servers rejoin",
			"Rejoins: true", "Rejoins: false"},
		{"RKE2 stops etcd on a request",
			"a.Program == RKE2}", "false}"},
		{"a request clears a stale acknowledgement",
			", a.Program.Removed(): nil}", "}"},
		{"a request is lower case",
			`yes := "true"`, `yes := "True"`},
		{"a request is read in any case",
			`strings.EqualFold(node.Annotations[p.Remove()], "true")`, `node.Annotations[p.Remove()] == "true"`},
		{"other finalizers are not the distro's",
			"finalizer == EtcdFinalizer || finalizer == NodeFinalizer", "true"},
	},
	"adapters/kubeadm/kubeadm.go": {
		{"an external etcd is not ours",
			"external != nil {", "external != nil && false {"},
		{"the cluster's endpoint is known",
			`config.ControlPlaneEndpoint != ""`, "false"},
		{"a member's name is read from its pod",
			`args.flag("--name")`, `""`},
		{"an unready API server does not count",
			"h.API = plan.Unhealthy", ""},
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
