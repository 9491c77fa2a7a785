package main

var hostRules = map[string][]edit{
	"plan/handover.go": {
		drop("a step on a host lapses", " && r.Now.Sub(last.At) < max(r.lasts(last.Step), HoldTime)-holdMargin"),
		drop("a host does only what the present request asks", " && last.StopsItself == r.req.StopServices"),
		drop("a host that is down hands nothing over", " || !r.host.kubeletUp()"),
		drop("nor does one whose owner removes its member", " || r.handsOver()"),
		drop("nor one whose member is down", "!r.targetDown() && "),
		drop("nor one that has returned", "!r.returned() && "),
		drop("an annotation that stands is seen through first", " && !r.op.annotated()"),
		drop("without etcd the API server stays", " && r.seesEtcd"),
		drop("one that outlives its member stays", " && !r.outlivesMember(r.host)"),
		{"the watch for a return is not held up", " && keptOut", " && (keptOut || true)"},
		always("a failed stop is left to the caller", "!failed"),
		drop("a host's orders lapse", " && r.Now.Sub(last.At) < HoldTime"),
		drop("nothing is put back once the member has gone", " || r.lostMember() || r.returned()"),
		drop("a stop after a restore is a new one", "!r.op.notes.APIDown || "),
		drop("the last API server is put back at once", " || o.Reason == LastAPIServer"),
		always("a host that is coming back is waited for", "!comingBack"),
	},
	"plan/suspend.go": {
		never("an earlier reboot does not pass for the next", "r.Rebooted(req.Host)"),
		drop("an outage is accepted only in a small cluster", " && r.tooFewToSpare()"),
	},
	"plan/resume.go": {
		drop("a reboot is proven", "r.checkRebooted(), "),
		never("a member that is back works", "s != nil && !s.works"),
		never("and votes", "s != nil && s.Role != Voter"),
		never("its Node is Ready", "h != nil && h.Node != nil && !h.kubeletUp()"),
		never("its API server works", "h != nil && h.APIServer && !r.apiWorks(h)"),
		drop("the leader reboots last", ", r.targetLeads()"),
	},
	"plan/progress.go": {drop("an uncordon is remembered until a member list can tell", " && (r.listTrusted() || !op.irrevocable())")},
	"plan/remove.go":   {drop("stopping an API server is claimed", " || steps[0].Leaves()")},
	"plan/sequence.go": {never("no annotation once the API server has stopped", "r.calledFor(StopAPIServer)")},
	"membership/onhost.go": {
		always("a run proves the host before it changes anything", "!d.blocking"),
		drop("a closed port proves a stop only if one was ordered", " && step.StopsItself"),
		{"a host is off only if that is confirmed", "case step.Kind == plan.StopServices && err == nil:", "case step.Kind == plan.StopServices:"},
		drop("a script that fails was not cut off", " && !errors.Is(err, host.ErrRefused)"),
	},
	"membership/lease.go": {
		always("the holder was on that host", `facts.Has("hostname "+id[:end])`),
		always("the holder was seen to exit", `facts.Has("exited "+lease.Name)`),
		never("every other host has another name", "!slices.ContainsFunc(leases, namesIt)"),
		drop("and not that one", " && short(own) != short(hostname)"),
		always("a Lease that has passed on is left alone", "holderOf(l) == exited"),
	},
	"membership/host/identity.go": {
		never("the machine ID is the Node's", "machine != info.MachineID"),
		never("the boot ID is the Node's", "boot != info.BootID"),
		never("the shell is root's", `user != "0"`),
	},
	"membership/host/session.go": {
		drop("no error quotes a file", " && !o.secret"),
		never("a path is one line", "strings.ContainsFunc(p, unicode.IsControl)"),
	},
	"membership/host/podspec.go": {
		always("a pause image is of a known registry", `slices.Contains(pauseImages, strings.TrimSuffix(repository, "@sha256"))`),
		{"any other image is a static pod's", "; mirror {", "; mirror || true {"},
	},
}
