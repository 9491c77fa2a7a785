package plan

import (
	"fmt"
	"slices"
)

// A member is healthy, dead, or neither. A dead one is exempt from the rules that protect
// a working cluster, so death needs proof as much as health does: our own probe also fails
// when a port is closed to us alone, or a tunnel is down. A member that is neither is no
// survivor, and earns no exemption.

// alive reports whether the member is seen to take part in the cluster, by us or by its peers.
func (v *view) alive(s *seat) bool {
	return s.Health == Healthy || s.Contact == InContact || v.leads(s)
}

func (v *view) leads(s *seat) bool { return s.ID != 0 && s.ID == v.Etcd.Leader }

// provenDead reports whether the member's peers, its Node or its pod agree with our failed probe.
func (v *view) provenDead(s *seat) bool {
	switch h := s.host; {
	case v.alive(s):
		return false
	case s.unstarted() || s.Contact == OutOfContact:
		return true
	case h == nil || h.Node == nil:
		return false
	default:
		return (h.kubeletDown() || h.Node.MemberFailing) && !v.feedsAPIServer(s)
	}
}

// feedsAPIServer reports whether an API server that stores into this member alone is still
// published. That outweighs a Node's conditions, which take longer to change.
func (v *view) feedsAPIServer(s *seat) bool {
	if h := s.host; h != nil {
		return h.APIServer && !v.outlivesMember(h) && v.publishedAlone(h)
	}
	addressTaken := slices.ContainsFunc(v.Hosts, func(h Host) bool { return h.APIServer && s.on(&h) })
	return v.ownsMembers && v.publishedAt(s) && !addressTaken
}

// silent reports whether a member with no host gives no sign of life. Where every host is
// listed, one that we have no route to has no host to answer from.
func (v *view) silent(s *seat) bool {
	if v.alive(s) || s.Health == Unhealthy {
		return false
	}
	unanswered := s.Health == Unreachable || v.Inventoried
	return s.dead || unanswered && !v.feedsAPIServer(s)
}

// down reports whether the member is known to be of no use to the cluster, or about to be.
func (v *view) down(s *seat) bool {
	hostLeaving := s.host != nil && v.leaving(s.host)
	return s.dead || s.alarmed || hostLeaving
}

// targetDead and targetDown also take the caller's word that the host is off.
func (r *removal) targetDead() bool { return r.seat.dead || r.hostStopped() }
func (r *removal) targetDown() bool { return r.down(r.seat) || r.hostStopped() }

func (r *removal) saidStopped() bool { return r.req.HostStopped || r.inventorySaysOff() }

func (r *removal) inventorySaysOff() bool { return r.host != nil && r.host.Life == Stopped }

// hostStopped reports whether the host is said to be off, and nothing says otherwise.
// One whose name has passed to a newer host is gone.
func (r *removal) hostStopped() bool {
	if r.superseded() {
		return true
	}
	return r.saidStopped() && !r.memberAnswers() && !r.seemsToRun()
}

func (r *removal) memberAnswers() bool {
	s := r.seat
	return s != nil && r.seesEtcd && (s.answers() || s.Contact == InContact)
}

// seemsToRun reports whether a member that etcd says nothing of has a sign of life that
// lags. If its host is really off, the sign soon goes. An inventory outweighs it.
func (r *removal) seemsToRun() bool {
	s := r.seat
	notInInventory := r.host == nil && r.Inventoried
	if s == nil || s.dead || s.Role == Learner || notInInventory || r.inventorySaysOff() {
		return false
	}
	nodeSaysHealthy := !r.seesEtcd && s.Health == Healthy
	return r.feedsAPIServer(s) || nodeSaysHealthy
}

// checkStopped refuses the caller's word that a host is off while its member is seen to
// work. The likeliest cause is that another host was stopped, and this would make two.
func (r *removal) checkStopped() *obstacle {
	if r.hostStopped() || r.urgent() {
		return nil
	}
	message := fmt.Sprintf("%s is said to be stopped, but %s still answers", r.name(), r.seat)
	switch {
	case !r.memberAnswers():
		return wait(HostStillRuns, r.object(), r.name()+" is said to be stopped, but Kubernetes still shows it working",
			"wait a minute; if it lasts, check that the right host was stopped")
	case r.returned():
		// It joined again while it was being shut down, or was joined again on purpose.
		return wait(HostStillRuns, r.object(), message, "stop it, or abort the removal if it is meant to stay")
	}
	return blocked(HostStillRuns, r.object(), message,
		"check that the right host was stopped; to remove one that runs, do not say that it is stopped")
}
