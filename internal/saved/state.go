package saved

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// Detect picks the adapter for some objects. Given no Nodes, it guesses.
type Detect func(membership.Objects) (membership.Adapter, error)

// State is the cluster as the files show it. Like a live observation it leaves out
// workers, except for the target and any that may run a member.
func (f *Files) State(detect Detect, target string) (plan.State, error) {
	etcd := f.etcd.merge()
	names := map[string]bool{strings.ToLower(target): true}
	inventory, err := f.inventory(etcd, target)
	if err != nil {
		return plan.State{}, err
	}
	for _, h := range inventory {
		names[h.NodeName] = true
	}
	wanted := func(o *object) bool {
		return names[o.name] || isServer(o) || bytes.Contains(o.raw, []byte("deletionTimestamp"))
	}
	state, err := f.assemble(detect, wanted, inventory, etcd)
	if err != nil {
		return plan.State{}, err
	}
	// A Node has no role label for a while during its join.
	mayRun := mayRunHostless(state)
	if len(f.find(kindNode, func(o *object) bool { return mayRun(o) && !wanted(o) })) > 0 {
		if state, err = f.assemble(detect, func(o *object) bool { return wanted(o) || mayRun(o) }, inventory, etcd); err != nil {
			return plan.State{}, err
		}
	}
	state.Now = f.newest.UTC()
	state = f.withSavedStates(state)
	state.Evidence = plan.Saved
	// With no Node to go by, names like "cp-1-3fa9c2d4" show a distro whose servers rejoin.
	if state.Distro == "" && slices.ContainsFunc(etcd.Members, func(m plan.Member) bool { return address.MemberStem(m.Name) != "" }) {
		state.Traits = plan.Traits{Rejoins: true, SuffixedNames: true}
	}
	return state, f.readRecord(&state)
}

func isServer(node *object) bool { return kube.IsServer(node.labels) }

// mayRunHostless finds the Nodes that bear the name or address of a member that matches
// no host, or that is not healthy and so may have lost its address to them.
func mayRunHostless(state plan.State) func(*object) bool {
	matches, _ := plan.Matches(state) // Planning reports an invalid state.
	var names, addresses []string
	for _, match := range matches {
		for _, m := range state.Etcd.Members {
			if m.ID != match.Member || match.Host != "" && m.Health == plan.Healthy {
				continue
			}
			names = append(names, strings.ToLower(m.Name), strings.ToLower(address.MemberStem(m.Name)))
			for _, url := range m.PeerURLs {
				addresses = append(addresses, address.Host(url))
			}
		}
	}
	return func(o *object) bool {
		return slices.Contains(names, o.name) || slices.ContainsFunc(addresses, func(a string) bool { return mentions(o.raw, a) })
	}
}

// mentions reports whether text holds the name or address, and not just one that adds digits to it.
func mentions(text []byte, host string) bool {
	for found := host != ""; found; {
		_, text, found = bytes.Cut(text, []byte(host))
		if found && (len(text) == 0 || text[0] < '0' || text[0] > '9') {
			return true
		}
	}
	return false
}

// detect returns the adapter, and the objects that it reads. Those that are read for a guess
// at the distro may bear its marks.
func (f *Files) detect(detect Detect, nodes []corev1.Node) (adapter membership.Adapter, objects membership.Objects, err error) {
	for range 2 {
		if adapter, err = detect(objects); err != nil {
			break
		}
		if objects, err = f.objectsFor(adapter.Reads()); err != nil {
			break
		}
		objects.Nodes = nodes
	}
	return adapter, objects, err
}

func (f *Files) assemble(detect Detect, wanted func(*object) bool, inventory []plan.Host, etcd plan.Etcd) (plan.State, error) {
	copies, err := f.nodes(wanted)
	if err != nil {
		return plan.State{}, err
	}
	adapter, objects, err := f.detect(detect, copies)
	if err != nil {
		return plan.State{}, err
	}
	objects.Nodes = latest(copies)
	state, err := membership.Assemble(adapter, objects, inventory, etcd)
	if err != nil {
		return plan.State{}, err
	}
	state.HostsKnown, state.Unchecked = f.holds(kindNode), nil // What the files lack is listed apart.
	// The files may hold the Machines of only some servers.
	state.Inventoried = state.Inventoried && !slices.ContainsFunc(state.Hosts[len(inventory):], func(h plan.Host) bool { return h.Etcd || h.APIServer })
	if len(copies) > len(objects.Nodes) {
		all, err := adapter.Describe(membership.Objects{Nodes: copies})
		if err != nil {
			return plan.State{}, err
		}
		crossCheck(&state, all.Hosts)
	}
	return state, nil
}

// nodes decodes every copy of the wanted Nodes, with the rows of tables last.
func (f *Files) nodes(wanted func(*object) bool) ([]corev1.Node, error) {
	found := f.find(kindNode, wanted)
	rank := func(o *object) int {
		if o.row == nil {
			return 0
		}
		return 3 - len(o.row.Status.Addresses)
	}
	slices.SortStableFunc(found, func(a, b *object) int { return cmp.Compare(rank(a), rank(b)) })
	return decodeEach(found, func(o *object, node *corev1.Node) error {
		if o.row != nil {
			*node = *o.row
			return nil
		}
		return unmarshal(o, node)
	})
}

// objectsFor decodes what an adapter would read from a live cluster.
func (f *Files) objectsFor(reads membership.Reads) (objects membership.Objects, err error) {
	if reads.PodSelector != "" {
		selector, err := labels.Parse(reads.PodSelector)
		if err != nil {
			return objects, err
		}
		objects.Pods, err = load[corev1.Pod](f, kindPod, func(o *object) bool {
			return o.namespace == metav1.NamespaceSystem && selector.Matches(labels.Set(o.labels))
		})
		if err != nil {
			return objects, err
		}
	}
	published, err := load[discoveryv1.EndpointSlice](f, kindSlice, func(o *object) bool {
		return o.namespace == metav1.NamespaceDefault && o.name == "kubernetes"
	})
	if err != nil {
		return objects, err
	}
	if len(published) > 0 {
		objects.APIServers = &published[0]
	}
	objects.ConfigMaps, err = load[corev1.ConfigMap](f, kindConfigMap, func(o *object) bool {
		return slices.Contains(reads.ConfigMaps, types.NamespacedName{Namespace: o.namespace, Name: o.name})
	})
	return objects, err
}

// withSavedStates prefers what offramp itself saw, which includes Machines and
// endpoints, and holds the other files against it.
func (f *Files) withSavedStates(assembled plan.State) plan.State {
	all := slices.Clip(f.states)
	if len(all) == 0 {
		return assembled
	}
	state := slices.MaxFunc(all, func(a, b plan.State) int {
		return cmp.Or(cmp.Compare(len(a.Hosts), len(b.Hosts)), a.Now.Compare(b.Now))
	})
	if !state.HostsKnown && assembled.HostsKnown {
		return assembled
	}
	state.Etcd = assembled.Etcd
	if state.Distro == "" {
		state.Distro, state.Traits, state.KeepsNames = assembled.Distro, assembled.Traits, assembled.KeepsNames
	}
	for _, other := range append(all, assembled) {
		crossCheck(&state, other.Hosts)
	}
	return state
}

// crossCheck notes a problem if another account of a host would change a plan.
func crossCheck(state *plan.State, others []plan.Host) {
	known := map[string]*plan.Host{}
	for i := range state.Hosts {
		known[cmp.Or(state.Hosts[i].NodeName, state.Hosts[i].Name)] = &state.Hosts[i]
	}
	var disputed []string
	for _, other := range others {
		name := cmp.Or(other.NodeName, other.Name)
		if h := known[name]; h == nil && (other.Etcd || other.APIServer) || h != nil && disagree(h, &other) {
			disputed = append(disputed, name)
		}
	}
	if len(disputed) == 0 {
		return
	}
	problem := fmt.Sprintf("the files disagree about the host %s", slices.Min(disputed))
	state.Etcd.Problem = cmp.Or(state.Etcd.Problem, problem)
	if state.ExternalDatastore { // Nothing then depends on what is said of etcd.
		state.HostsKnown, state.HostsProblem = false, problem
	}
}

func disagree(h, other *plan.Host) bool {
	a, b := h.Node, other.Node
	switch {
	case other.Life != plan.Running && other.Life != h.Life:
		return true
	case a == nil || b == nil:
		return b != nil
	case (a.Kubelet == plan.Healthy) != (b.Kubelet == plan.Healthy):
		return true
	}
	// A table's row has no UID, and says no more.
	return a.UID != "" && b.UID != "" && (a.UID != b.UID || a.Requested != b.Requested || a.Deleted.IsZero() != b.Deleted.IsZero())
}

func (f *Files) readRecord(state *plan.State) error {
	isRecord := func(o *object) bool {
		return o.namespace == kube.RecordNamespace && o.name == kube.RecordName
	}
	leases, err := load[coordinationv1.Lease](f, kindLease, isRecord)
	if err != nil || len(leases) == 0 {
		return err
	}
	record, err := membership.DecodeRecord(&leases[0])
	if err != nil {
		return fmt.Errorf("%s: the removal record in its Lease is damaged, or of a later format version", f.find(kindLease, isRecord)[0].source.file)
	}
	if len(f.states) > 0 && !record.Equal(state.Record) {
		state.Etcd.Problem = cmp.Or(state.Etcd.Problem, "the saved state and the Lease hold different removal records")
	}
	state.Record = record
	return nil
}
