package capi

import (
	"fmt"
	"slices"
	"strings"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/plan"
)

// Role is how much a hook's controller may do in a cluster. Only one controller
// ever removes members.
type Role string

// The roles.
const (
	// Owner: no other controller removes members, so every guarantee holds.
	Owner Role = "Owner"
	// Assistant: KCP or the RKE2 provider removes them, after every other hook. We
	// check, move leadership and release, and remove only the members of Machines
	// that have no Node.
	Assistant Role = "Assistant"
	// Reporter: Rancher or the k3s provider removes them, and waits for nobody. We
	// change nothing and hold nothing.
	Reporter Role = "Reporter"
)

// owners are the controllers that remove members, the least patient first. The k3s
// provider adds its hook only as it deletes a Machine, so the kind counts too.
var owners = []struct {
	hook   Hook
	kind   string
	leaves Role
}{
	{RancherHook, "RKEControlPlane", Reporter},
	{K3sHook, "KThreesControlPlane", Reporter},
	{KCPHook, "KubeadmControlPlane", Assistant},
	{RKE2Hook, "RKE2ControlPlane", Assistant},
}

// Role returns the role of the hook's controller in a cluster. The hook of one of
// the four owners is always the Owner.
func (h Hook) Role(c Cluster) Role {
	if h != OfframpHook && slices.Contains(knownHooks, h) {
		return Owner
	}
	for _, o := range owners {
		if c.Object.Spec.ControlPlaneRef.Kind == o.kind ||
			slices.ContainsFunc(c.Machines, func(m clusterv1.Machine) bool { return IsServer(&m) && o.hook.Holds(&m) }) {
			return o.leaves
		}
	}
	return Owner
}

// DefaultPatience is how long other hooks are given to finish.
const DefaultPatience = 5 * time.Minute

// Turn reports whether a deleting Machine's member is due to go and, if not, why not.
//
// It is due once Cluster API has drained the Node and other pre-terminate hooks, which
// may need its kubelet, are done. One of those may be waiting for ours in turn, so
// they get patience and no more; they go on holding the infrastructure. An Assistant
// does not wait for the owner's hook, but does wait for older deletions, since the
// owner will.
func (h Hook) Turn(c Cluster, machine *clusterv1.Machine, patience time.Duration, now time.Time) (due bool, why plan.Finding) {
	object := plan.Object{Kind: "Machine", Name: machine.Name}
	if !atPreTerminate(machine) {
		return false, plan.Finding{
			Reason: plan.Draining, Object: object,
			Message: "Cluster API has not finished draining " + machine.Name,
			Remedy:  "see the Machine's Deleting condition",
		}
	}
	assists := h.Role(c) == Assistant
	if oldest := c.Deleting(); assists && len(oldest) > 0 && oldest[0].Name != machine.Name {
		return false, plan.Finding{
			Reason: plan.OtherRemoval, Object: plan.Object{Kind: "Machine", Name: oldest[0].Name},
			Message: oldest[0].Name + " was deleted first",
			Remedy:  "wait until that Machine has gone",
		}
	}

	var others []string
	for key := range machine.Annotations {
		other := Hook(key)
		waitsForUs := assists && (other == KCPHook || other == RKE2Hook)
		if strings.HasPrefix(key, hookPrefix) && other != h && !waitsForUs {
			others = append(others, key)
		}
	}
	if len(others) == 0 || now.Sub(lastProgress(machine)) >= patience {
		return true, plan.Finding{}
	}
	slices.Sort(others)
	return false, plan.Finding{
		Reason: plan.OtherHooks, Object: object,
		Message: fmt.Sprintf("other hooks have up to %s to finish first: %s", patience, strings.Join(others, ", ")),
		Remedy:  "wait, or see to the controllers of those hooks",
	}
}

func atPreTerminate(m *clusterv1.Machine) bool {
	return m.DeletionTimestamp != nil && phase(m) == clusterv1.MachineDeletingWaitingForPreTerminateHookReason
}

// lastProgress is the latest time that a deleting Machine gives for the start of a
// phase. The Deleting condition keeps the time of its first reason.
func lastProgress(m *clusterv1.Machine) time.Time {
	times := []time.Time{m.DeletionTimestamp.Time}
	if d := m.Status.Deletion; d != nil {
		times = append(times, d.NodeDrainStartTime.Time, d.WaitForNodeVolumeDetachStartTime.Time)
	}
	for _, c := range m.GetV1Beta1Conditions() {
		if c.Type == clusterv1.VolumeDetachSucceededV1Beta1Condition || c.Type == clusterv1.DrainingSucceededV1Beta1Condition {
			times = append(times, c.LastTransitionTime.Time)
		}
	}
	return slices.MaxFunc(times, time.Time.Compare)
}
