package plan_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/offramp/offramp/plan"
)

// TestScripts runs the files in testdata/scripts. After a deliberate change, update them with -rewrite.
//
// "cluster" starts afresh from the servers listed under it, and "change" alters or adds
// some; [script.apply] has the words that describe one. The nth server has member ID n
// and address 10.0.0.n. The other commands are the package's functions. With "store",
// the plan's record is kept for the commands that follow. "step" and "record" say what
// came of the last plan's first step, and of storing its record; "check", of reaching the host.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata/scripts", func(t *testing.T, path string) {
		s := &script{}
		datadriven.RunTest(t, path, s.run)
	})
	if all := !strings.Contains(flag.Lookup("test.run").Value.String(), "/"); all {
		for _, name := range plan.RuleNames() {
			if !decided[name] {
				t.Errorf("the rule %s gives the verdict in no script", name)
			}
		}
	}
}

// decided has the rules that have given a verdict.
var decided = map[string]bool{}

var traits = map[string]plan.Traits{
	"kubeadm": {},
	"k3s":     {RemovalByRequest: true, Rejoins: true, RejoinsAsLearner: true, SuffixedNames: true},
	"rke2":    {RemovalByRequest: true, Rejoins: true, RejoinsAsLearner: true, SuffixedNames: true, RequestStopsEtcd: true},
}

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

type script struct {
	state   plan.State
	servers []string
	// last is the latest plan, and confirmed is what was agreed to by "confirm".
	last      plan.Plan
	confirmed *plan.Confirmation
}

type args struct {
	*datadriven.TestData
	t *testing.T
}

func (a args) text(key string) (value string) {
	for _, arg := range a.CmdArgs {
		if arg.Key == key {
			value = strings.Join(arg.Vals, ",")
		}
	}
	return value
}

func (a args) textOr(key, otherwise string) string {
	if !a.HasArg(key) {
		return otherwise
	}
	return a.text(key)
}

func (a args) number(key string) int {
	n, _ := strconv.Atoi(a.text(key))
	return n
}

func (s *script) run(t *testing.T, d *datadriven.TestData) string {
	a := args{d, t}
	switch d.Cmd {
	case "cluster":
		*s = script{state: plan.State{
			Now: start, Traits: traits[d.CmdArgs[0].Key], Evidence: plan.Evidence(a.textOr("evidence", "live")), HostsKnown: true,
			Etcd: plan.Etcd{ClusterID: 0xc1, Linearizable: true, AlarmsKnown: true},
		}}
		s.state.KeepsNames = s.state.Traits.RemovalByRequest
		fallthrough
	case "change":
		s.change(a)
		return "ok"
	case "match":
		matches, err := plan.Matches(s.state)
		return render(err, func() string { return describeMatches(matches) })
	case "next-to-reboot":
		name, err := plan.NextToReboot(s.state, strings.Split(a.text("of"), ","))
		return render(err, func() string { return name })
	case "audit":
		report, err := plan.Audit(s.state, plan.Policy{})
		return render(err, func() string {
			return fmt.Sprintf("%s [%s] %s\n", report.Verdict, report.Reason, report.Message) + describeFindings(report.Findings)
		})
	}

	state := s.state
	state.Attempts = s.attempts(a)
	before := roundTrip(t, state)
	p, err := s.plan(a, state)
	if diff := cmp.Diff(before, state, cmpopts.EquateEmpty()); diff != "" {
		d.Fatalf(t, "the state was changed, or did not survive JSON:\n%s", diff)
	}
	if err != nil {
		return "error: " + err.Error()
	}
	if replayed, _ := s.plan(a, before); !cmp.Equal(p, roundTrip(t, replayed), cmpopts.EquateEmpty()) {
		d.Fatalf(t, "replaying from JSON gives another plan:\n%s", cmp.Diff(p, roundTrip(t, replayed), cmpopts.EquateEmpty()))
	}
	decided[p.Rule] = true
	if s.last = p; d.HasArg("confirm") {
		s.confirmed = p.Confirmation()
	}
	if d.HasArg("store") {
		s.state.Record = p.Record
	}
	if d.HasArg("addresses") {
		return describePlan(p, d.HasArg("brief")) + fmt.Sprintf("addresses: %s\n", p.Addresses)
	}
	return describePlan(p, d.HasArg("brief"))
}

// attempts are the outcomes given for the last plan's first step, and for storing the record.
func (s *script) attempts(a args) (attempts []plan.Attempt) {
	why := plan.Finding{Message: "the cause"}
	if a.HasArg("step") {
		attempts = append(attempts, plan.Attempt{Step: s.last.Steps[0], Outcome: plan.Outcome(a.text("step")), At: s.state.Now, Why: why, Left: a.number("left")})
	}
	if a.HasArg("check") {
		why.Reason = plan.Reason(a.text("because"))
		attempts = append(attempts, plan.Attempt{Step: plan.Step{Kind: plan.CheckHost, Host: a.text("host")}, Outcome: plan.Outcome(a.text("check")), Why: why})
	}
	if a.HasArg("record") {
		attempts = append(attempts, plan.Attempt{Outcome: plan.Outcome(a.text("record")), Why: why})
	}
	return attempts
}

func (s *script) plan(a args, state plan.State) (plan.Plan, error) {
	policy := plan.Policy{
		MinVoters: a.number("min-voters"), ReplaceFirst: a.number("replace-first"), AllHealthy: a.HasArg("all-healthy"),
		AllowBlindTwoToOne: a.HasArg("allow-two-to-one"), AllowEndpointHost: a.HasArg("allow-endpoint"),
	}
	req := plan.Request{
		Host: a.text("host"), Member: plan.MemberID(a.number("member")), NodeUID: a.text("uid"),
		SkipDrain: a.HasArg("skip-drain"), ShiftTraffic: a.HasArg("shift-traffic"), KeepNode: a.HasArg("keep-node"),
		OwnerRemoves: a.HasArg("owner-removes"), HostStopped: a.HasArg("host-stopped"), Teardown: a.HasArg("teardown"),
	}
	req.SpareMachines, req.Unwatched, req.OwnerStops = a.HasArg("spare-machines"), a.HasArg("unwatched"), a.HasArg("owner-stops")
	req.Rebooted, policy.AllowOutage = a.HasArg("rebooted"), a.HasArg("allow-outage")
	req.StopServices, req.WithoutHost = a.HasArg("stop-services"), a.text("without-host")
	if a.HasArg("deferred") {
		why := plan.Finding{Reason: plan.Reason(a.text("deferred")), Message: "the caller is not ready", Remedy: "wait"}
		req.Deferral = &plan.Deferral{Why: why, Since: start, Yields: a.HasArg("yields")}
	}
	if a.HasArg("confirmed") {
		req.Confirmed = s.confirmed
	}
	switch a.Cmd {
	case "remove":
		return plan.Remove(state, req, policy)
	case "may-remove":
		return plan.MayRemove(state, req, policy)
	case "step-down":
		return plan.StepDown(state, req, policy)
	case "abort":
		return plan.Abort(state, req, policy)
	case "suspend":
		return plan.Suspend(state, req, policy)
	case "resume":
		return plan.Resume(state, req, policy)
	case "sweep":
		return plan.Sweep(state, policy)
	case "scale":
		return plan.ScaleDown(state, a.number("to"), policy)
	case "join":
		return plan.Join(state, plan.Joiner{Name: a.text("name"), Addresses: strings.Fields(a.text("address"))}, policy)
	}
	a.Fatalf(a.t, "unknown command %s", a.Cmd)
	return plan.Plan{}, nil
}

func (s *script) change(a args) {
	st := &s.state
	for _, arg := range a.CmdArgs {
		switch value := strings.Join(arg.Vals, ","); arg.Key {
		case "after":
			d, err := time.ParseDuration(value)
			if err != nil {
				a.Fatalf(a.t, "%v", err)
			}
			st.Now = st.Now.Add(d)
		case "no-quorum", "quorum":
			st.Etcd.Linearizable = arg.Key == "quorum"
		case "no-leader":
			st.Etcd.Leader = 0
		case "alarms-unknown":
			st.Etcd.AlarmsKnown = false
		case "alarm":
			st.Etcd.Alarms = append(st.Etcd.Alarms, plan.Alarm{Member: plan.MemberID(a.number("alarm")), Kind: plan.NoSpace})
		case "disarmed":
			st.Etcd.Alarms = nil
		case "problem":
			st.Etcd.Problem = value
		case "hosts-unknown":
			st.HostsKnown = false
		case "inventoried":
			st.Inventoried = true
		case "external":
			st.ExternalDatastore = true
		case "rebuilt":
			st.Etcd.ClusterID++
		case "stranger":
			st.Etcd.Strangers = []plan.Stranger{{Endpoint: value, ClusterID: 0xc2}}
		case "endpoint":
			st.Endpoints = []plan.Endpoint{{Kind: plan.ClusterEndpoint, Addresses: arg.Vals}}
		case "connected-to":
			st.Endpoints = []plan.Endpoint{{Kind: plan.OwnConnection, Addresses: arg.Vals}}
		case "lookup":
			st.Endpoints[len(st.Endpoints)-1].Lookup = plan.Lookup(value)
		case "datastore":
			st.ExternalDatastore, st.Endpoints = true, nil
			for _, at := range arg.Vals {
				st.Endpoints = append(st.Endpoints, plan.Endpoint{Kind: plan.DatastoreEndpoint, Addresses: []string{at}, Port: "2379"})
			}
		case "published":
			st.Published = arg.Vals
		case "published-problem":
			st.PublishedProblem = value
		case "drained":
			s.attempted(a, plan.Attempt{Step: plan.Step{Kind: plan.Drain, Host: value}, Outcome: plan.Finished}, value)
			s.apply(value, "empty", "")
		case "move-failed":
			s.attempted(a, plan.Attempt{Step: s.last.Steps[0], Outcome: plan.Ineffective, At: st.Now}, s.last.Host)
		case "host-access":
			st.HostSteps = nil
			if value != "no" {
				st.HostSteps = []plan.StepKind{plan.KeepStopped, plan.StopServices, plan.RestoreHost}
				if st.Traits.Rejoins {
					st.HostSteps = append(st.HostSteps, plan.HoldService)
				}
				if !st.Traits.Rejoins || st.Traits.RequestStopsEtcd {
					st.HostSteps = append(st.HostSteps, plan.StopControllers, plan.StopAPIServer)
				}
			}
		case "finished":
			s.attempted(a, plan.Attempt{Step: s.last.Steps[0], Outcome: plan.Finished, At: st.Now}, s.last.Host)
		case "operation":
			st.Record.Operations = append(st.Record.Operations, plan.Operation{
				Kind: plan.OperationKind(arg.Vals[0]), Host: arg.Vals[1], Phase: plan.Claimed, Claimed: st.Now,
			})
		case "placeholder": // It is member 9.
			st.Etcd.Members = slices.DeleteFunc(st.Etcd.Members, plan.Member.IsPlaceholder)
			if value != "no" {
				st.Etcd.Members = append(st.Etcd.Members, plan.Member{ID: 9, PeerURLs: []string{plan.PlaceholderURL}, Role: plan.Learner, Health: plan.Unreachable})
			}
		case "no-clock":
			st.Now = time.Time{}
		case "unobserved":
			st.Unobserved, st.HostsProblem = plan.Unobserved(strings.ReplaceAll(value, "-", " ")), "no route"
			st.Why = plan.Finding{Reason: plan.NeedsEtcdAccess, Message: "the cause"}
		case "kubeadm", "k3s", "rke2", "evidence":
		default:
			a.Fatalf(a.t, "unknown argument %s", arg.Key)
		}
	}
	for line := range strings.Lines(a.Input) {
		words := strings.Fields(line)
		if !slices.Contains(s.servers, words[0]) {
			s.add(words[0])
		}
		for _, word := range words[1:] {
			key, value, _ := strings.Cut(word, "=")
			if !s.apply(words[0], key, value) {
				a.Fatalf(a.t, "unknown word %s", word)
			}
		}
	}
}

// attempted has the record note what came of a step of a host's removal.
func (s *script) attempted(a args, attempt plan.Attempt, host string) {
	record, err := plan.Noted(s.state, s.last.Kind, host, attempt)
	if s.state.Record = record; err != nil {
		a.Fatalf(a.t, "%v", err)
	}
}

func (s *script) add(name string) {
	s.servers = append(s.servers, name)
	m, h := server(len(s.servers), name, s.state.Traits)
	s.state.Etcd.Members, s.state.Hosts = append(s.state.Etcd.Members, m), append(s.state.Hosts, h)
}

// server returns the nth healthy server.
func server(n int, name string, traits plan.Traits) (plan.Member, plan.Host) {
	at := fmt.Sprintf("10.0.%d.%d", n/256, n%256)
	m := plan.Member{ID: plan.MemberID(n), Name: name, PeerURLs: []string{"https://" + at + ":2380"}, Role: plan.Voter, Health: plan.Healthy}
	h := plan.Host{
		Name: name, NodeName: name, Addresses: []string{at}, Etcd: true, APIServer: true, API: plan.Healthy,
		Created: start.Add(time.Duration(n) * time.Millisecond), Node: &plan.Node{UID: "uid-" + name, Kubelet: plan.Healthy},
	}
	if traits.SuffixedNames {
		m.Name = fmt.Sprintf("%s-%08x", name, n)
		h.MemberName, h.MemberAddress, h.Node.Finalizers = m.Name, at, []string{"wrangler.cattle.io/node"}
	}
	return m, h
}

// apply changes one server by one word, and reports whether it knows the word.
func (s *script) apply(name, key, value string) bool {
	st, id := &s.state, plan.MemberID(slices.Index(s.servers, name)+1)
	isMember, isHost := func(m plan.Member) bool { return m.ID == id }, func(h plan.Host) bool { return h.Name == name }
	m, h := &plan.Member{}, &plan.Host{}
	if i := slices.IndexFunc(st.Etcd.Members, isMember); i >= 0 {
		m = &st.Etcd.Members[i]
	}
	if i := slices.IndexFunc(st.Hosts, isHost); i >= 0 {
		h = &st.Hosts[i]
	}
	dropMember := func() { st.Etcd.Members = slices.DeleteFunc(st.Etcd.Members, isMember) }
	do, known := map[string]func(){
		"leader":        func() { st.Etcd.Leader = id },
		"learner":       func() { m.Role = plan.Learner },
		"role":          func() { m.Role = plan.Role(value) },
		"unstarted":     func() { m.Name, m.Health = "", plan.Unreachable },
		"health":        func() { m.Health, m.Contact = plan.Health(strings.TrimSuffix(value, "unknown")), "" },
		"dead":          func() { m.Health, m.Contact = plan.Unreachable, plan.OutOfContact },
		"silent":        func() { m.Health, m.Contact = plan.Unreachable, "" },
		"heard":         func() { m.Health, m.Contact = plan.Unknown, plan.InContact },
		"silence":       func() { m.Silence = value },
		"client":        func() { m.ClientURLs = []string{"https://" + value} },
		"advertises":    func() { h.APIAddress = value },
		"any-member":    func() { h.AnyMember = true },
		"machine":       func() { h.Machine = name },
		"founder":       func() { h.JoinTarget, h.Founder = true, true },
		"empty":         func() { h.Node.Drained = value != "no" },
		"named":         func() { m.Name = value },
		"peer":          func() { m.PeerURLs = []string{"https://" + value + ":2380"} },
		"peer-url":      func() { m.PeerURLs = []string{value} },
		"no-member":     dropMember,
		"no-host":       func() { st.Hosts = slices.DeleteFunc(st.Hosts, isHost) },
		"no-node":       func() { h.Node, h.NodeName, h.API, h.MemberName, h.MemberAddress = nil, "", plan.Unknown, "", "" },
		"etcd-only":     func() { h.APIServer = false },
		"api-only":      func() { h.Etcd, h.MemberName, h.MemberAddress = false, "", ""; dropMember() },
		"worker":        func() { h.Etcd, h.APIServer, h.MemberName, h.MemberAddress = false, false, "", ""; dropMember() },
		"address":       func() { h.Addresses = strings.FieldsFunc(value, func(r rune) bool { return r == ',' }) },
		"says":          func() { h.MemberName = value },
		"says-at":       func() { h.MemberAddress = value },
		"api":           func() { h.API = plan.Health(value) },
		"life":          func() { h.Life = plan.Life(value) },
		"created-now":   func() { h.Created = st.Now },
		"leases":        func() { h.Leases = strings.Split(value, ",") },
		"marked":        func() { h.Marked = true },
		"outdated":      func() { h.Outdated = true },
		"unlisted":      func() { h.Unlisted = true },
		"external-ip":   func() { h.Addresses, h.Node.ExternalIPs = append(h.Addresses, value), []string{value} },
		"zone":          func() { h.FailureDomain = value },
		"join-target":   func() { h.JoinTarget = true },
		"dependants":    func() { h.Dependants = strings.FieldsFunc(value, func(r rune) bool { return r == ',' }) },
		"restarting":    func() { h.Restarting = value != "no" },
		"not-ready":     func() { h.Node.Kubelet, h.API = plan.Unreachable, plan.Unknown },
		"cordoned":      func() { h.Node.Cordoned = value != "no" },
		"uid":           func() { h.Node.UID = value },
		"boot":          func() { h.Node.BootID = value },
		"ready":         func() { h.Node.Kubelet, h.API = plan.Healthy, plan.Healthy },
		"deleted":       func() { h.Node.Deleted = st.Now },
		"held-by":       func() { h.Node.Finalizers, h.Node.OtherFinalizers = nil, []string{value} },
		"requested":     func() { h.Node.Requested = value != "no" },
		"requested-for": func() { h.Node.RequestedFor, _ = plan.ParseMemberID(value) },
		"acked":         func() { h.Node.Acknowledged = value },
		"failing":       func() { h.Node.MemberFailing = true },
	}[key]
	if known {
		do()
	}
	return known
}

func roundTrip[T plan.State | plan.Plan](t *testing.T, value T) (decoded T) {
	t.Helper()
	text, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(text, &decoded)
	}
	if err != nil {
		t.Fatal(err)
	}
	return decoded
}

func render(err error, describe func() string) string {
	if err != nil {
		return "error: " + err.Error()
	}
	return describe()
}

func describePlan(p plan.Plan, brief bool) string {
	text := p.String() + "\n"
	if p.Object != (plan.Object{}) {
		text += fmt.Sprintf("blocker: %s\n", p.Object)
	}
	if p.HostMayStop {
		text += "the host may stop\n"
	}
	if brief {
		return text
	}
	if p.Before != p.After {
		text += fmt.Sprintf("quorum: %s -> %s\n", p.Before, p.After)
	}
	if p.ReturnCostsQuorum {
		text += "a return would cost quorum\n"
	}
	if p.RetryAfter > 0 {
		text += fmt.Sprintf("retry after %s\n", p.RetryAfter)
	}
	for _, step := range p.Steps {
		if text += "- " + step.String(); step.Via != 0 {
			text += ", via " + step.Via.String()
		}
		if step.Recheck {
			text += ", unless it is still drained"
		}
		if step.StopsItself {
			text += ", the host stopping itself"
		}
		text += "\n"
	}
	return text + describeFindings(p.Findings)
}

func describeFindings(findings []plan.Finding) (text string) {
	for _, f := range findings {
		text += fmt.Sprintf("! %s: %s\n", f.Reason, f.Message)
	}
	return text
}

func describeMatches(matches []plan.Match) (text string) {
	for _, m := range matches {
		switch {
		case m.Host != "":
			text += fmt.Sprintf("%s: %s by %v\n", m.Member, m.Host, m.By)
		case len(m.Disputed) > 0:
			text += fmt.Sprintf("%s: disputed %v\n", m.Member, m.Disputed)
		default:
			text += fmt.Sprintf("%s: no host\n", m.Member)
		}
	}
	return text
}
