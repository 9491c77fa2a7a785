package proof

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// The referee judges a run from the model's true state. It keeps its own account of
// quorum, so that the model's excuse of bad luck is checked rather than believed.
type referee struct {
	// members is the true list as of the last review.
	members []plan.Member
	// targets are the hosts that may lose their member.
	targets []string
	strikes []strike
	alarms  []plan.MemberID
	// sent is the last removal or request for a member, by its peer URL, since a
	// request that still stands also removes the member that returns there.
	sent map[string]sending
	// requested is the check behind the last request, which is what stops etcd on RKE2.
	requested map[string]int
	// joined says how much of the log was written when a returning member first voted.
	joined map[plan.MemberID]int

	// movesLost counts the leader moves that left leadership where it was.
	movesLost int
	// heldDown is a member that is down, and whose removal ended waiting for another.
	heldDown plan.MemberID

	// stalled says that a controller was held up just before a call.
	stalled bool

	lastReason     string
	ends, failures []string
	// unlucky and inWindow count the losses of quorum that the guarantees allow.
	unlucky, inWindow int
	// excused is the number of the model's violations and excuses that have been accounted for.
	violations, excused int
}

// A strike is a fault, and its place in the log.
type strike struct {
	host string
	at   int
}

type sending struct {
	by *actor
	// checked is the place in the log of the observation that it rested on.
	checked int
	request bool
}

func (r *run) fail(kind string) {
	r.failures = append(r.failures, kind)
	r.note("FAIL", kind)
}

func (r *run) member(host string) (plan.Member, bool) { return find(r.Members(), r.ID(host)) }

func find(members []plan.Member, id plan.MemberID) (plan.Member, bool) {
	if i := slices.IndexFunc(members, func(m plan.Member) bool { return m.ID == id }); i >= 0 {
		return members[i], true
	}
	return plan.Member{}, false
}

func works(m plan.Member) bool { return m.Role == plan.Voter && m.Health == plan.Healthy }

// majority reports whether most of the voters pass a test.
func majority(members []plan.Member, test func(plan.Member) bool) bool {
	margin := 0
	for _, m := range members {
		switch {
		case m.Role != plan.Voter:
		case test(m):
			margin++
		default:
			margin--
		}
	}
	return margin > 0
}

// review looks at what a call, or the passing of time, has done.
func (r *run) review(a *actor, call membershiptest.CallKind) {
	if r.sent == nil {
		r.sent, r.requested, r.joined = map[string]sending{}, map[string]int{}, map[plan.MemberID]int{}
	}
	switch call {
	case membershiptest.ReadCluster, membershiptest.ObserveEtcd, membershiptest.SaveRecord:
		return
	case membershiptest.MoveLeader:
		if r.Leader() == a.planned.Member {
			r.movesLost++
		}
	case membershiptest.RemoveMember, membershiptest.PatchNode:
		if m, listed := find(r.members, a.sending.Member); listed && a.sending.Irreversible() {
			r.sent[m.PeerURLs[0]] = sending{a, a.sawEvents, a.sending.Kind == plan.RequestRemoval}
			if a.sending.Kind == plan.RequestRemoval {
				r.requested[m.PeerURLs[0]] = a.sawEvents
			}
		}
		a.sending = plan.Step{}
	}
	before, after := r.members, r.Members()
	r.members = after
	same := func(a, b plan.Member) bool { return a.ID == b.ID && a.Role == b.Role && a.Health == b.Health }
	if !slices.EqualFunc(before, after, same) {
		r.stir()
		r.note("etcd", r.describe(after))
		for _, m := range before {
			ours := slices.ContainsFunc(r.targets, func(host string) bool { return strings.Contains(m.PeerURLs[0], "/"+r.Address(host)+":") })
			if _, listed := find(after, m.ID); !listed && !ours && !m.IsPlaceholder() {
				r.fail("removes a member that nobody named")
			}
		}
		for _, m := range after {
			if old, _ := find(before, m.ID); old.Role != m.Role {
				r.joined[m.ID] = len(r.log)
			}
		}
	}

	lost := majority(before, works) && !majority(after, works)
	violations, excused := r.Violations()[r.violations:], r.Unlucky()
	// A member left behind may yet be removed, so that is judged at the end.
	violations = slices.DeleteFunc(violations, func(v membershiptest.Violation) bool { return v.Invariant == membershiptest.MemberLeftBehind })
	r.violations += len(violations)
	// A return is excused only beside a voter that is down, when etcd takes no placeholder.
	voterDown := slices.ContainsFunc(before, func(m plan.Member) bool { return m.Role == plan.Voter && !works(m) })
	returned := lost && voterDown && call == membershiptest.StopHost && slices.ContainsFunc(before, func(m plan.Member) bool {
		now, _ := find(after, m.ID)
		return works(m) && !works(now) && r.joined[m.ID] > a.sawEvents
	})
	// A member that has returned goes at once, whatever is still on its Node.
	wentAgain := slices.ContainsFunc(before, func(m plan.Member) bool {
		_, listed := find(after, m.ID)
		return !listed && r.joined[m.ID] > 0
	})
	for _, v := range violations {
		excused := returned && v.Invariant == membershiptest.LostQuorum || wentAgain && v.Invariant == membershiptest.RemovedBeforeDrain
		if !excused {
			r.note("model", v.String())
			r.fail("breaks " + string(v.Invariant))
		}
	}
	switch {
	case returned:
		r.inWindow++
	case len(violations) > 0:
	case lost && r.wasUnlucky(a, call, before, after):
		r.unlucky++
	case lost:
		r.fail("loses quorum, and no fault after the last check explains it")
	case excused > r.excused:
		r.fail("loses the API, which the model puts down to luck")
	}
	r.excused = excused
}

// reconsider notes that a controller has seen the cluster again and let its request
// stand, when it could have withdrawn it. An earlier fault is no excuse from then on.
// On RKE2 withdrawing restores nothing, so only the first check counts.
func (r *run) reconsider(a *actor) {
	if distros[r.distro].Adapter.Traits().RequestStopsEtcd {
		return
	}
	for peer, s := range r.sent {
		if s.request && s.by == a && a.sawLeader && r.Leader() != 0 && len(r.alarms) == 0 && a.reason != plan.APIUnavailable && a.reason != plan.RecordUnwritable {
			r.sent[peer] = sending{a, a.sawEvents, true}
		}
	}
}

// wasUnlucky reports whether quorum would have held but for members that were
// struck after the last check on which the action rested.
func (r *run) wasUnlucky(a *actor, call membershiptest.CallKind, before, after []plan.Member) bool {
	checked := -1
	for _, m := range before {
		if now, listed := find(after, m.ID); works(m) && !works(now) {
			if at, ok := r.requested[m.PeerURLs[0]]; ok && listed {
				checked = max(checked, at)
			} else if s, ok := r.sent[m.PeerURLs[0]]; ok {
				checked = max(checked, s.checked)
			}
		}
	}
	if call == membershiptest.StopHost {
		checked = a.sawEvents
	}
	return checked >= 0 && majority(after, func(m plan.Member) bool {
		return works(m) || slices.ContainsFunc(r.strikes, func(s strike) bool { return s.at > checked && r.ID(s.host) == m.ID })
	})
}

func (r *run) describe(members []plan.Member) string {
	text := "is now"
	for _, m := range members {
		text += fmt.Sprintf(" [%.4s %s %s %s]", m.ID, m.Name, m.Role, m.Health)
	}
	return text
}

// judgeEnd checks a task's last verdict against the truth.
func (r *run) judgeEnd(t task, p plan.Plan) {
	name := map[membershiptest.ActKind]string{membershiptest.Remove: "removal", membershiptest.Sweep: "sweep", membershiptest.Abort: "abort"}[t.kind]
	end := fmt.Sprintf("%s ends %s [%s]", name, p.Verdict, p.Reason)
	r.ends = append(r.ends, end)
	switch {
	case p.Verdict != plan.Done:
		if !r.isTrue(t, p) {
			r.fail(end + ", which is not true")
		}
	case t.kind == membershiptest.Remove:
		if _, listed := r.member(t.host); listed || !r.Stopped(t.host) || r.Node(t.host) != nil {
			r.fail(end + " with its member, host or Node still there")
		}
	}
}

// isTrue reports whether the reason for a lasting refusal holds in the model.
func (r *run) isTrue(t task, p plan.Plan) bool {
	members := r.Members()
	id := p.Member
	if t.host != "" {
		id = r.ID(t.host)
	}
	others := slices.DeleteFunc(slices.Clone(members), func(m plan.Member) bool { return m.ID == id || m.Role != plan.Voter })
	sound := func(m plan.Member) bool { return works(m) && !slices.Contains(r.alarms, m.ID) }
	listed := len(others) < len(members)
	switch p.Reason {
	case plan.QuorumLost, plan.NoLeader, plan.EtcdUnreachable:
		return !r.HasQuorum()
	case plan.APIUnavailable:
		return !r.HasQuorum() || len(r.alarms) > 0
	case plan.HealthUnknown:
		return r.tunnel && slices.ContainsFunc(others, func(m plan.Member) bool { return !works(m) })
	case plan.LeaderNotMoved:
		return r.Leader() == id && r.movesLost > 0
	case plan.LastVoter:
		return listed && len(others) == 0
	case plan.WouldLoseQuorum:
		return listed && !majority(others, sound)
	case plan.RecordUnwritable, plan.AlarmActive:
		return len(r.alarms) > 0 || t.kind == membershiptest.Abort && !r.HasQuorum()
	case plan.OtherRemoval:
		if m, _ := find(members, id); listed && !works(m) && len(r.alarms) == 0 {
			r.heldDown = id
		}
		requested := slices.ContainsFunc(r.targets, func(host string) bool {
			node := r.Node(host)
			return host != t.host && node != nil && node.Annotations[kube.RequestAnnotation] != ""
		})
		return requested || slices.ContainsFunc(r.Record().Operations, func(e plan.Operation) bool {
			return e.Member != id && (e.Gone() || !e.Claimed.IsZero() || e.Member != 0 && len(others) == 1)
		})
	}
	return false
}

// conclude checks what is left once both controllers have ended.
func (r *run) conclude() {
	if len(r.failures) > 0 {
		return
	}
	blocked := slices.ContainsFunc(r.ends, func(end string) bool { return !strings.Contains(end, string(plan.Done)) })
	for _, v := range r.Violations() {
		// A removal that is blocked still has the member on its books.
		if v.Invariant == membershiptest.MemberLeftBehind && !blocked {
			r.fail("leaves a member behind")
		}
	}
	for _, e := range r.Record().Operations {
		if !blocked && e.Phase != plan.CalledOff && e.Host != "" {
			r.fail("leaves a finished removal in the record")
		}
	}
	// A call that stalls until another process has finished adds one that only the distro will clear.
	if !blocked && !r.stalled && slices.ContainsFunc(r.Members(), plan.Member.IsPlaceholder) && r.Record().IsZero() {
		r.fail("leaves a placeholder that the record does not have")
	}
	if r.heldDown != 0 && !r.abortFrees(r.heldDown) {
		r.fail("holds the removal of a member that is down, even once the other is aborted")
	}
}

// abortFrees follows the remedy for a removal that waits for another. The other is
// waiting for this one, so if aborting it does not help, both wait for ever.
func (r *run) abortFrees(id plan.MemberID) bool {
	r.Intercept(nil)
	ctx, remover := context.Background(), r.Remover()
	for _, e := range r.Record().Operations {
		if e.Member != id && e.Host != "" {
			if _, err := remover.Abort(ctx, plan.Request{Host: e.Host}); err != nil {
				return false
			}
		}
	}
	r.Advance(pastDoubt)
	p, _, err := remover.Plan(ctx, plan.Request{Member: id})
	return err == nil && p.Verdict == plan.Proceed
}
