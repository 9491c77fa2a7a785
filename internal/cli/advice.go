package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/internal/words"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// suggest spells out one of our own commands. It repeats the flags that say which
// cluster is meant, without their secrets, and the others that that command has too.
func (a *app) suggest(verb string, words ...string) item {
	line := []string{a.name, verb}
	suggested, _, _ := a.commands.Find([]string{verb})
	for _, f := range a.carried {
		if !f.Changed || suggested.Flag(f.Name) == nil {
			continue
		}
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			switch {
			case f.Name == "token" || f.Name == "password":
				line = append(line, fmt.Sprintf(`--%s="$%s"`, f.Name, strings.ToUpper(f.Name)))
			case f.Name == "host-shell" && !strings.HasPrefix(value, "ssh "): // Another program may be given a password.
				line = append(line, `--host-shell="$HOST_SHELL"`)
			case f.Value.Type() == "bool" && value == "true":
				line = append(line, "--"+f.Name)
			default:
				line = append(line, "--"+f.Name+"="+quote(withoutUser(value)))
			}
		}
	}
	return command(strings.Join(append(line, words...), " "))
}

// withoutUser drops the name and password from a URL such as a proxy's.
func withoutUser(value string) string {
	if scheme, rest, ok := strings.Cut(value, "://"); ok {
		return scheme + "://" + rest[strings.LastIndexByte(rest, '@')+1:]
	}
	return value
}

// requestWords are the arguments that make a request.
func requestWords(r plan.Request, flags ...string) []string {
	if r.SkipDrain {
		flags = append(flags, "--skip-drain")
	}
	if r.HostStopped {
		flags = append(flags, "--host-stopped")
	}
	if r.StopServices {
		flags = append(flags, "--stop-services")
	}
	if r.Host == "" {
		return append(flags, "--member", r.Member.String())
	}
	return append(flags, operand(r.Host))
}

const stopExample = `--stop-command 'ssh "root@$OFFRAMP_ADDRESS" systemctl poweroff'`

// removalAdvice is the command that removes a host, or a member and its host.
func (a *app) removalAdvice(v *view, r plan.Request, host string, watch bool) item {
	if h := hostNamed(v.state, host); h != nil && h.Machine != "" {
		return deleteMachine(h)
	}
	switch {
	case !watch || r.StopServices:
	case slices.ContainsFunc(v.Steps, plan.Step.OnHost):
		r.StopServices = true
	default:
		return a.suggest("remove", requestWords(r, stopExample)...)
	}
	return a.suggest("remove", requestWords(r)...)
}

func deleteMachine(h *plan.Host) item {
	return command("kubectl delete machine " + operand(h.Machine) + "  # in the management cluster")
}

// needsWatching reports whether the host must be stopped while offramp still runs.
func needsWatching(p plan.Plan, traits plan.Traits) bool {
	return p.ReturnCostsQuorum && traits.Rejoins
}

const etcdRecovery = "etcd's disaster recovery, https://etcd.io/docs/v3.6/op-guide/recovery/"

// advise adds the commands that go with the verdict's remedy, and with the findings'.
func (a *app) advise(v *view, distroName string) {
	v.Message = strings.Replace(v.Message, membership.ErrNoEtcd.Error(), errNoEtcd.Error(), 1) // Ours names the flags.
	layout := distro.LayoutOf(adapterNamed(distroName))
	switch v.Reason {
	case plan.QuorumLost:
		if v.Verdict != plan.Blocked {
			return // A host that was allowed to cause that is waited for.
		}
		v.next = append(v.next, sentences("no removal can help; the last resort is "+cmp.Or(layout.Recovery, etcdRecovery))...)
		return
	case plan.HostAccessFailed, plan.HandOverFailed:
		v.next = append(v.next, sentences("--host-access none goes on without it, and --host-shell gives another way in")...)
	case plan.NoSpareVoter:
		v.next = append(v.next, sentences("the flag that accepts it is --allow-outage")...)
	case plan.EndpointUnresolved:
		v.next = append(v.next, sentences("the flag that allows it is --allow-endpoint-host")...)
	case plan.EvidenceMissing, plan.EvidenceConflicts, plan.ClusterIDMismatch, plan.DifferentCluster:
		if v.Evidence == plan.Saved {
			v.next = append(v.next, a.collection(v, layout.Etcd)...)
		}
		return
	}
	// The evidence must be sound before an ID from it is offered for removal.
	if v.state != nil && (v.state.Etcd.Problem != "" || len(v.state.Etcd.Strangers) > 0) {
		return
	}
	var ids []string
	for _, f := range slices.Concat([]plan.Finding{{Reason: v.Reason, Object: v.Object}}, v.Findings) {
		waitedFor := f.Reason == plan.SurvivorRestarting && v.Record.Suspended(f.Object.Name)
		if f.Reason == plan.Suspended || f.Reason == plan.AbsenceOverdue || waitedFor {
			v.next = append(v.next, item{text: "once " + f.Object.Name + " is back, and no reboot of it is to come:"}, a.suggest("resume", operand(f.Object.Name)))
		}
		leftover := slices.Contains([]plan.Reason{plan.OrphanMember, plan.StaleLearner, plan.OrphanAlarm, plan.WouldLoseQuorum}, f.Reason)
		namesMember := f.Object.Kind == "Member" && f.Object.Name != "0"
		if leftover && namesMember && !slices.Contains(ids, f.Object.Name) {
			ids = append(ids, f.Object.Name)
		}
	}
	for _, id := range ids[:min(len(ids), mostFindings)] {
		v.next = append(v.next, item{text: "once no host runs or is joining as member " + id + ":"}, a.suggest("remove", "--member", id))
	}
}

// collection lists the commands that save what the files lack or, if they contradict
// each other, everything.
func (a *app) collection(v *view, files distro.Certificates) []item {
	e := v.state.Etcd
	everything := v.Reason != plan.EvidenceMissing || len(e.Members) == 0 || e.Problem != ""
	some := func(test func(plan.Member) bool) bool { return slices.ContainsFunc(e.Members, test) }
	var commands []item
	add := func(lacking bool, text string) {
		if lacking || everything {
			commands = append(commands, command(text))
		}
	}
	// stderr names the members that do not answer.
	add(some(func(m plan.Member) bool { return m.Role == "" }), "etcdctl member list -w json > members.json")
	add(e.Leader == 0, "etcdctl endpoint status --cluster -w json > status.json 2>&1")
	add(some(func(m plan.Member) bool { return m.Health == plan.Unknown }), "etcdctl endpoint health --cluster -w json > health.json 2>&1")
	add(!e.AlarmsKnown, "etcdctl alarm list -w json > alarms.json")

	where := "on a control-plane host, as root:"
	switch {
	case len(commands) == 0:
		where = "with kubectl:"
	case files == distro.Certificates{}:
		where = "on a control-plane host, with etcdctl's TLS flags (--distro shows them):"
	default:
		commands = slices.Insert(commands, 0,
			command("export ETCDCTL_ENDPOINTS="+distro.LocalEtcd+" ETCDCTL_CACERT="+files.CA),
			command("export ETCDCTL_CERT="+files.Cert),
			command("export ETCDCTL_KEY="+files.Key))
	}
	add(!v.state.HostsKnown, "kubectl get nodes -o yaml > nodes.yaml")
	return slices.Concat(sentences(where), commands,
		sentences("or, without etcdctl or quorum, in place of these files:"), []item{command(a.name + " status -o json > state.json")})
}

// gaps lists what a state does not show.
func gaps(state *plan.State) []string {
	var missing []string
	add := func(lacking bool, what string) {
		if lacking {
			missing = append(missing, what)
		}
	}
	add(!state.HostsKnown, "Nodes, and so which host runs each member")
	add(state.Distro == "", "the distro (--distro names it)")
	switch e := state.Etcd; {
	case state.Evidence == plan.NodesOnly:
		add(true, "etcd: its members, health, leader and alarms")
	case state.ExternalDatastore && len(e.Members) == 0:
		add(true, "the external datastore")
	case len(e.Members) == 0:
		add(true, "etcd's members")
	default:
		unknown := len(slices.DeleteFunc(slices.Clone(e.Members), func(m plan.Member) bool { return m.Health != plan.Unknown || m.IsPlaceholder() }))
		add(unknown > 0, "the health of "+words.Count(unknown, "member"))
		add(e.Leader == 0 && state.Evidence == plan.Saved, "which member leads")
		add(!e.AlarmsKnown, "alarms")
	}
	return missing
}
