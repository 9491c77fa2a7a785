package membershiptest

import (
	"context"
	"testing"

	"github.com/offramp/offramp/plan"
)

// A request by ID names no Node, so that of a worker is not read as a matter of course.
func TestAWorkerWithTheMachinesNameIsNotStopped(t *testing.T) {
	c := ForTest(t, Options{Distro: K3s(ClearsRequest), Servers: 5, Machines: true})
	r, request := c.Remover(), plan.Request{Member: c.ID("cp-2")}
	r.StopHost = nil
	if p, err := r.Run(t.Context(), request); err != nil || !p.HostMayStop {
		t.Fatalf("%s, %v", p, err)
	}
	c.StopHost("cp-2")
	c.DropNode("cp-2")
	old := c.host("cp-2")
	old.machine.Machine = ""
	c.register(c.addHost("cp-2", old.address, false, false))

	r.StopHost = func(_ context.Context, h plan.Host, _ plan.Step) (bool, error) {
		t.Errorf("asked to stop %s", h.Name)
		return true, nil
	}
	if p, err := r.Run(t.Context(), request); err != nil || p.HostMayStop {
		t.Errorf("%s, %v; the host may stop: %t", p, err, p.HostMayStop)
	}
	if node := c.Node("cp-2"); node == nil || node.Spec.Unschedulable {
		t.Errorf("the worker's Node is %v", node)
	}
}
