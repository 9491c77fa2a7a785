package plan_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/offramp/offramp/plan"
)

func TestMain(m *testing.M) {
	// Seeded, so that a failure repeats. The command line can still override both.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "3000"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func pick[T any](t *rapid.T, values ...T) T { return rapid.SampledFrom(values).Draw(t, "") }

// anyState draws from few names, addresses and IDs, so that they often collide.
func anyState(t *rapid.T) plan.State {
	name := func() string { return pick(t, "a", "b", "c", "d", "A-0000000f", "") }
	at := func() string { return pick(t, "10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4") }
	id := func() plan.MemberID { return plan.MemberID(rapid.IntRange(0, 5).Draw(t, "")) }
	rarely := func() bool { return rapid.IntRange(0, 7).Draw(t, "") == 7 }
	health := func() plan.Health {
		return pick(t, plan.Healthy, plan.Healthy, plan.Healthy, plan.Unknown, plan.Unhealthy, plan.Unreachable)
	}
	when := func() time.Time { return pick(t, time.Time{}, start, start.Add(-time.Hour)) }

	s := plan.State{
		Now: start, Traits: traits[pick(t, "kubeadm", "k3s", "rke2")], Evidence: pick(t, plan.Live, plan.Live, "", plan.Saved, plan.NodesOnly),
		ExternalDatastore: rarely(), HostsKnown: !rarely(), Inventoried: rarely(),
		Etcd: plan.Etcd{ClusterID: 1, Leader: id(), Linearizable: !rarely(), AlarmsKnown: !rarely()},
	}
	for i := range rapid.IntRange(0, 5).Draw(t, "") {
		s.Etcd.Members = append(s.Etcd.Members, plan.Member{
			ID: plan.MemberID(i + 1), Name: name(), PeerURLs: []string{"https://" + at() + ":2380"},
			Role: pick(t, plan.Voter, plan.Voter, plan.Voter, plan.Learner), Health: health(), Contact: pick(t, "", "", plan.InContact, plan.OutOfContact),
			ClientURLs: []string{"https://" + at() + ":2379"},
		})
	}
	for range rapid.IntRange(0, 2).Draw(t, "") {
		s.Published = append(s.Published, at())
	}
	if rarely() {
		s.Endpoints = []plan.Endpoint{{Kind: pick(t, plan.ClusterEndpoint, plan.DatastoreEndpoint), Addresses: []string{pick(t, at(), "a", "x")}, Port: "2379"}}
	}
	if s.KeepsNames = s.Traits.RemovalByRequest; rarely() {
		s.Etcd.Alarms = []plan.Alarm{{Member: id(), Kind: plan.Corrupt}}
	}
	for _, n := range []string{"a", "b", "c", "d"}[:rapid.IntRange(0, 4).Draw(t, "")] {
		h := plan.Host{
			Name: n, Addresses: []string{at()}, Etcd: !rarely(), APIServer: !rarely(), API: health(), MemberName: pick(t, "", "", n),
			MemberAddress: pick(t, "", at()), Life: pick(t, plan.Running, plan.Running, plan.Held, plan.Vanishing, plan.Stopped), Restarting: rarely(),
		}
		if !rarely() {
			h.NodeName, h.Node = n, &plan.Node{UID: n, Kubelet: health(), Requested: rarely(), Acknowledged: pick(t, "", "", n), Finalizers: []string{"f"}}
			if rarely() {
				h.Node.Deleted = start.Add(-time.Hour)
			}
		}
		s.Hosts = append(s.Hosts, h)
	}
	for range rapid.IntRange(0, 2).Draw(t, "") {
		s.Record.Operations = append(s.Record.Operations, plan.Operation{
			Kind:      pick(t, plan.Removal, plan.Removal, plan.Removal, plan.Addition, plan.Absence),
			Phase:     pick(t, plan.Preparing, plan.Claimed, plan.Claimed, plan.MemberGone, plan.HostOff, plan.CalledOff),
			ClusterID: 1, Host: name(), Member: id(), NodeUID: name(), PeerURLs: []string{"https://" + at() + ":2380"},
			Claimed: when(), MayReturn: rarely(),
		}.AnnotatedAt(when()))
	}
	s.Record = s.Record.WithSuspect(id(), when())
	return s
}

// matchUp gives each member a host of its own and makes most of them well, without which few plans get as far as a step.
func matchUp(s *plan.State) {
	s.Hosts, s.Evidence = nil, plan.Live
	for i := range s.Etcd.Members {
		m, name, at := &s.Etcd.Members[i], string(rune('a'+i)), fmt.Sprint("10.0.0.", i+1)
		m.Name, m.PeerURLs, s.Published = name, []string{"https://" + at + ":2380"}, append(s.Published, at)
		if i < 3 {
			m.Role, m.Health, s.Etcd.Leader = plan.Voter, plan.Healthy, m.ID
		}
		s.Hosts = append(s.Hosts, plan.Host{
			Name: name, NodeName: name, Addresses: []string{at}, Etcd: true, APIServer: true, API: plan.Healthy, Life: plan.Running,
			Node: &plan.Node{UID: name, Kubelet: plan.Healthy},
		})
	}
}

func anyRequest(t *rapid.T) plan.Request {
	req := plan.Request{SkipDrain: pick(t, true, false), HostStopped: pick(t, true, false), OwnerRemoves: pick(t, false, false, true)}
	req.Unwatched, req.Deferral = pick(t, false, false, true), pick(t, nil, nil, nil, &plan.Deferral{Why: plan.Finding{Reason: plan.Draining, Message: "m", Remedy: "r"}})
	if req.Host = pick(t, "a", "b", "c", "", ""); req.Host == "" {
		req.Member = plan.MemberID(rapid.IntRange(1, 5).Draw(t, ""))
	}
	return req
}

func TestAnyStateGivesASoundPlanOrAnError(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		state, req := anyState(t), anyRequest(t)
		if _, err := plan.Audit(state, plan.Policy{}); err != nil {
			if !errors.Is(err, plan.ErrInvalid) {
				t.Fatal(err)
			}
			return
		}
		absence := plan.Request{Host: pick(t, "a", "b", "c"), SkipDrain: req.SkipDrain}
		for name, decide := range map[string]func() (plan.Plan, error){
			"remove":  func() (plan.Plan, error) { return plan.Remove(state, req, plan.Policy{}) },
			"suspend": func() (plan.Plan, error) { return plan.Suspend(state, absence, plan.Policy{}) },
			"resume":  func() (plan.Plan, error) { return plan.Resume(state, absence, plan.Policy{}) },
			"abort":   func() (plan.Plan, error) { return plan.Abort(state, req, plan.Policy{}) },
			"sweep":   func() (plan.Plan, error) { return plan.Sweep(state, plan.Policy{}) },
			"scale":   func() (plan.Plan, error) { return plan.ScaleDown(state, 1, plan.Policy{}) },
			"join":    func() (plan.Plan, error) { return plan.Join(state, plan.Joiner{Name: "a"}, plan.Policy{}) },
		} {
			p, err := decide()
			if unknown := new(*plan.UnknownHostError); errors.As(err, unknown) && name != "scale" {
				continue
			}
			if err == nil {
				err = unsound(state, p)
			}
			if err != nil {
				t.Fatalf("%s: %v\n%s", name, err, describePlan(p, false))
			}
			if again, _ := decide(); !cmp.Equal(p, again) {
				t.Fatalf("%s is not deterministic", name)
			}
		}
	})
}

func TestHostAccessLiftsNoRule(t *testing.T) {
	all := []plan.StepKind{plan.HoldService, plan.StopControllers, plan.StopAPIServer, plan.KeepStopped, plan.StopServices, plan.RestoreHost}
	acted := 0
	rapid.Check(t, func(t *rapid.T) {
		state, req := anyState(t), anyRequest(t)
		if pick(t, true, false) {
			matchUp(&state)
			req = plan.Request{Host: pick(t, "a", "b", "d"), SkipDrain: true}
		}
		without, err := plan.Remove(state, req, plan.Policy{})
		if err != nil {
			return
		}
		state.HostSteps, req.StopServices = all, pick(t, true, false)
		with, err := plan.Remove(state, req, plan.Policy{})
		if err == nil {
			err = unsound(state, with)
		}
		step, ready := with.Next()
		_, readyWithout := without.Next()
		switch {
		case err != nil:
		case without.Rule != "" && with.Rule != without.Rule:
			err = fmt.Errorf("without access it is %s", without)
		case with.HostMayStop && !without.HostMayStop:
			err = errors.New("the host may stop only with access")
		case !ready || !step.OnHost():
		case !readyWithout && !without.HostMayStop:
			err = fmt.Errorf("it acts on a host, and without access it is %s", without)
		case !step.Leaves() && !with.HostMayStop:
			err = errors.New("it stops a host that may not stop")
		default:
			acted++
		}
		if err != nil {
			t.Fatalf("%v\n%s", err, describePlan(with, false))
		}
	})
	if t.Logf("%d plans acted on a host", acted); acted == 0 {
		t.Error("that tests nothing")
	}
}

// unsound checks what must hold of every plan.
func unsound(state plan.State, p plan.Plan) error {
	held := p.Verdict == plan.Wait || p.Verdict == plan.Blocked
	next := state
	next.Record = p.Record
	_, invalidRecord := plan.Matches(next)
	step, ready := p.Next()
	i := slices.IndexFunc(state.Etcd.Members, func(m plan.Member) bool { return m.ID == step.Via })
	switch {
	case p.Reason == "" || p.Message == "":
		return errors.New("no reason or message")
	case held && (p.Remedy == "" || p.RetryAfter <= 0):
		return errors.New("held with no remedy or no time to retry")
	case invalidRecord != nil:
		return fmt.Errorf("its record is invalid: %w", invalidRecord)
	case !ready || step.Kind != plan.RemoveMember:
		return nil
	case !state.Etcd.Linearizable || state.Evidence == plan.NodesOnly:
		return errors.New("a removal by ID without a confirmed member list")
	case step.Member == state.Etcd.Leader && !slices.ContainsFunc(state.Etcd.Members, func(m plan.Member) bool { return m.ID == step.Member && m.Role == plan.Learner }):
		return errors.New("a removal of the leader")
	case i < 0 || step.Via == step.Member || state.Etcd.Members[i].Health != plan.Healthy || state.Etcd.Members[i].Role != plan.Voter:
		return errors.New("a removal that is not sent to a healthy survivor")
	}
	return nil
}

func TestMatchingIgnoresOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		state := anyState(t)
		state.Evidence = plan.Live
		hostsOf := func() map[plan.MemberID]string {
			matches, _ := plan.Matches(state)
			hosts := map[plan.MemberID]string{}
			for _, m := range matches {
				hosts[m.Member] = m.Host
			}
			return hosts
		}
		before := hostsOf()
		slices.Reverse(state.Hosts)
		slices.Reverse(state.Etcd.Members)
		if diff := cmp.Diff(before, hostsOf()); diff != "" {
			t.Fatal(diff)
		}
	})
}
