package main

var membershipRules = map[string][]edit{
	"membership/drive.go": {
		{"the record is stored before each step", "if needsRecord(step) {", "if false {"},
		drop("an alarm is disarmed without the record", "step.Kind != plan.DisarmAlarm && "),
		never("one change of membership in a call", "d.changedAnother(step)"),
		never("a host is not stopped on a look from before a slow write", "!d.rechecked"),
		drop("redial after a removal", "defer d.Cluster.Redial()"),
		drop("redial after an annotation", "a.Step.Kind == plan.RequestRemoval || "),
	},
	"membership/callback.go": {
		{"a host is stopped only when the callback says so", "case done:", "case done || err == nil:"},
	},
	"membership/look.go": {
		never("a worker may have a dead host's address", "acts && !d.vouched"),
	},
	"membership/record.go": {
		{"a conflict means looking again", "return p, false, cmp.Or(ctx.Err(), err)", "return p, true, cmp.Or(ctx.Err())"},
		{"nothing happens if the record cannot be written", "return p, false, err", "return p, true, err"},
	},
	"membership/steps.go": {
		{"a removal rests on a fresh look", "observeMembers, etcdAttempt(step, d.removeMember(fresh,", "observeMembers, etcdAttempt(step, d.removeMember(ctx,"},
		{"an annotation rests on a fresh look", "d.annotate(fresh, step)", "d.annotate(ctx, step)"},
		{"only the observed Node is deleted", "node.Name, node.UID)", `node.Name, "")`},
		{"a failed move is remembered until it is recorded", "return d.remember(a)", "return a"},
	},
	"membership/node.go": {
		drop("an annotation lands only on the Node as observed", "meta.ResourceVersion = node.ResourceVersion"),
		{"only the distro's finalizers are released", "slices.Contains(ours, finalizer)", "len(ours) > 0"},
		drop("each finalizer is tested before it is removed", `operation{"test", path, finalizer}, `),
		drop("finalizers are released only on the observed Node", `{"test", "/metadata/uid", string(node.UID)}`),
		never("k3s's hosts file forgets the Node", "edit(config)"),
	},
	"membership/drain.go": {
		never("an old drain is looked at again", "report.State != drain.Done"),
		drop("a drain's timeouts span calls", ", Since: p.Record.DrainBegan(step.Host)"),
	},
	"membership/operate.go": {
		drop("a stop has a deadline", " || p.Verdict == plan.Blocked && !p.ReturnCostsQuorum"),
	},
}
