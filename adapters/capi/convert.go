package capi

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

const (
	apiV1beta1 = "cluster.x-k8s.io/v1beta1"
	apiV1beta2 = "cluster.x-k8s.io/v1beta2"
)

// Decode reads one Machine, v1beta2 or v1beta1, from JSON. A v1beta1 Machine is
// converted as by [FromV1beta1].
func Decode(data []byte) (clusterv1.Machine, error) {
	var kind metav1.TypeMeta
	if err := json.Unmarshal(data, &kind); err != nil {
		return clusterv1.Machine{}, fmt.Errorf("read Machine: %w", err)
	}
	knownVersion := kind.APIVersion == apiV1beta2 || kind.APIVersion == apiV1beta1
	if kind.Kind != "Machine" || !knownVersion {
		return clusterv1.Machine{}, fmt.Errorf("read Machine: got kind %q of %q, want a Machine of %s or %s", kind.Kind, kind.APIVersion, apiV1beta2, apiV1beta1)
	}
	if kind.APIVersion == apiV1beta1 {
		return decodeV1beta1(data)
	}
	var machine clusterv1.Machine
	if err := json.Unmarshal(data, &machine); err != nil {
		return clusterv1.Machine{}, fmt.Errorf("read Machine: %w", err)
	}
	keepHookWait(&machine, data)
	return machine, nil
}

// hookWaitIn reads from a Machine's JSON when it began to wait for its pre-terminate hooks.
// Cluster API says so from 1.14 on, and the types that we are built with may be older.
func hookWaitIn(data []byte) time.Time {
	var machine struct {
		Status struct {
			Deletion struct {
				Began metav1.Time `json:"waitForPreTerminateHookStartTime"`
			} `json:"deletion"`
		} `json:"status"`
	}
	_ = json.Unmarshal(data, &machine) // It has been decoded once already.
	return machine.Status.Deletion.Began.Time
}

// keepHookWait puts that time where every version of the types has room for it.
func keepHookWait(machine *clusterv1.Machine, data []byte) {
	if began := hookWaitIn(data); !began.IsZero() {
		waiting := clusterv1.Condition{Type: clusterv1.PreTerminateDeleteHookSucceededV1Beta1Condition, Status: corev1.ConditionFalse, LastTransitionTime: metav1.NewTime(began)}
		machine.SetV1Beta1Conditions(append(clusterv1.Conditions{waiting}, machine.GetV1Beta1Conditions()...))
	}
}

// FromV1beta1 converts a v1beta1 Machine, typed or unstructured. The result has the
// fields that this package reads and no others, so never write it back. (The
// parameter is not typed because the v1beta1 package imports controller-runtime.)
func FromV1beta1(machine runtime.Object) (clusterv1.Machine, error) {
	if _, current := machine.(*clusterv1.Machine); current {
		return clusterv1.Machine{}, fmt.Errorf("read Machine: it is already of %s", apiV1beta2)
	}
	data, err := json.Marshal(machine)
	if err != nil {
		return clusterv1.Machine{}, fmt.Errorf("read Machine: %w", err)
	}
	if string(data) == "null" {
		return clusterv1.Machine{}, fmt.Errorf("read Machine: got nil, want a Machine of %s", apiV1beta1)
	}
	if machine.GetObjectKind().GroupVersionKind().Empty() { // As typed clients leave it.
		return decodeV1beta1(data)
	}
	return Decode(data)
}

type machineV1beta1 struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		ClusterName string `json:"clusterName"`
		Bootstrap   *struct {
			ConfigRef corev1.ObjectReference `json:"configRef"`
		} `json:"bootstrap"`
		InfrastructureRef       corev1.ObjectReference `json:"infrastructureRef"`
		Version                 string                 `json:"version"`
		ProviderID              string                 `json:"providerID"`
		FailureDomain           string                 `json:"failureDomain"`
		NodeDrainTimeout        *metav1.Duration       `json:"nodeDrainTimeout"`
		NodeVolumeDetachTimeout *metav1.Duration       `json:"nodeVolumeDetachTimeout"`
	} `json:"spec"`
	Status struct {
		NodeRef    clusterv1.MachineNodeReference   `json:"nodeRef"`
		Addresses  clusterv1.MachineAddresses       `json:"addresses"`
		Deletion   *clusterv1.MachineDeletionStatus `json:"deletion"`
		Conditions []metav1.Condition               `json:"conditions"`
		V1beta2    struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"v1beta2"`
	} `json:"status"`
}

func decodeV1beta1(data []byte) (clusterv1.Machine, error) {
	var old machineV1beta1
	if err := json.Unmarshal(data, &old); err != nil {
		return clusterv1.Machine{}, fmt.Errorf("read Machine: %w", err)
	}
	if old.Spec.Bootstrap == nil {
		return clusterv1.Machine{}, fmt.Errorf("read Machine: %q has no spec.bootstrap, so it is not a Machine", old.Metadata.Name)
	}
	machine := clusterv1.Machine{
		TypeMeta:   metav1.TypeMeta{APIVersion: apiV1beta2, Kind: "Machine"},
		ObjectMeta: old.Metadata,
		Spec: clusterv1.MachineSpec{
			ClusterName:       old.Spec.ClusterName,
			Bootstrap:         clusterv1.Bootstrap{ConfigRef: reference(old.Spec.Bootstrap.ConfigRef)},
			InfrastructureRef: reference(old.Spec.InfrastructureRef),
			Version:           old.Spec.Version,
			ProviderID:        old.Spec.ProviderID,
			FailureDomain:     old.Spec.FailureDomain,
			Deletion: clusterv1.MachineDeletionSpec{
				NodeDrainTimeoutSeconds:        seconds(old.Spec.NodeDrainTimeout),
				NodeVolumeDetachTimeoutSeconds: seconds(old.Spec.NodeVolumeDetachTimeout),
			},
		},
		Status: clusterv1.MachineStatus{
			NodeRef:    old.Status.NodeRef,
			Addresses:  old.Status.Addresses,
			Deletion:   old.Status.Deletion,
			Conditions: old.Status.V1beta2.Conditions,
		},
	}
	if len(machine.Status.Conditions) == 0 {
		machine.Status.Conditions = fromLegacy(old.Status.Conditions)
	}
	if times := deletionConditions(old.Status.Conditions); len(times) > 0 {
		machine.SetV1Beta1Conditions(times)
	}
	keepHookWait(&machine, data)
	return machine, nil
}

func reference(old corev1.ObjectReference) clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: old.GroupVersionKind().Group, Kind: old.Kind, Name: old.Name}
}

// deletionConditions are those whose times say how far a deletion has got, and when.
func deletionConditions(legacy []metav1.Condition) (kept clusterv1.Conditions) {
	for _, c := range legacy {
		if kind := clusterv1.ConditionType(c.Type); slices.Contains(deletionSteps, kind) {
			kept = append(kept, clusterv1.Condition{Type: kind, Status: corev1.ConditionStatus(c.Status), LastTransitionTime: c.LastTransitionTime})
		}
	}
	return kept
}

// seconds rounds up, because zero would mean no timeout.
func seconds(d *metav1.Duration) *int32 {
	if d == nil {
		return nil
	}
	s := int32(min(max(math.Ceil(d.Seconds()), 0), math.MaxInt32))
	return &s
}

// fromLegacy derives the conditions that Cluster API did not write before 1.9.
func fromLegacy(legacy []metav1.Condition) []metav1.Condition {
	var conditions []metav1.Condition
	for _, c := range legacy {
		switch kind := clusterv1.ConditionType(c.Type); {
		case kind == clusterv1.MachineOwnerRemediatedV1Beta1Condition:
		case kind == clusterv1.InfrastructureReadyV1Beta1Condition && c.Reason == clusterv1.DeletedV1Beta1Reason:
			c.Reason = clusterv1.MachineInfrastructureDeletedReason
		case kind == clusterv1.PreTerminateDeleteHookSucceededV1Beta1Condition:
			c.Reason = clusterv1.MachineDeletingWaitingForPreTerminateHookReason
			if c.Status == metav1.ConditionTrue {
				c.Reason = clusterv1.MachineDeletingWaitingForInfrastructureDeletionReason
			}
			c.Type, c.Status = clusterv1.MachineDeletingCondition, metav1.ConditionTrue
		default:
			continue
		}
		conditions = append(conditions, c)
	}
	return conditions
}
