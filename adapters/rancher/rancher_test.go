package rancher_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/adapters/rancher"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

const (
	joinURL  = "rke.cattle.io/join-url"
	joinedTo = "rke.cattle.io/joined-to"
	initNode = "rke.cattle.io/init-node"
)

// fleet is a cluster as Rancher stores it.
type fleet struct {
	machines []clusterv1.Machine
	secrets  []corev1.Secret
}

func url(name string) string { return "https://" + name + ":9345" }

// newFleet has three servers and a worker, all joined through cp-1, which is being deleted.
func newFleet() *fleet {
	f := &fleet{}
	f.add("cp-1", "", "etcd", "control-plane")
	f.add("cp-2", "cp-1", "etcd", "control-plane")
	f.add("cp-3", "cp-1", "etcd", "control-plane")
	f.add("agent", "cp-1", "worker")
	f.secret("cp-1").Labels[initNode] = "true"
	f.remove("cp-1")
	return f
}

func (f *fleet) add(name, through string, roles ...string) {
	secret := corev1.Secret{
		Type: rancher.PlanSecretType,
		ObjectMeta: metav1.ObjectMeta{
			Name:        name + "-machine-plan",
			Labels:      map[string]string{"rke.cattle.io/machine-name": name, "rke.cattle.io/machine-id": "id-" + name},
			Annotations: map[string]string{},
		},
		Data: map[string][]byte{"plan": []byte("1"), "appliedPlan": []byte("1"), "probe-statuses": []byte(`{"etcd":{"healthy":true}}`)},
	}
	for _, role := range roles {
		secret.Labels["rke.cattle.io/"+role+"-role"] = "true"
	}
	if roles[0] != "worker" {
		secret.Annotations[joinURL] = url(name)
	}
	if through != "" {
		secret.Annotations[joinedTo] = url(through)
	}
	machine := clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: name}}
	machine.Status.NodeRef.Name = name
	capi.RancherHook.Add(&machine)
	f.machines, f.secrets = append(f.machines, machine), append(f.secrets, secret)
}

func (f *fleet) index(name string) int {
	for i := range f.machines {
		if f.machines[i].Name == name {
			return i
		}
	}
	panic("no machine " + name)
}

func (f *fleet) secret(name string) *corev1.Secret { return &f.secrets[f.index(name)] }

func (f *fleet) remove(name string) {
	now := metav1.Now()
	f.machines[f.index(name)].DeletionTimestamp = &now
}

// repoint writes a new plan, as Rancher's planner does, and apply is the agent's answer.
func (f *fleet) repoint(name, through string) {
	s := f.secret(name)
	s.Annotations[joinedTo], s.Data["plan"] = through, []byte("2")
	delete(s.Data, "probe-statuses")
}

func (f *fleet) apply(name, probes string) {
	s := f.secret(name)
	s.Data["appliedPlan"], s.Data["probe-statuses"] = s.Data["plan"], []byte(probes)
}

func (f *fleet) read(t *testing.T) *rancher.Topology {
	t.Helper()
	topology, err := rancher.Read(f.machines, f.secrets)
	if err != nil {
		t.Fatal(err)
	}
	return topology
}

// observe adds what offramp would see of a cluster in which all but down are healthy.
func observe(topology *rancher.Topology, down string) plan.State {
	state := plan.State{Now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		Hosts: topology.Hosts(), HostsKnown: true, Inventoried: true,
		Traits: plan.Traits{Rejoins: true},
		Etcd:   plan.Etcd{ClusterID: 1, Leader: 1, Linearizable: true, AlarmsKnown: true},
	}
	for i := range state.Hosts {
		h := &state.Hosts[i]
		health := plan.Healthy
		if h.Name == down {
			health = plan.Unreachable
		}
		h.Node, h.API, h.Addresses = &plan.Node{UID: h.Name, Kubelet: plan.Healthy}, health, []string{h.Name}
		if h.Etcd {
			state.Etcd.Members = append(state.Etcd.Members, plan.Member{
				ID: plan.MemberID(i + 1), Name: h.Name, PeerURLs: []string{"https://" + h.Name + ":2380"}, Role: plan.Voter, Health: health,
			})
		}
	}
	return state
}

func TestDependants(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*fleet)
		want   []string
	}{
		"everyone joined through it": {func(*fleet) {}, []string{"cp-2", "cp-3", "agent"}},
		"an empty join-url matches nothing": {func(f *fleet) {
			delete(f.secret("cp-1").Annotations, joinURL)
			delete(f.secret("cp-2").Annotations, joinedTo)
			f.secret("cp-3").Annotations[joinedTo] = ""
		}, nil},
		"a deleting machine is never moved": {func(f *fleet) { f.remove("cp-3") }, []string{"cp-2", "agent"}},
		"a replacement has its address":     {func(f *fleet) { f.secret("cp-3").Annotations[joinURL] = url("cp-1") }, nil},
		"no prefix matches":                 {func(f *fleet) { f.secret("agent").Annotations[joinedTo] = url("cp-1") + "0" }, []string{"cp-2", "cp-3"}},
		"foreign Secrets are ignored": {func(f *fleet) {
			f.secret("cp-2").Type = corev1.SecretTypeOpaque
			f.secret("cp-3").Namespace = "elsewhere"
			f.machines = f.machines[:3]
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet()
			c.change(f)
			host := f.read(t).Hosts()[0]
			if diff := cmp.Diff(c.want, host.Dependants); diff != "" || !host.JoinTarget || host.Life != plan.Held {
				t.Errorf("got %+v\n%s", host, diff)
			}
		})
	}
}

func TestRestarting(t *testing.T) {
	for name, c := range map[string]struct {
		data       map[string]string
		restarting bool
	}{
		"settled":                   {nil, false},
		"no plan yet":               {map[string]string{"plan": ""}, false},
		"written, old agent":        {map[string]string{"plan": "2"}, true},
		"pending":                   {map[string]string{"plan": "2", "plan-state": "pending"}, true},
		"pending, old agent done":   {map[string]string{"plan-state": "pending"}, false},
		"being applied again":       {map[string]string{"plan-state": "in-progress"}, true},
		"succeeded":                 {map[string]string{"plan": "2", "plan-state": "succeeded"}, false},
		"failed":                    {map[string]string{"plan-state": "failed"}, true},
		"no probes yet":             {map[string]string{"probe-statuses": ""}, true},
		"etcd's probe fails":        {map[string]string{"probe-statuses": `{"etcd":{"failureCount":3}}`}, true},
		"only the CNI's probe does": {map[string]string{"probe-statuses": `{"calico":{}}`}, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet()
			for key, value := range c.data {
				f.secret("cp-2").Data[key] = []byte(value)
				f.secret("agent").Data[key] = []byte(value)
			}
			topology := f.read(t)
			if hosts := topology.Hosts(); hosts[1].Restarting != c.restarting || hosts[3].Restarting {
				t.Errorf("server restarting %v, worker restarting %v", hosts[1].Restarting, hosts[3].Restarting)
			}
		})
	}
}

// The init node is deleted, and the server elected in its place does not come back.
func TestNamesTheMachineThatBlocks(t *testing.T) {
	f := newFleet()
	expect := func(down string, reason plan.Reason, object, message string) {
		t.Helper()
		topology := f.read(t)
		p, err := plan.Remove(observe(topology, down), plan.Request{Host: "cp-1", SkipDrain: true}, plan.Policy{})
		if err != nil {
			t.Fatal(err)
		}
		if p = topology.Explain(p); p.Reason != reason || p.Object.Name != object || !strings.Contains(p.Message, message) {
			t.Fatalf("got %s (%s), want %s on %q: %s", p, p.Object, reason, object, message)
		}
	}
	expect("", plan.DependantsNotMoved, "cp-1", "has not elected another init node")

	delete(f.secret("cp-1").Labels, initNode)
	f.secret("cp-2").Labels[initNode] = "true"
	f.repoint("cp-2", "")
	expect("", plan.SurvivorRestarting, "cp-2", "has not applied its plan")

	// An older agent counts its failures, and the count outlasts the plan that failed.
	data := f.secret("cp-2").Data
	data["failure-count"], data["failed-checksum"] = []byte("3"), fmt.Appendf(nil, "%x", sha256.Sum256(data["appliedPlan"]))
	expect("", plan.SurvivorRestarting, "cp-2", "has not applied its plan")
	data["failed-checksum"] = fmt.Appendf(nil, "%x", sha256.Sum256(data["plan"]))
	expect("", plan.SurvivorRestarting, "cp-2", "has failed to apply its plan 3 times")

	f.apply("cp-2", `{"etcd":{"healthy":false},"kubelet":{"healthy":true}}`)
	expect("cp-2", plan.SurvivorRestarting, "cp-2", `fails the probes "etcd"`)

	f.apply("cp-2", `{"etcd":{"healthy":true},"calico":{"healthy":false}}`)
	expect("", plan.DependantsNotMoved, "cp-2", `fails the probes "calico"`)

	for _, name := range []string{"cp-3", "agent"} {
		f.repoint(name, url("cp-2"))
	}
	f.apply("cp-2", `{}`)
	expect("", plan.SurvivorRestarting, "cp-3", "has not applied its plan")

	f.apply("cp-3", `{}`)
	expect("", plan.Safe, "", "")
}

func TestSuccessor(t *testing.T) {
	for name, c := range map[string]struct {
		change       func(*fleet)
		target, down string
		want         string
	}{
		"all healthy":               {func(*fleet) {}, "cp-1", "", "cp-2"},
		"the first by name is down": {func(*fleet) {}, "cp-1", "cp-2", "cp-3"},
		"it has no join URL":        {func(f *fleet) { delete(f.secret("cp-2").Annotations, joinURL) }, "cp-1", "", "cp-3"},
		"it is restarting":          {func(f *fleet) { f.repoint("cp-2", "") }, "cp-1", "", "cp-3"},
		"nobody stays":              {func(f *fleet) { f.remove("cp-2") }, "cp-1", "cp-3", ""},
		"split roles": {func(f *fleet) {
			for _, name := range []string{"cp-1", "cp-2", "cp-3"} {
				delete(f.secret(name).Labels, "rke.cattle.io/control-plane-role")
			}
			for _, name := range []string{"api-1", "api-2", "api-3"} {
				f.add(name, "cp-1", "control-plane")
			}
		}, "api-1", "api-2", "api-3"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet()
			c.change(f)
			topology := f.read(t)
			state := observe(topology, c.down)
			got, err := topology.Successor(state, c.target)
			if err != nil || got.Name != c.want {
				t.Errorf("got %q, %v; want %q", got.Name, err, c.want)
			}
			if diff := cmp.Diff(observe(topology, c.down), state); diff != "" {
				t.Errorf("the state was changed:\n%s", diff)
			}
		})
	}
}

func TestBadInput(t *testing.T) {
	f := newFleet()
	if _, err := f.read(t).Successor(plan.State{}, "cp-9"); err == nil || !strings.Contains(err.Error(), "cp-9") {
		t.Errorf("unknown machine: %v", err)
	}
	if _, err := rancher.Read(f.machines, append(f.secrets, f.secrets[1])); err == nil || !strings.Contains(err.Error(), "two plan Secrets") {
		t.Errorf("two Secrets: %v", err)
	}
	f.secret("cp-2").Data["probe-statuses"] = []byte("token")
	if _, err := rancher.Read(f.machines, f.secrets); err == nil || !strings.Contains(err.Error(), "cp-2-machine-plan") || strings.Contains(err.Error(), "token") {
		t.Errorf("damaged probes: %v", err)
	}
}

// During a restore every server is down, and Rancher expects its hook to go all the same.
func TestAForcedRemovalIsReleased(t *testing.T) {
	gate := capi.Gate{Hook: capi.RancherHook, Remover: func(context.Context) (*membership.Remover, error) { return nil, errors.New("no route") }}
	for value, want := range map[string]bool{"true": true, "True": true, "false": false, "": false} {
		f := newFleet()
		bootstrap := &metav1.ObjectMeta{Annotations: map[string]string{"rke.cattle.io/etcd-force-remove": value}}
		waived := rancher.Waive(&f.machines[0], bootstrap)
		result, err := gate.Step(t.Context(), capi.Cluster{Object: &clusterv1.Cluster{}, Machines: f.machines}, &f.machines[0])
		if err != nil || waived != want || result.Release != want {
			t.Errorf("%q: got %v, release=%t, %v", value, result.Plan, result.Release, err)
		}
	}
}
