package membership

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/plan"
)

// Assemble builds a state from objects that have already been read, such as saved
// ones. The caller sets its Now, Evidence and Record.
//
// An inventory that is not empty must list every control-plane host.
func Assemble(adapter Adapter, objects Objects, inventory []plan.Host, etcd plan.Etcd) (plan.State, error) {
	d, err := describe(adapter, objects)
	if err != nil {
		return plan.State{}, err
	}
	return d.state(adapter, objects, inventory, etcd), nil
}

func describe(adapter Adapter, objects Objects) (Description, error) {
	d, err := adapter.Describe(objects)
	if err != nil {
		return d, fmt.Errorf("reading the %s cluster: %w", adapter.Name(), err)
	}
	return d, nil
}

func (d Description) state(adapter Adapter, objects Objects, inventory []plan.Host, etcd plan.Etcd) plan.State {
	_, tidies := adapter.(Tidier)
	state := plan.State{
		KeepsNames:        tidies,
		Distro:            adapter.Name(),
		Traits:            adapter.Traits(),
		ExternalDatastore: d.external(etcd),
		Etcd:              etcd,
		Hosts:             merge(d.Hosts, inventory),
		HostsKnown:        true,
		Inventoried:       len(inventory) > 0,
		Published:         readyAddresses(objects.APIServers),
		Unchecked:         d.Unchecked,
	}
	for _, endpoint := range d.Endpoints {
		state.Endpoints = append(state.Endpoints, endpointAt(plan.ClusterEndpoint, endpoint))
	}
	for _, endpoint := range d.DatastoreEndpoints {
		e := endpointAt(plan.DatastoreEndpoint, endpoint)
		e.Port = address.Port(endpoint)
		state.Endpoints = append(state.Endpoints, e)
	}
	return state
}

func (d Description) external(etcd plan.Etcd) bool {
	presumed := d.Datastore == NoEtcdSeen && len(etcd.Members) == 0
	return d.Datastore == External || presumed
}

func endpointAt(kind plan.EndpointKind, location string) plan.Endpoint {
	return plan.Endpoint{Kind: kind, Addresses: []string{address.Host(location)}}
}

func readyAddresses(slice *discoveryv1.EndpointSlice) (addresses []string) {
	if slice == nil {
		return nil
	}
	for _, e := range slice.Endpoints {
		if ready := e.Conditions.Ready; ready == nil || *ready { // The API says to take nil for true.
			addresses = append(addresses, e.Addresses...)
		}
	}
	return addresses
}

// merge joins each listed host to its Node. A Node can register some time before its
// Machine points at it, and the two must not pass for different hosts meanwhile.
func merge(nodes, inventory []plan.Host) []plan.Host {
	if len(inventory) == 0 {
		return nodes
	}
	const ambiguous = -1
	index := map[string]int{}
	add := func(key string, i int) {
		if other, ok := index[key]; ok && other != i {
			i = ambiguous
		}
		index[key] = i
	}
	for i, n := range nodes {
		for _, key := range append(weakKeys(n), nodeKey(n)) {
			add(key, i)
		}
	}

	hosts, taken := slices.Clone(inventory), make([]bool, len(nodes))
	join := func(h *plan.Host, keys ...string) {
		for _, key := range keys {
			i, found := index[key]
			free := found && i != ambiguous && !taken[i]
			if free && h.Node == nil && !otherMachine(*h, nodes[i]) {
				*h, taken[i] = withNode(*h, nodes[i]), true
			}
		}
	}
	// Hosts that name their Node go first, so that a mere resemblance cannot take it from them.
	for i := range hosts {
		if hosts[i].NodeName != "" {
			join(&hosts[i], nodeKey(hosts[i]))
		}
	}
	for i := range hosts {
		if h := &hosts[i]; h.NodeName == "" && h.Life != plan.Stopped {
			join(h, weakKeys(*h)...)
		}
	}

	names := make(map[string]bool, len(hosts))
	for _, h := range hosts {
		names[strings.ToLower(h.Name)] = true
	}
	for i, n := range nodes {
		if taken[i] {
			continue
		}
		if names[strings.ToLower(n.Name)] {
			n.Name = "node/" + n.Name // Another host's Machine has this name.
		}
		n.Unlisted = true
		hosts = append(hosts, n)
	}
	return hosts
}

func nodeKey(h plan.Host) string { return "node " + strings.ToLower(h.NodeName) }

// weakKeys identify a host that has no Node reference, the strongest first.
func weakKeys(h plan.Host) []string {
	var keys []string
	if h.ProviderID != "" {
		keys = append(keys, "provider "+h.ProviderID)
	}
	for _, a := range h.Addresses {
		keys = append(keys, "address "+address.Canonical(a))
	}
	return append(keys, "name "+strings.ToLower(h.Name))
}

// otherMachine reports whether a Node that only resembles the host is provably not its own.
func otherMachine(h, node plan.Host) bool {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	return h.NodeName == "" && (differ(h.ProviderID, node.ProviderID) || differ(h.Machine, node.Machine))
}

// withNode takes identity and intent from the inventory, and facts from the Node.
func withNode(h, node plan.Host) plan.Host {
	if node.Etcd || node.APIServer {
		h.Etcd, h.APIServer = node.Etcd, node.APIServer
	}
	h.NodeName, h.Node, h.API = node.NodeName, node.Node, node.API
	h.MemberName, h.MemberAddress = cmp.Or(node.MemberName, h.MemberName), cmp.Or(node.MemberAddress, h.MemberAddress)
	h.Machine, h.ProviderID = cmp.Or(h.Machine, node.Machine), cmp.Or(h.ProviderID, node.ProviderID)
	h.FailureDomain = cmp.Or(h.FailureDomain, node.FailureDomain)
	h.APIAddress, h.AnyMember = node.APIAddress, node.AnyMember
	h.JoinTarget, h.Founder = h.JoinTarget || node.JoinTarget, node.Founder
	own := slices.DeleteFunc(slices.Clone(h.Addresses), func(a string) bool { return slices.Contains(node.Addresses, a) })
	h.Addresses = slices.Concat(node.Addresses, own)
	if h.Created.IsZero() {
		h.Created = node.Created
	}
	return h
}
