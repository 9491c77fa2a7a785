package capi

import (
	"fmt"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/plan"
)

// misconfigured is a fault of the calling program, which no wait would cure.
func misconfigured(field, problem string) error {
	return fmt.Errorf("%w: %s %s", plan.ErrInvalid, field, problem)
}

func (g Gate) check(c Cluster) error {
	switch {
	case g.Remover == nil:
		return misconfigured("Gate.Remover", "is nil")
	case g.Patience < 0:
		return misconfigured("Gate.Patience", "is negative; capi.Forever sets no limit")
	case !strings.HasPrefix(string(g.hook()), hookPrefix):
		return misconfigured("Gate.Hook", "does not begin with "+hookPrefix+", so it would hold nothing")
	case c.Object == nil:
		return misconfigured("Cluster.Object", "is nil")
	}
	for i := range c.Machines {
		if m := &c.Machines[i]; g.needsLabels(c) && c.unlabelled(m, g.hook()) {
			return lacksLabel(m)
		}
	}
	return nil
}

// needsLabels is false for Rancher, whose plan Secrets give the roles too, and during a teardown, which nothing may hold up.
func (g Gate) needsLabels(c Cluster) bool { return g.Hook != RancherHook && !c.Teardown() }

func lacksLabel(m *clusterv1.Machine) error {
	return misconfigured("the Machine "+m.Name, "lacks the label "+clusterv1.MachineControlPlaneLabel+", so it would not count as a server")
}

func (g Gate) checkMachine(c Cluster, machine *clusterv1.Machine) error {
	switch err := g.check(c); {
	case err != nil:
		return err
	case machine == nil:
		return misconfigured("the Machine", "is nil")
	case g.needsLabels(c) && !IsServer(machine):
		return lacksLabel(machine)
	case !c.Teardown() && !slices.ContainsFunc(c.Machines, func(m clusterv1.Machine) bool { return m.Name == machine.Name }):
		return misconfigured("Cluster.Machines", "lacks the Machine "+machine.Name)
	}
	return nil
}

func (g Gate) checkDeleting(c Cluster, machine *clusterv1.Machine) error {
	if err := g.checkMachine(c, machine); err != nil {
		return err
	}
	if machine.DeletionTimestamp == nil {
		return misconfigured("the Machine "+machine.Name, "is not being deleted; Gate.MayDelete asks whether it could be")
	}
	// An owner that forgot to name its hook would be told that the owner sees to it, and would wait for ever.
	if g.Hook != "" || slices.ContainsFunc(c.servers(), func(m *clusterv1.Machine) bool { return OfframpHook.Holds(m) }) {
		return nil
	}
	for _, o := range owners {
		if o.hook.Holds(machine) {
			return misconfigured("Gate.Hook", fmt.Sprintf("is empty, and the Machine %s is held by %s; name that hook, or capi.OfframpHook to run beside its owner", machine.Name, o.hook))
		}
	}
	return nil
}
