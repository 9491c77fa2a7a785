package plan

// A rule is one named reason why a change may not go ahead. Its name is in [Plan.Rule]
// and in docs/safety.md. The rules of a list are tried in order, and the first to object
// gives the verdict, so each may take those before it for granted.
type rule[T subject] struct {
	name    string
	applies func(T) bool
	check   func(T) *obstacle
}

// subject is what a rule is about: the whole cluster, or one removal from it.
type subject interface{ *view | *removal }

// etcdRules ask whether etcd is one cluster that can commit a change, and is fully seen.
var etcdRules = []rule[*view]{
	{"recorded-cluster", (*view).listsMembers, (*view).checkRecordedCluster},
	{"member-list", (*view).listsMembers, (*view).checkMemberList},
	{"linearizable", (*view).listsMembers, (*view).checkLinearizable},
	{"can-commit", (*view).listsMembers, (*view).checkCanCommit},
	{"alarms-read", (*view).listsMembers, (*view).checkAlarmsRead},
}

// These ask whether the hosts are known, and are those of this etcd.
var (
	strangerRules = []rule[*view]{{"one-cluster", always[*view], (*view).checkOneCluster}}
	hostRules     = []rule[*view]{{"nodes-read", always[*view], (*view).checkHosts}}
	addressRules  = []rule[*view]{{"same-cluster", (*view).comparable, (*view).checkAddressesAgree}}
	leftOutRules  = []rule[*view]{{"none-left-out", (*view).comparable, (*view).checkNoneLeftOut}}
)

// removalRules ask whether this target may go, once the evidence is sound.
var removalRules = []rule[*removal]{
	{"identity", always[*removal], (*removal).checkIdentity},
	{"placeholder-unused", (*removal).targetsPlaceholder, (*removal).checkPlaceholderUnused},
	{"really-stopped", (*removal).saidStopped, (*removal).checkStopped},

	// A learner has no vote, and a member that has gone needs no permission.
	{"last-voter", (*removal).votes, (*removal).checkLastVoter},
	{"nodes-can-commit", (*removal).inferredVoter, (*removal).checkCanCommit},
	{"majority-survives", (*removal).votes, (*removal).checkMajority},
	{"worst-case", (*removal).votesAndLives, (*removal).checkWorstCase},
	{"annotation-suffices", (*removal).inferred, (*removal).checkAnnotationSuffices},
	{"leader-first", (*removal).votesInEtcd, (*removal).checkLeader},

	// These protect a working cluster, and would only keep a broken member in it.
	{"orphan-alarm", (*removal).useful, (*removal).checkOrphanAlarms},
	{"survivors-up", (*removal).useful, (*removal).checkSurvivorsUp},
	{"no-return", (*removal).useful, (*removal).checkReturns},
	{"min-voters", (*removal).useful, (*removal).checkMinVoters},
	{"all-healthy", (*removal).useful, (*removal).checkAllHealthy},
	{"replace-first", (*removal).useful, (*removal).checkReplaceFirst},
	{"removals-ahead", (*removal).useful, (*removal).checkAhead},

	{"host-known", (*removal).namedByHost, (*removal).checkHosts},
	{"datastore-endpoint", (*removal).hostMayRun, (*removal).checkDatastore},
	{"last-api-server", (*removal).servesAPI, (*removal).checkLastAPIServer},
	{"api-endpoint", (*removal).servesAPI, (*removal).checkEndpoints},
	{"as-confirmed", always[*removal], (*removal).checkConfirmed},
	{"watched", (*removal).hostMayRun, (*removal).checkWatched},
}

// absenceRules ask whether this target may go down for a while.
var absenceRules = []rule[*removal]{
	{"identity", always[*removal], (*removal).checkIdentity},
	{"not-removed", always[*removal], (*removal).checkNotRemoved},
	{"spare-voter", (*removal).mustKeepQuorum, (*removal).checkSpareVoter},
	{"majority-survives", (*removal).mustKeepQuorum, (*removal).checkMajority},
	{"worst-case", (*removal).mustKeepLiveVoter, (*removal).checkWorstCase},
	{"no-return", (*removal).mustKeepLiveVoter, (*removal).checkReturns},
	{"leader-first", (*removal).mustKeepLeader, (*removal).checkLeader},
	{"one-absence", (*removal).useful, (*removal).checkOtherAbsences},
	{"all-healthy", (*removal).useful, (*removal).checkAllHealthy},
	{"host-known", always[*removal], (*removal).checkHosts},
	{"datastore-endpoint", (*removal).mustKeepDatastore, (*removal).checkDatastore},
	{"last-api-server", (*removal).mustKeepAPI, (*removal).checkLastAPIServer},
	{"api-endpoint", (*removal).mustKeepAPI, (*removal).checkEndpoints},
}

// ownerRules come before all others, since no repair of the cluster would lift them.
var ownerRules = []rule[*removal]{{"machine-owner", always[*removal], (*removal).checkMachineOwner}}

// turnRules delay a change of membership that is safe, and must not be made just now.
var turnRules = []rule[*removal]{
	{"one-at-a-time", (*removal).useful, (*removal).checkTurn},
	{"failed-move", (*removal).movesLeader, (*removal).checkMovePause},
	{"failed-hand-over", (*removal).stopsAPIServer, (*removal).checkAPIStops},
}

// stepDownRules ask whether leadership may be moved by itself.
var stepDownRules = []rule[*removal]{
	{"identity", always[*removal], (*removal).checkIdentity},
	{"sees-leader", (*removal).inferred, (*removal).checkSeesEtcd},
	{"leader-first", (*removal).votesInEtcd, (*removal).checkLeader},
	{"has-heir", (*removal).targetLeads, (*removal).checkHeir},
	{"one-at-a-time", (*removal).targetLeads, (*removal).checkTurn},
	{"failed-move", (*removal).targetLeads, (*removal).checkMovePause},
}

// sweepRules stop a sweep whose evidence is sound.
var sweepRules = []rule[*view]{{"mostly-matched", always[*view], (*view).checkMostlyMatched}}

func always[T subject](T) bool { return true }

// firstObstacle tries each list of rules in turn.
func firstObstacle[T subject](about T, lists ...[]rule[T]) *obstacle {
	for _, rules := range lists {
		for _, r := range rules {
			if !r.applies(about) {
				continue
			}
			if o := r.check(about); o != nil {
				o.rule = r.name
				return o
			}
		}
	}
	return nil
}

// checkEvidence refuses to act on a cluster that is broken or not fully seen.
func (v *view) checkEvidence() *obstacle {
	return firstObstacle(v, strangerRules, etcdRules, hostRules, addressRules, leftOutRules)
}

// checkTargetEvidence is checkEvidence, less what cannot matter to this target.
func (r *removal) checkTargetEvidence() *obstacle {
	runsMember := r.req.Member != 0 || r.op.Member != 0 || r.host != nil && r.host.Etcd
	memberRemoved := r.seat == nil && r.op.irrevocable() && r.op.ClusterID == r.Etcd.ClusterID
	switch {
	case !r.ownsMembers && !runsMember:
		// etcd need not work, but another cluster's list would hide a member on the target.
		return firstObstacle(r.view, hostRules, addressRules)
	case memberRemoved:
		// A removed founder may restart as a second cluster. Stopping it is the cure, so that must not stand in the way.
		return firstObstacle(r.view, etcdRules, hostRules, leftOutRules)
	case r.gapsExpected:
		// etcdctl's output alone can answer for an ID, or show that a removal is unsafe.
		// The rule host-known asks for the Nodes afterwards.
		return firstObstacle(r.view, strangerRules, etcdRules, addressRules, leftOutRules)
	}
	return r.checkEvidence()
}

// check returns what stands in the way of the removal, if anything does.
func (r *removal) check() *obstacle {
	if o := firstObstacle(r, ownerRules); o != nil {
		return o
	}
	if o := r.checkTargetEvidence(); o != nil {
		return o
	}
	return firstObstacle(r, removalRules)
}

func (v *view) listsMembers() bool { return v.seesEtcd }

func (r *removal) votes() bool         { return r.seat != nil && r.seat.votes }
func (r *removal) votesAndLives() bool { return r.votes() && !r.targetDead() }
func (r *removal) votesInEtcd() bool   { return r.votes() && r.seesEtcd }
func (r *removal) inferred() bool      { return r.seat != nil && !r.seesEtcd }
func (r *removal) inferredVoter() bool { return r.votes() && !r.seesEtcd }
func (r *removal) namedByHost() bool   { return r.req.Member == 0 }
func (r *removal) hostMayRun() bool    { return !r.hostStopped() }

// useful reports whether the target is a voter that the cluster would miss. One that is
// down, or has returned to a host that is about to be stopped, is better gone.
func (r *removal) useful() bool { return r.votes() && !r.targetDown() && !r.returned() }
