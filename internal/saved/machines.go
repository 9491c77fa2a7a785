package saved

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/plan"
)

// inventory returns the servers among the Machines, and the target. A management
// cluster's list covers many clusters, so it takes the one that fits the other files best.
func (f *Files) inventory(etcd plan.Etcd, target string) ([]plan.Host, error) {
	machines, err := decodeEach(f.find(kindMachine, func(o *object) bool {
		return strings.EqualFold(o.name, target) || capi.IsServer(&metav1.ObjectMeta{Labels: o.labels})
	}), decodeMachine)
	if err != nil || len(machines) == 0 {
		return nil, err
	}
	clusters := map[string][]clusterv1.Machine{}
	for _, m := range latest(machines) {
		key := m.Namespace + "/" + m.Spec.ClusterName
		clusters[key] = append(clusters[key], m)
	}

	known := map[string]bool{strings.ToLower(target): true}
	for _, node := range f.find(kindNode, isServer) {
		known[node.name] = true
	}
	for _, m := range etcd.Members {
		known[strings.ToLower(m.Name)] = true
		for _, url := range m.PeerURLs {
			known[address.Host(url)] = true
		}
	}
	delete(known, "")
	var best []string
	most := 0
	for _, key := range slices.Sorted(maps.Keys(clusters)) {
		fits := 0
		for _, h := range capi.Hosts(clusters[key]) {
			for _, clue := range append(h.Addresses, h.Name, h.NodeName) {
				if known[address.Canonical(clue)] {
					fits++
				}
			}
		}
		if fits > most {
			best, most = nil, fits
		}
		if fits == most {
			best = append(best, key)
		}
	}
	if len(best) > 1 {
		return nil, fmt.Errorf("the Machines of both %s and %s could be this cluster's; save only one cluster's, with -l %s=NAME",
			best[0], best[1], clusterv1.ClusterNameLabel)
	}
	return capi.Hosts(clusters[best[0]]), nil
}

func decodeMachine(o *object, machine *clusterv1.Machine) (err error) {
	var data json.RawMessage
	if err = unmarshal(o, &data); err == nil {
		*machine, err = capi.Decode(data)
	}
	return err
}
