package plan

import (
	"fmt"
	"slices"

	"github.com/offramp/offramp/internal/words"
)

// Suspend plans taking a host down for a while, as for a reboot. It is Done, with HostMayStop,
// once the absence is in the record and the host has been vacated. From then on every other
// plan counts the host as down, whether or not it answers, until [Resume] is Done.
//
// Its errors are those of [Remove].
func Suspend(state State, req Request, policy Policy) (Plan, error) {
	r, err := resolveAbsence(&state, req, policy)
	if err != nil {
		return Plan{}, err
	}
	if r.Rebooted(req.Host) {
		// It is let go down anew. That reboot undid the hand-over, and must not pass for the next.
		r.op.notes = notes{BootID: r.host.Node.BootID, Cordoned: r.op.notes.Cordoned}
	}
	p := r.absencePlan()
	if r.Unobserved != "" {
		return r.conclude(p, wait(APIUnavailable, Object{}, "the cluster was not looked at: "+string(r.Unobserved), "try again")), nil
	}
	if p = r.conclude(r.draftAbsence(p)); p.Record.Suspended(p.Host) && state.Now.IsZero() {
		return Plan{}, errNoTime
	}
	return p, nil
}

// resolveAbsence is resolve for a request that names a host, and asks for nothing that only a removal does.
func resolveAbsence(state *State, req Request, policy Policy) (*removal, error) {
	if req != (Request{Host: req.Host, NodeUID: req.NodeUID, SkipDrain: req.SkipDrain, Rebooted: req.Rebooted, WithoutHost: req.WithoutHost}) {
		return nil, invalid("a request to suspend or resume takes only Host, NodeUID, SkipDrain, Rebooted and WithoutHost")
	}
	r, err := resolveAs(Absence, state, req, policy)
	if err == nil {
		r.op.NodeUID = "" // An absence goes by the name, and a Node may register anew as its host comes back.
	}
	return r, err
}

func (r *removal) isAbsence() bool { return r.op.Kind == Absence }

// absencePlan starts a plan about the target's absence, that changes nothing.
func (r *removal) absencePlan() Plan {
	p := r.newPlan()
	p.Kind, p.Host, p.Addresses = Absence, r.op.Host, r.ownAddresses()
	if r.seat != nil {
		p.Member = r.seat.ID
	}
	return p
}

func (r *removal) draftAbsence(p Plan) (Plan, *obstacle) {
	p.After, p.Steps = r.remaining().quorum(), r.absenceSteps()
	p.Findings = append(p.Findings, r.absenceRemarks()...)
	o := r.checkTargetEvidence()
	if o == nil {
		o = firstObstacle(r, absenceRules)
	}
	if o == nil && len(p.Steps) > 0 {
		o = firstObstacle(r, turnRules)
	}
	if o != nil {
		return r.refuse(p, o), o
	}

	op := r.claimAbsence()
	p.Reason, p.Message = MayGoDown, r.name()+" may go down for a while"
	if len(p.Steps) == 0 {
		p.Verdict, p.HostMayStop, p.Message = Done, true, r.name()+" is suspended, and may go down"
		op.progress()
	} else {
		p.Verdict = Proceed
		r.noteDrain(&op, p.Steps[0])
		r.noteLeaving(&op, p.Steps[0])
	}
	p.Record = r.record.with(r.index, op)
	return p, nil
}

// absenceSteps begin with the claim, so that no drain is wasted on a host that loses the slot to another.
func (r *removal) absenceSteps() (steps []Step) {
	if !r.op.irrevocable() {
		steps = append(steps, Step{Kind: RecordAbsence, Host: r.op.Host})
	}
	if h := r.host; h != nil && h.Node != nil && !h.Node.Drained && !r.req.SkipDrain {
		steps = append(steps, Step{Kind: Drain, Host: h.Name, KubeletCutOff: h.kubeletDown(), Recheck: r.op.notes.Drained})
	}
	if r.targetLeads() && !r.acceptsOutage() {
		if move, ok := r.leaderMove(); ok {
			steps = append(steps, move)
		}
	}
	return append(steps, r.leavingSteps()...)
}

// claimAbsence returns the operation as it must be stored before any step.
func (r *removal) claimAbsence() Operation {
	op := r.op
	if !op.irrevocable() {
		op.Phase, op.Claimed = Claimed, r.Now
		op.progress()
	}
	op.ClusterID = r.Etcd.ClusterID
	if h := r.host; h != nil && h.Node != nil {
		op.notes.Cordoned = h.Node.Cordoned
		if !r.op.irrevocable() {
			op.notes.BootID = h.Node.BootID
		}
	}
	if s := r.seat; s != nil {
		op.Member, op.MemberName, op.PeerURLs = s.ID, s.Name, s.PeerURLs
	}
	op.notes.Released = false
	return op
}

// acceptsOutage reports whether the cluster is too small to do without the target, and the caller has
// agreed to that. An outage that is due to another host's fault is not what they agreed to.
func (r *removal) acceptsOutage() bool {
	onlyAPIServer := r.host != nil && r.host.APIServer && !slices.ContainsFunc(r.Hosts, func(h Host) bool { return h.APIServer && h.Name != r.host.Name })
	return r.policy.AllowOutage && (r.votes() && r.tooFewToSpare() || !r.votes() && onlyAPIServer)
}

func (r *removal) tooFewToSpare() bool { return r.countVoters(func(*seat) bool { return true }) <= 2 }

func (r *removal) mustKeepQuorum() bool    { return r.votes() && !r.acceptsOutage() }
func (r *removal) mustKeepLiveVoter() bool { return r.mustKeepQuorum() && !r.targetDead() }
func (r *removal) mustKeepLeader() bool    { return r.mustKeepQuorum() && r.seesEtcd }
func (r *removal) mustKeepDatastore() bool { return !r.acceptsOutage() }
func (r *removal) mustKeepAPI() bool       { return r.servesAPI() && !r.acceptsOutage() }

// checkNotRemoved keeps one host to one operation. Its removal may stop it for good at any moment.
func (r *removal) checkNotRemoved() *obstacle {
	i := r.record.index(Removal, r.op.Host, 0)
	if i < 0 || !r.record.Operations[i].begun() || r.record.Operations[i].Phase == CalledOff {
		return nil
	}
	return blocked(OtherRemoval, r.object(), r.name()+" is being removed", "finish or abort that removal")
}

func (r *removal) checkSpareVoter() *obstacle {
	if !r.tooFewToSpare() {
		return nil
	}
	return blocked(NoSpareVoter, r.object(),
		fmt.Sprintf("the cluster has %s, so it has no quorum while %s is down", words.Count(r.roster.quorum().Voters, "voter"), r.name()),
		"add voters until there are three, or accept the outage")
}

// checkOtherAbsences takes voters down one at a time, even where the arithmetic would bear more.
func (r *removal) checkOtherAbsences() *obstacle {
	s := r.find(func(s *seat) bool { return s != r.seat && s.votes && s.restarting })
	if s == nil {
		return nil
	}
	return awaitReturn(s, s.troubled())
}

// awaitReturn is the wait for a voter whose host is going down for a while.
func awaitReturn(s *seat, message string) *obstacle {
	if s.suspended {
		return wait(SurvivorRestarting, s.object(), message, "resume it once it is back; if it does not come back, repair it or remove it")
	}
	return wait(SurvivorRestarting, s.object(), message, "wait until it is back; if it does not come back, repair it")
}

// connectedToTarget reports whether our own connection would go with the target's API server.
func (r *removal) connectedToTarget() bool {
	return slices.ContainsFunc(r.Endpoints, func(e Endpoint) bool { return e.Kind == OwnConnection && r.checkEndpoint(e) != nil })
}

func (r *removal) absenceRemarks() (found []Finding) {
	if r.acceptsOutage() {
		found = append(found, Finding{Reason: NoSpareVoter, Object: r.object(), Message: "the cluster will not work while " + r.name() + " is down"})
	}
	if h := r.host; h != nil && h.Machine != "" {
		found = append(found, Finding{OwnedByMachine, Object{Kind: "Machine", Name: h.Machine},
			"a health check of the Machine " + h.Machine + " may replace the host while it is down", "pause its remediation first"})
	}
	for _, what := range r.unchecked() {
		found = append(found, Finding{Reason: NotChecked, Message: what})
	}
	return slices.Concat(found, r.floatingRemarks(), r.leaseRemarks())
}
