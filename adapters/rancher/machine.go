package rancher

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/k3sfamily"
)

// PlanSecretType is the type of the Secrets that [Read] takes.
const PlanSecretType corev1.SecretType = "rke.cattle.io/machine-plan"

// The labels and annotations of a plan Secret.
const (
	machineNameLabel   = "rke.cattle.io/machine-name"
	machineIDLabel     = "rke.cattle.io/machine-id"
	initNodeLabel      = "rke.cattle.io/init-node"
	etcdLabel          = k3sfamily.RancherEtcdRole
	controlPlaneLabel  = k3sfamily.RancherAPIRole
	workerLabel        = "rke.cattle.io/worker-role"
	joinURLAnnotation  = "rke.cattle.io/join-url"
	joinedToAnnotation = "rke.cattle.io/joined-to"
)

// Machine is what a plan Secret says of its Machine. It holds nothing secret.
type Machine struct {
	Name string
	// ID is the value for the label rke.cattle.io/init-node-machine-id that makes
	// this machine the init node.
	ID string

	Etcd, ControlPlane, Worker bool
	// InitNode marks the server that the other servers join through.
	InitNode bool
	// JoinURL is where others join through this machine, and JoinedTo is where its
	// latest plan has it join. Either may be empty.
	JoinURL, JoinedTo string

	Plan PlanState
	// FailingProbes names the probes that the machine's agent reports as unhealthy.
	FailingProbes []string
}

// PlanState is how far a machine's agent has got with its latest plan.
type PlanState string

// The states of a plan.
const (
	// NoPlan: Rancher has not written one.
	NoPlan PlanState = ""
	// Applying: the plan is written but not applied, so a restart is still to come.
	Applying PlanState = "applying"
	// Failed: the agent has given up on it.
	Failed PlanState = "failed"
	// Probing: it is applied, and no probe has reported since.
	Probing PlanState = "probing"
	// Applied: it is applied, and its probes have reported.
	Applied PlanState = "applied"
)

func readSecret(secret *corev1.Secret) (Machine, error) {
	m := Machine{
		Name:         secret.Labels[machineNameLabel],
		ID:           secret.Labels[machineIDLabel],
		Etcd:         secret.Labels[etcdLabel] == "true",
		ControlPlane: secret.Labels[controlPlaneLabel] == "true",
		Worker:       secret.Labels[workerLabel] == "true",
		InitNode:     secret.Labels[initNodeLabel] == "true",
		JoinURL:      secret.Annotations[joinURLAnnotation],
		JoinedTo:     secret.Annotations[joinedToAnnotation],
		Plan:         planState(secret.Data),
	}
	if m.Plan != Applied {
		return m, nil
	}
	var probes map[string]struct {
		Healthy bool `json:"healthy"`
	}
	if json.Unmarshal(secret.Data["probe-statuses"], &probes) != nil {
		return Machine{}, fmt.Errorf("the Secret %s: probe-statuses is not a JSON object of probes", secret.Name)
	}
	for name, probe := range probes {
		if !probe.Healthy {
			m.FailingProbes = append(m.FailingProbes, name)
		}
	}
	slices.Sort(m.FailingProbes)
	return m, nil
}

// planState follows Rancher: plan-state decides where the agent has written it, and
// for older agents the plan is compared with the one last applied.
func planState(data map[string][]byte) PlanState {
	switch state := string(data["plan-state"]); {
	case len(data["plan"]) == 0:
		return NoPlan
	case state == "failed":
		return Failed
	case state == "in-progress", state != "succeeded" && !bytes.Equal(data["plan"], data["appliedPlan"]):
		return Applying
	case len(data["probe-statuses"]) == 0: // Rancher deletes them with each new plan.
		return Probing
	}
	return Applied
}

// restarting reports whether the machine's etcd or API server may be down, or about
// to go down, for a change of plan. Other probes, such as the CNI's, cost no quorum.
func (m *Machine) restarting() bool {
	return m.Plan != NoPlan && m.Plan != Applied ||
		slices.Contains(m.FailingProbes, "etcd") || slices.Contains(m.FailingProbes, "kube-apiserver")
}

// trouble says why Rancher's planner is waiting for the machine, if it is.
func (m *Machine) trouble() string {
	switch {
	case m.Plan == Applying:
		return "has not applied its plan"
	case m.Plan == Failed:
		return "failed to apply its plan"
	case m.Plan == Probing:
		return "has not reported its probes since its plan changed"
	case len(m.FailingProbes) > 0:
		return fmt.Sprintf("fails the probes %q", strings.Join(m.FailingProbes, ", "))
	}
	return ""
}

// tier is the machine's place in the order in which Rancher's planner works. It
// starts on a tier only when the ones before it are settled.
func (m *Machine) tier() int {
	return slices.Index([]bool{m.InitNode, m.Etcd, m.ControlPlane, true}, true)
}
