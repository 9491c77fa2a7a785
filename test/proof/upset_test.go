package proof

import (
	"fmt"
	"time"

	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// An upset is a departure from the quiet schedule, just before a call.
type upset struct {
	kind upsetKind
	host string
	// lasts is zero for a fault that nobody repairs.
	lasts time.Duration
}

type upsetKind string

const (
	// preempt gives the turn to the other controller. stall also lets time pass.
	preempt upsetKind = "preempt"
	stall   upsetKind = "stall"

	// crash ends the controller once this write has taken effect.
	crash upsetKind = "crash"
	// delay makes this removal time out, and commit later.
	delay upsetKind = "delay the removal of"

	kill           upsetKind = "kill"
	freeze         upsetKind = "freeze"
	partition      upsetKind = "partition"
	destroy        upsetKind = "destroy"
	alarm          upsetKind = "alarm on"
	stopController upsetKind = "stop the member controller"
)

// Durations on either side of the remover's own timers.
const (
	moment   = time.Second
	pastTurn = 12 * time.Second
	// pastReturn is long enough for a k3s server to join again and be promoted.
	pastReturn = 25 * time.Second
	pastDoubt  = 70 * time.Second
)

func (u upset) describe(a *actor) string {
	text := string(u.kind)
	switch {
	case u.host != "":
		text += " " + u.host
	case u.kind != stopController:
		text += " " + a.name
	}
	if u.lasts > 0 {
		text += fmt.Sprintf(" for %s", u.lasts)
	}
	return text
}

// preemptions lists the ways to take the turn away at a point.
func preemptions(at point) []upset {
	var all []upset
	if at.rival {
		all = append(all, upset{kind: preempt})
	}
	// A stall before the first read of an observation is only a longer sleep.
	if at.call != membershiptest.ReadCluster {
		all = append(all, upset{kind: stall, lasts: pastTurn})
	}
	return all
}

// mishaps lists what can go wrong with the call itself.
func mishaps(at point) []upset {
	if at.call == membershiptest.ReadCluster || at.call == membershiptest.ObserveEtcd {
		return nil
	}
	all := []upset{{kind: crash, lasts: moment}, {kind: crash, lasts: pastReturn}}
	if at.call == membershiptest.RemoveMember {
		all = append(all, upset{kind: delay, lasts: moment}, upset{kind: delay, lasts: pastReturn})
	}
	return all
}

// faults lists what can happen to the cluster. They are tried before each look at
// etcd and each call that can cost a vote; a fault between those acts as one before the next.
func (s setting) faults(at point) []upset {
	switch at.call {
	case membershiptest.ObserveEtcd, membershiptest.MoveLeader, membershiptest.AddLearner, membershiptest.RemoveMember, membershiptest.PatchNode, membershiptest.StopHost:
	default:
		return nil
	}
	var all []upset
	// cp-1 and cp-2 are the targets. Of the others, cp-3 stands for all.
	for _, place := range places[:min(s.servers, 3)] {
		host := place.host
		all = append(all,
			upset{kill, host, 0}, upset{freeze, host, pastReturn}, upset{partition, host, 0},
			upset{destroy, host, 0}, upset{alarm, host, 0})
	}
	if s.distro != "kubeadm" {
		all = append(all, upset{kind: stopController})
	}
	return all
}

// apply carries out an upset, and returns who is to go on.
func (r *run) apply(u upset, a *actor) *actor {
	switch u.kind {
	case preempt:
		r.stalled = true
		return r.other(a)
	case stall:
		r.stalled, a.wake = true, r.Now().Add(u.lasts)
		r.after(u.lasts, func() {})
	case crash:
		// The call follows at once, or the crash could strike the other controller.
		a.downtime = u.lasts
		r.CrashAfter(1)
		r.take(a)
		r.CrashAfter(0)
	case delay:
		r.DelayNextRemoval(u.lasts)
		r.after(u.lasts, func() {})
		r.take(a)
		r.DelayNextRemoval(0)
	case stopController:
		r.StopController(true)
	default:
		r.strike(u)
	}
	return a
}

func (r *run) strike(u upset) {
	r.strikes = append(r.strikes, strike{u.host, len(r.log)})
	switch u.kind {
	case kill:
		r.Kill(u.host)
	case freeze:
		r.Freeze(u.host)
	case partition:
		r.Partition(u.host)
	case destroy:
		r.Destroy(u.host)
	case alarm:
		// Only a working member raises an alarm, and it takes a quorum.
		if m, listed := r.member(u.host); listed && m.Health == plan.Healthy && r.RaiseAlarm(r.ctx, u.host, plan.Corrupt) == nil {
			r.alarms = append(r.alarms, m.ID)
		}
		return
	}
	r.members = r.Members()
	if u.lasts > 0 {
		r.after(u.lasts, func() {
			r.note("upset", "heal "+u.host)
			if err := r.Heal(r.ctx, u.host); err != nil {
				r.fail(err.Error())
			}
			r.members = r.Members()
		})
	}
}

var durations = []time.Duration{moment, 4 * moment, pastTurn, pastReturn, pastDoubt}
