// Package rancher tells offramp who is joined through whom in a cluster that
// Rancher provisions, from its Machines and machine-plan Secrets.
//
// It only reads. Rancher's planner elects the init node and re-points the others;
// the removal waits for that, and [Topology.Explain] says which machine it is stuck
// on. The package imports none of Rancher's modules.
package rancher

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/plan"
)

// Topology is one reading of a cluster. Read a new one for each step.
type Topology struct {
	hosts []plan.Host
	// machines are in the order of the planner's tiers, and then by name.
	machines []machine
	leaving  map[string]bool
}

// Read combines one cluster's Machines, workers included, with their plan Secrets.
// Other Secrets, and those of other Machines, are ignored.
func Read(machines []clusterv1.Machine, secrets []corev1.Secret) (*Topology, error) {
	t := &Topology{hosts: capi.Hosts(machines), leaving: map[string]bool{}}
	index := make(map[string]int, len(machines))
	for i := range machines {
		index[machines[i].Name] = i
		t.leaving[machines[i].Name] = t.hosts[i].Life != plan.Running
	}

	seen := map[string]string{}
	for i := range secrets {
		secret := &secrets[i]
		name := secret.Labels[machineNameLabel]
		at, ours := index[name]
		if !ours || secret.Type != PlanSecretType || secret.Namespace != machines[at].Namespace {
			continue
		}
		if other, twice := seen[name]; twice {
			return nil, fmt.Errorf("the Machine %s has two plan Secrets, %s and %s", name, other, secret.Name)
		}
		seen[name] = secret.Name
		m, err := readSecret(secret)
		if err != nil {
			return nil, err
		}
		t.machines = append(t.machines, m)
	}
	slices.SortFunc(t.machines, func(a, b machine) int { return cmp.Or(a.tier()-b.tier(), cmp.Compare(a.Name, b.Name)) })

	// The planner never re-points a deleting machine, so nothing waits for one.
	joined, served := map[string][]string{}, map[string]bool{}
	for _, m := range t.machines {
		if t.leaving[m.Name] {
			continue
		}
		served[m.JoinURL] = true
		if m.joinedTo != "" && m.joinedTo != m.JoinURL {
			joined[m.joinedTo] = append(joined[m.joinedTo], m.Name)
		}
	}
	for _, m := range t.machines {
		host := &t.hosts[index[m.Name]]
		if m.etcd || m.controlPlane || m.worker {
			host.Etcd, host.APIServer = m.etcd, m.controlPlane
		}
		host.Restarting = host.Restarting || (host.Etcd || host.APIServer) && !t.leaving[m.Name] && m.restarting()
		// If a replacement has taken over the address, the dependants have no need to move.
		if !t.leaving[m.Name] || !served[m.JoinURL] {
			host.Dependants = joined[m.JoinURL]
		}
		host.JoinTarget = m.initNode || len(host.Dependants) > 0
	}
	return t, nil
}

// forceRemove is what Rancher sets on an RKEBootstrap whose Machine must go whatever the state of etcd.
const forceRemove = "rke.cattle.io/etcd-force-remove"

// Waive gives a Machine [capi.WaiveAnnotation] if its RKEBootstrap asks for a forced removal, as
// it does during a snapshot restore, and reports whether it has. The Machine need not be written back.
func Waive(machine *clusterv1.Machine, bootstrap metav1.Object) bool {
	forced := strings.EqualFold(bootstrap.GetAnnotations()[forceRemove], "true")
	if forced {
		metav1.SetMetaDataAnnotation(&machine.ObjectMeta, capi.WaiveAnnotation, forceRemove)
	}
	return forced
}

// Hosts returns the cluster's hosts, for the Inventory of a membership.Remover. They
// are those of [capi.Hosts], with roles, JoinTarget, Dependants and Restarting.
func (t *Topology) Hosts() []plan.Host { return slices.Clone(t.hosts) }

// Successor recommends the machine that should take over from the named one: the
// healthiest in state that is staying, has the same role and can be joined through.
// Rancher's own election takes the first by name, whatever its health. The Name is
// empty if no machine will do.
func (t *Topology) Successor(state plan.State, name string) (Machine, error) {
	at := slices.IndexFunc(t.hosts, func(h plan.Host) bool { return h.Name == name })
	if at < 0 {
		return Machine{}, fmt.Errorf("the cluster has no Machine %q", name)
	}
	fit := map[string]Machine{}
	for _, m := range t.machines {
		sameRole := m.controlPlane
		if t.hosts[at].Etcd {
			sameRole = m.etcd
		}
		if sameRole && m.JoinURL != "" && !m.restarting() {
			fit[m.Name] = m.Machine
		}
	}
	successor, err := plan.Successor(state, name, slices.Collect(maps.Keys(fit)))
	return fit[successor], err
}

// Explain returns p with the machine that Rancher's planner is stuck on as its
// Object, if p waits for dependants or for a restart. That is often not a dependant:
// nobody is re-pointed until the new init node is back.
func (t *Topology) Explain(p plan.Plan) plan.Plan {
	if p.Reason != plan.DependantsNotMoved && p.Reason != plan.SurvivorRestarting {
		return p
	}
	for _, m := range t.machines {
		switch {
		case m.Name == p.Host && m.initNode && p.Reason == plan.DependantsNotMoved:
			p.Object = plan.Object{Kind: "Machine", Name: m.Name}
			p.Message += fmt.Sprintf("; Rancher has not elected another init node in place of %s", m.Name)
			p.Remedy = "Delete the Machine if you have not, and check that the label rke.cattle.io/init-node-machine-id does not pin it."
			return p
		case t.leaving[m.Name], m.trouble() == "":
		case p.Reason == plan.DependantsNotMoved, m.Name == p.Object.Name:
			p.Object = plan.Object{Kind: "Machine", Name: m.Name}
			p.Message += fmt.Sprintf("; Rancher is waiting for %s, which %s", m.Name, m.trouble())
			p.Remedy = fmt.Sprintf("Check rancher-system-agent and the k3s or RKE2 service on %s. Do not edit joined-to: that changes no host.", m.Name)
			return p
		}
	}
	return p
}
