package membershiptest

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/offramp/offramp/internal/address"
	"github.com/offramp/offramp/plan"
)

const (
	// healthInterval is how long etcd wants its peers connected before a change.
	healthInterval  = 5 * time.Second
	electionTimeout = time.Second
	memoryClusterID = plan.ClusterID(0x5d1c0a7e9b3f2c44)
)

// memoryEtcd models the membership rules of etcd 3.6.6, with its blind spot: a peer
// that is frozen or silently cut off still counts as connected.
type memoryEtcd struct {
	clock *clock

	mu        sync.Mutex
	members   []*memoryMember
	alarms    []plan.Alarm
	leader    plan.MemberID
	electAt   time.Time
	ids       *rand.Rand
	addresses int
	// cuts are the links between two members that carry nothing, the lower ID first.
	cuts map[[2]plan.MemberID]bool
	// term counts the leaders so far, and the elections that gave none.
	term uint64
}

type memoryMember struct {
	// Health is what was done to the member, as in etcdtest.
	plan.Member
	address string
	// connected is when its sockets opened, and zero while they are closed.
	connected time.Time
	// heard grows for as long as the leader hears from it.
	heard uint64
}

// newMemoryEtcd starts a cluster. Two that skip as many addresses are alike in every ID.
func newMemoryEtcd(k *clock, names []string, skipAddresses int) *memoryEtcd {
	e := &memoryEtcd{clock: k, ids: rand.New(rand.NewPCG(1+uint64(skipAddresses), 2)), addresses: skipAddresses, cuts: map[[2]plan.MemberID]bool{}, term: 1}
	for _, name := range names {
		m := e.add(peerURL(e.NewAddress()))
		m.start(name, k.now().Add(-time.Hour))
		m.Role, e.leader = plan.Voter, cmp.Or(e.leader, m.ID)
	}
	return e
}

func peerURL(address string) string { return "https://" + address + ":2380" }

func (e *memoryEtcd) add(peerURL string) *memoryMember {
	m := &memoryMember{address: address.Host(peerURL), Member: plan.Member{
		ID: plan.MemberID(e.ids.Uint64()), PeerURLs: []string{peerURL}, Role: plan.Learner, Health: plan.Unreachable,
	}}
	e.members = append(e.members, m)
	slices.SortFunc(e.members, func(a, b *memoryMember) int { return cmp.Compare(a.ID, b.ID) })
	return m
}

func (m *memoryMember) start(name string, now time.Time) {
	m.Name, m.ClientURLs = cmp.Or(m.Name, name), []string{"https://" + m.address + ":2379"}
	m.Health, m.connected = plan.Healthy, now
}

func (e *memoryEtcd) lock() (unlock func()) {
	e.mu.Lock()
	e.elect()
	return func() {
		e.elect()
		e.mu.Unlock()
	}
}

// elect takes leadership from a member that cannot hold it, and after a timeout gives it to another.
func (e *memoryEtcd) elect() {
	centre := e.centre()
	switch now := e.clock.now(); {
	case centre != nil && centre.ID == e.leader:
		for _, m := range e.members {
			if e.linked(centre, m) {
				m.heard++
			}
		}
	case e.leader != 0 || centre == nil:
		e.leader, e.electAt = 0, now.Add(electionTimeout)
	case !now.Before(e.electAt):
		e.leader = centre.ID
		e.term++
	}
}

// centre is the member that leads or is about to, or nil if none has a majority.
func (e *memoryEtcd) centre() *memoryMember {
	if leader := e.get(e.leader); leader != nil && e.canLead(leader) {
		return leader
	}
	if i := slices.IndexFunc(e.members, e.canLead); i >= 0 {
		return e.members[i]
	}
	return nil
}

func (e *memoryEtcd) canLead(m *memoryMember) bool {
	return m.Role == plan.Voter && 2*e.countVoters(func(other *memoryMember) bool { return e.linked(m, other) }) > e.countVoters(nil)
}

// linked reports whether two members are running and hear each other.
func (e *memoryEtcd) linked(a, b *memoryMember) bool {
	return a.Health == plan.Healthy && b.Health == plan.Healthy && !e.cuts[link(a.ID, b.ID)]
}

func link(a, b plan.MemberID) [2]plan.MemberID { return [2]plan.MemberID{min(a, b), max(a, b)} }

func (e *memoryEtcd) Cut(a, b plan.MemberID) {
	defer e.lock()()
	e.cuts[link(a, b)] = true
}

func (e *memoryEtcd) get(id plan.MemberID) *memoryMember {
	if i := slices.IndexFunc(e.members, func(m *memoryMember) bool { return m.ID == id }); i >= 0 {
		return e.members[i]
	}
	return nil
}

// serving picks a voter to send a call to: the leader if possible, and another than avoid if possible.
func (e *memoryEtcd) serving(avoid plan.MemberID) (best *memoryMember) {
	for _, m := range e.members {
		if m.Role == plan.Voter && m.Health == plan.Healthy && (best == nil || m.ID != avoid && (best.ID == avoid || m.ID == e.leader)) {
			best = m
		}
	}
	return best
}

// list gives the members as they are. One that a cut keeps from the leader does not work.
func (e *memoryEtcd) list() []plan.Member {
	members := make([]plan.Member, len(e.members))
	for i, m := range e.members {
		members[i] = m.Member
	}
	if len(e.cuts) == 0 {
		return members
	}
	centre := e.centre()
	for i, m := range e.members {
		if m.Health == plan.Healthy && (centre == nil || !e.linked(centre, m)) {
			members[i].Health = plan.Unhealthy
		}
	}
	return members
}

func (e *memoryEtcd) countVoters(test func(*memoryMember) bool) (n int) {
	for _, m := range e.members {
		if m.Role == plan.Voter && (test == nil || test(m)) {
			n++
		}
	}
	return n
}

// settledVoters counts via and the voters that it has been connected to for long enough.
func (e *memoryEtcd) settledVoters(via *memoryMember) int {
	settled := func(m *memoryMember) bool {
		return !m.connected.IsZero() && e.clock.now().Sub(m.connected) >= healthInterval
	}
	return e.countVoters(func(m *memoryMember) bool { return m == via || settled(m) && settled(via) })
}

// mayRemove is etcd's strict reconfiguration check, made by the member that is asked.
func (e *memoryEtcd) mayRemove(via *memoryMember, id plan.MemberID) error {
	target := e.get(id)
	if target != nil && target.Role == plan.Learner {
		return nil
	}
	remaining := e.countVoters(func(m *memoryMember) bool { return m != target })
	switch {
	case e.countVoters(func(m *memoryMember) bool { return m != target && m.Name != "" }) < remaining/2+1:
		return rpctypes.ErrMemberNotEnoughStarted
	case target == nil || target != via && target.connected.IsZero():
		return nil
	case e.settledVoters(via)-1 < remaining/2+1:
		return rpctypes.ErrUnhealthy
	}
	return nil
}

func (e *memoryEtcd) removeVia(via *memoryMember, id plan.MemberID) error {
	if via == nil || via.Health == plan.Unreachable {
		return context.DeadlineExceeded
	}
	if err := e.mayRemove(via, id); err != nil {
		return err
	}
	if via.Health != plan.Healthy {
		return context.DeadlineExceeded
	}
	return e.commitRemoval(id)
}

func (e *memoryEtcd) commitRemoval(id plan.MemberID) error {
	switch {
	case e.leader == 0:
		return context.DeadlineExceeded
	case e.get(id) == nil:
		return rpctypes.ErrMemberNotFound
	}
	e.members = slices.DeleteFunc(e.members, func(m *memoryMember) bool { return m.ID == id })
	return nil
}

func (e *memoryEtcd) Remove(_ context.Context, id plan.MemberID) error {
	defer e.lock()()
	return e.removeVia(e.serving(id), id)
}

func (e *memoryEtcd) AddLearner(_ context.Context, address string) (plan.MemberID, error) {
	defer e.lock()()
	return e.addLearnerVia(e.serving(0), peerURL(address))
}

func (e *memoryEtcd) addLearnerVia(via *memoryMember, peerURL string) (plan.MemberID, error) {
	switch {
	case via != nil && e.settledVoters(via) < e.countVoters(nil):
		return 0, rpctypes.ErrUnhealthy
	case e.leader == 0:
		return 0, context.DeadlineExceeded
	case slices.ContainsFunc(e.members, func(m *memoryMember) bool { return m.PeerURLs[0] == peerURL }):
		return 0, rpctypes.ErrPeerURLExist
	case e.countVoters(nil) < len(e.members):
		return 0, rpctypes.ErrTooManyLearners
	}
	return e.add(peerURL).ID, nil
}

func (e *memoryEtcd) Start(_ context.Context, id plan.MemberID, name string) error {
	defer e.lock()()
	m := e.get(id)
	if m == nil {
		return rpctypes.ErrMemberNotFound
	}
	m.start(name, e.clock.now())
	return nil
}

func (e *memoryEtcd) Promote(_ context.Context, id plan.MemberID) error {
	defer e.lock()()
	switch m := e.get(id); {
	case e.leader == 0:
		return context.DeadlineExceeded
	case m == nil:
		return rpctypes.ErrMemberNotFound
	case m.Role != plan.Learner:
		return rpctypes.ErrMemberNotLearner
	case m.Health != plan.Healthy:
		return rpctypes.ErrMemberLearnerNotReady
	default:
		m.Role = plan.Voter
		return nil
	}
}

func (e *memoryEtcd) MoveLeader(_ context.Context, to plan.MemberID) error {
	defer e.lock()()
	return e.moveLeader(to)
}

func (e *memoryEtcd) moveLeader(to plan.MemberID) error {
	switch m := e.get(to); {
	case e.leader == 0:
		return rpctypes.ErrNotLeader
	case m == nil || m.Role == plan.Learner:
		return rpctypes.ErrBadLeaderTransferee
	case m.Health != plan.Healthy:
		return context.DeadlineExceeded
	case to == e.leader:
		return nil
	case !e.canLead(m):
		// The leader steps down for a candidate that cannot win.
		e.leader, e.electAt = 0, e.clock.now().Add(electionTimeout)
		e.term++
		return context.DeadlineExceeded
	}
	e.leader = to
	e.term++
	return nil
}

func (e *memoryEtcd) RaiseAlarm(_ context.Context, alarm plan.Alarm) error {
	defer e.lock()()
	if e.leader == 0 {
		return context.DeadlineExceeded
	}
	if !slices.Contains(e.alarms, alarm) {
		e.alarms = append(e.alarms, alarm)
	}
	return nil
}

func (e *memoryEtcd) Alarms(context.Context) ([]plan.Alarm, error) {
	defer e.lock()()
	return slices.Clone(e.alarms), nil
}

// setHealth changes a member that is running.
func (e *memoryEtcd) setHealth(id plan.MemberID, health plan.Health, closeSockets bool) {
	defer e.lock()()
	if m := e.get(id); m != nil && !m.connected.IsZero() {
		if m.Health = health; closeSockets {
			m.connected = time.Time{}
		}
	}
}

func (e *memoryEtcd) Kill(id plan.MemberID)      { e.setHealth(id, plan.Unreachable, true) }
func (e *memoryEtcd) Freeze(id plan.MemberID)    { e.setHealth(id, plan.Unreachable, false) }
func (e *memoryEtcd) Partition(id plan.MemberID) { e.setHealth(id, plan.Unhealthy, false) }

func (e *memoryEtcd) Heal(id plan.MemberID) {
	e.setHealth(id, plan.Healthy, false)
	defer e.lock()()
	maps.DeleteFunc(e.cuts, func(ends [2]plan.MemberID, _ bool) bool { return ends[0] == id || ends[1] == id })
}

func (e *memoryEtcd) Members() []plan.Member {
	defer e.lock()()
	return e.list()
}

func (e *memoryEtcd) Leader() plan.MemberID {
	defer e.lock()()
	return e.leader
}

func (e *memoryEtcd) NewAddress() string {
	defer e.lock()()
	e.addresses++
	return fmt.Sprintf("192.0.2.%d", 10+e.addresses)
}

func (e *memoryEtcd) Settle(context.Context) error {
	e.clock.skip(healthInterval)
	return nil
}

func (*memoryEtcd) Endpoints() []string { return nil }

func (*memoryEtcd) TLS() *tls.Config { return nil }
