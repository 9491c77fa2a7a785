package etcd

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/offramp/offramp/plan"
)

// inquiry asks the leader whether it hears from the members that failed our probe.
//
// That a member does not answer us says little, since its port may be closed to us alone.
// The leader knows better: a member that works answers each of its heartbeats, and the
// leader counts the bytes. An inquiry reads that count, has the leader send a heartbeat,
// and reads it again.
type inquiry struct {
	leader plan.MemberID
	about  []plan.MemberID
	stop   context.CancelFunc
	done   chan struct{}

	// These are set before done is closed.
	contact map[plan.MemberID]plan.Contact
	silence map[plan.MemberID]string
}

// inDoubt lists the members that have run at some time, and failed our probe.
func (r *round) inDoubt(seen plan.Etcd) (ids []plan.MemberID) {
	for _, m := range seen.Members {
		if m.Health != plan.Healthy && m.Name != "" && !r.returning(m) {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// inquire starts to ask the leader about the members in doubt. It returns nil if there
// are none, or the leader cannot be asked.
func (r *round) inquire(ctx context.Context, seen plan.Etcd) *inquiry {
	about, list := r.inDoubt(seen), r.bestList()
	i := slices.IndexFunc(r.answers, func(a answer) bool {
		return a.member == seen.Leader && a.linearizable && !differentClusters(&a, list)
	})
	// The caller's own connections carry only gRPC.
	canReadMetrics := r.config.Connect == nil || r.config.Metrics != nil
	if len(about) == 0 || i < 0 || !canReadMetrics {
		return nil
	}
	ctx, stop := context.WithTimeout(ctx, r.config.ProbeTimeout)
	q := &inquiry{leader: seen.Leader, about: about, stop: stop, done: make(chan struct{})}
	leader, term := r.link(r.answers[i].route), r.answers[i].status.GetRaftTerm()
	go func() {
		defer close(q.done)
		defer stop()
		q.listen(ctx, leader, term)
	}()
	return q
}

// listen settles each member as soon as it can. A failure leaves the rest unknown.
func (q *inquiry) listen(ctx context.Context, leader *link, term uint64) {
	q.contact, q.silence = map[plan.MemberID]plan.Contact{}, map[plan.MemberID]string{}
	first, err := leader.traffic(ctx, q.leader)
	if err != nil {
		return
	}
	lost := func(id plan.MemberID) {
		// Two observations with the same mark show that nothing arrived between them. The term is
		// part of it because the count starts again when the leader restarts.
		q.contact[id], q.silence[id] = plan.OutOfContact, fmt.Sprintf("%d/%s", term, first.received[id])
	}
	for _, id := range q.about {
		if !first.connected[id] {
			lost(id)
		}
	}
	if len(q.contact) == len(q.about) {
		return
	}
	// A linearizable read sends the heartbeat now, whatever etcd's interval is.
	conn, _, err := leader.open(ctx)
	if err == nil {
		_, err = listLinearizable(ctx, conn)
	}
	// One look soon finds most that are alive. Silence takes a third of a probe's time to show.
	for look, pause := range []time.Duration{0, leader.config.ProbeTimeout / 3} {
		if err != nil || len(q.contact) == len(q.about) {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
		var later traffic
		later, err = leader.traffic(ctx, q.leader)
		for _, id := range q.about {
			switch {
			case err != nil || q.contact[id] != "":
			case later.received[id] != first.received[id]:
				q.contact[id] = plan.InContact
			case look > 0:
				lost(id)
			}
		}
	}
}

// covers reports whether an inquiry that began early asked the right leader about all that it should.
func (q *inquiry) covers(seen plan.Etcd, inDoubt []plan.MemberID) bool {
	unasked := func(id plan.MemberID) bool { return !slices.Contains(q.about, id) }
	return q != nil && q.leader == seen.Leader && !slices.ContainsFunc(inDoubt, unasked)
}

func (q *inquiry) abandon() {
	if q != nil {
		q.stop()
		<-q.done
	}
}

// addTo waits for the inquiry, which may be nil, and notes what the peers say of each member in doubt.
func (q *inquiry) addTo(seen *plan.Etcd, inDoubt []plan.MemberID) {
	if len(inDoubt) == 0 {
		q.abandon()
		return
	}
	if q != nil {
		<-q.done
	}
	for i := range seen.Members {
		m := &seen.Members[i]
		switch {
		case !slices.Contains(inDoubt, m.ID):
			continue
		case m.ID == seen.Leader:
			m.Contact = plan.InContact
		case q != nil:
			m.Contact, m.Silence = q.contact[m.ID], q.silence[m.ID]
		}
		if m.Contact == plan.InContact && m.Health == plan.Unreachable {
			m.Health, m.Detail = plan.Unknown, "its peers hear from it, and we do not: "+m.Detail
		}
	}
}
