package rancher

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/internal/k3sfamily"
	"github.com/offramp/offramp/internal/words"
)

// PlanSecretType is the type of the Secrets that [Read] takes.
const PlanSecretType corev1.SecretType = "rke.cattle.io/machine-plan"

// The labels and annotations of a plan Secret.
const (
	machineNameLabel   = "rke.cattle.io/machine-name"
	machineIDLabel     = "rke.cattle.io/machine-id"
	initNodeLabel      = "rke.cattle.io/init-node"
	workerLabel        = "rke.cattle.io/worker-role"
	joinURLAnnotation  = "rke.cattle.io/join-url"
	joinedToAnnotation = "rke.cattle.io/joined-to"
)

// Machine is a server that others can join through.
type Machine struct {
	Name string
	// ID is the value for the label rke.cattle.io/init-node-machine-id that makes
	// this machine the init node.
	ID string
	// JoinURL is where others join through it.
	JoinURL string
}

// machine is what a plan Secret says of its Machine. It has nothing secret.
type machine struct {
	Machine
	etcd, controlPlane, worker bool
	// initNode marks the server that the other servers join through.
	initNode bool
	// joinedTo is where its latest plan has it join, if anywhere.
	joinedTo string

	plan planState
	// failures counts the agent's failed tries at that plan.
	failures int
	// failingProbes names the probes that the machine's agent reports as unhealthy.
	failingProbes []string
}

// planState is how far a machine's agent has got with its latest plan.
type planState int

const (
	// noPlan: Rancher has not written one.
	noPlan planState = iota
	// applying: the plan is written but not applied, so a restart is still to come.
	applying
	// failed: the agent has given up on it.
	failed
	// probing: it is applied, and no probe has reported since.
	probing
	// applied: it is applied, and its probes have reported.
	applied
)

func readSecret(secret *corev1.Secret) (machine, error) {
	m := machine{
		Machine:      Machine{Name: secret.Labels[machineNameLabel], ID: secret.Labels[machineIDLabel], JoinURL: secret.Annotations[joinURLAnnotation]},
		etcd:         secret.Labels[k3sfamily.RancherEtcdRole] == "true",
		controlPlane: secret.Labels[k3sfamily.RancherAPIRole] == "true",
		worker:       secret.Labels[workerLabel] == "true",
		initNode:     secret.Labels[initNodeLabel] == "true",
		joinedTo:     secret.Annotations[joinedToAnnotation],
		plan:         planStateOf(secret.Data),
		failures:     failuresOf(secret.Data),
	}
	if m.plan != applied {
		return m, nil
	}
	var probes map[string]struct {
		Healthy bool `json:"healthy"`
	}
	if json.Unmarshal(secret.Data["probe-statuses"], &probes) != nil {
		return machine{}, fmt.Errorf("the Secret %s: probe-statuses is not a JSON object of probes", secret.Name)
	}
	for name, probe := range probes {
		if !probe.Healthy {
			m.failingProbes = append(m.failingProbes, name)
		}
	}
	slices.Sort(m.failingProbes)
	return m, nil
}

// planStateOf follows Rancher: plan-state decides where the agent has written it, and
// for older agents the plan is compared with the one last applied.
func planStateOf(data map[string][]byte) planState {
	switch state := string(data["plan-state"]); {
	case len(data["plan"]) == 0:
		return noPlan
	case state == "failed":
		return failed
	case state == "in-progress", state != "succeeded" && !bytes.Equal(data["plan"], data["appliedPlan"]):
		return applying
	case len(data["probe-statuses"]) == 0: // Rancher deletes them with each new plan.
		return probing
	}
	return applied
}

// failuresOf reads how older agents, which write no plan-state, report a failure. The count
// may be left from an earlier plan, so the checksum must be this plan's.
func failuresOf(data map[string][]byte) int {
	sum := sha256.Sum256(data["plan"])
	if failed, known := data["failed-checksum"]; known && string(failed) != hex.EncodeToString(sum[:]) {
		return 0
	}
	count, _ := strconv.Atoi(string(data["failure-count"])) // It is empty when there is none.
	return count
}

// restarting reports whether the machine's etcd or API server may be down, or about
// to go down, for a change of plan. Other probes, such as the CNI's, cost no quorum.
func (m *machine) restarting() bool {
	unsettled := m.plan != noPlan && m.plan != applied
	return unsettled || slices.Contains(m.failingProbes, "etcd") || slices.Contains(m.failingProbes, "kube-apiserver")
}

// trouble says why Rancher's planner is waiting for the machine, if it is.
func (m *machine) trouble() string {
	switch {
	case m.plan == applying && m.failures > 0:
		return "has failed to apply its plan " + words.Count(m.failures, "time")
	case m.plan == applying:
		return "has not applied its plan"
	case m.plan == failed:
		return "failed to apply its plan"
	case m.plan == probing:
		return "has not reported its probes since its plan changed"
	case len(m.failingProbes) > 0:
		return fmt.Sprintf("fails the probes %q", strings.Join(m.failingProbes, ", "))
	}
	return ""
}

// tier is the machine's place in the order in which Rancher's planner works. It
// starts on a tier only when the ones before it are settled.
func (m *machine) tier() int {
	return slices.Index([]bool{m.initNode, m.etcd, m.controlPlane, true}, true)
}
