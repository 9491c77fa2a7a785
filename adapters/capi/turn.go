package capi

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/plan"
)

const (
	// DefaultPatience is how long other hooks are given to finish.
	DefaultPatience = 5 * time.Minute
	// Forever is a patience with no limit, which is what KCP and the RKE2 provider have.
	Forever time.Duration = math.MaxInt64
)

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
	message := fmt.Sprintf("other hooks have up to %s to finish first: ", patience)
	if patience == Forever {
		message = "other hooks must finish first: "
	}
	return false, plan.Finding{
		Reason: plan.OtherHooks, Object: object,
		Message: message + strings.Join(others, ", "),
		Remedy:  "wait, or see to the controllers of those hooks",
	}
}

func atPreTerminate(m *clusterv1.Machine) bool {
	return m.DeletionTimestamp != nil && phase(m) == clusterv1.MachineDeletingWaitingForPreTerminateHookReason
}

// deletionSteps are the older conditions, which alone say when each step of a deletion ended.
var deletionSteps = []clusterv1.ConditionType{
	clusterv1.DrainingSucceededV1Beta1Condition,
	clusterv1.VolumeDetachSucceededV1Beta1Condition,
	clusterv1.PreTerminateDeleteHookSucceededV1Beta1Condition,
}

// lastProgress is when a deleting Machine reached its hooks, or else the latest time that it
// gives for the start of a phase. The Deleting condition keeps the time of its first reason.
func lastProgress(m *clusterv1.Machine) time.Time {
	if began := hookWaitBegan(m); !began.IsZero() && atPreTerminate(m) {
		return began
	}
	times := []time.Time{m.DeletionTimestamp.Time}
	if d := m.Status.Deletion; d != nil {
		times = append(times, d.NodeDrainStartTime.Time, d.WaitForNodeVolumeDetachStartTime.Time)
	}
	for _, c := range m.GetV1Beta1Conditions() {
		if slices.Contains(deletionSteps, c.Type) {
			times = append(times, c.LastTransitionTime.Time)
		}
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

func hookWaitBegan(m *clusterv1.Machine) time.Time {
	data, _ := json.Marshal(clusterv1.Machine{Status: clusterv1.MachineStatus{Deletion: m.Status.Deletion}}) // Times always marshal.
	if began := hookWaitIn(data); !began.IsZero() {
		return began
	}
	for _, c := range m.GetV1Beta1Conditions() {
		if c.Type == clusterv1.PreTerminateDeleteHookSucceededV1Beta1Condition {
			return c.LastTransitionTime.Time
		}
	}
	return time.Time{}
}
