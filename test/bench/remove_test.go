//go:build e2e

package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

const (
	bare      = "etcdctl member remove"
	byHand    = "etcdctl move-leader, member remove"
	floor     = "floor: the bare calls, connected"
	library   = "library, connected"
	etcdCalls = "  its time in etcd calls"
	command   = "offramp remove"
)

// removal is one sample: a settled cluster of three whose leader is to go.
type removal struct {
	access
	leader, heir plan.Member
	inEtcd       atomic.Int64
}

// A remover gets ready, and returns the part that is timed and the part that follows.
var removers = []struct {
	name    string
	prepare func(*removal) (remove func() error, finish func())
}{
	{bare, func(r *removal) (func() error, func()) { return r.memberRemove, func() {} }},
	{byHand, func(r *removal) (func() error, func()) {
		return func() error {
			return errors.Join(r.runEtcdctl(0, r.leader.ClientURLs, "move-leader", r.heir.ID.String()), r.memberRemove())
		}, func() {}
	}},
	{floor, (*removal).prepareFloor},
	{library, func(r *removal) (func() error, func()) {
		remover, hangUp := r.connected()
		remover.Etcd = timedEtcd{remover.Etcd, &r.inEtcd}
		return func() error {
			p, err := remover.Run(r.Context(), plan.Request{Host: r.leader.Name, SkipDrain: true})
			if err == nil && !p.HostMayStop {
				err = fmt.Errorf("the removal ended as %s", p)
			}
			return err
		}, hangUp
	}},
	{command, func(r *removal) (func() error, func()) {
		const onlyTheStopRemains = 3
		return func() error {
			return r.runOfframp(onlyTheStopRemains, "remove", r.leader.Name, "--yes", "--skip-drain")
		}, func() {}
	}},
}

func (r *removal) memberRemove() error {
	return r.runEtcdctl(0, r.heir.ClientURLs, "member", "remove", r.leader.ID.String())
}

// prepareFloor does the least that moves leadership first, and checks no health.
func (r *removal) prepareFloor() (func() error, func()) {
	ctx, abandon := context.WithTimeout(r.Context(), kubetest.Patience)
	dial := func(m plan.Member) *grpc.ClientConn {
		conn, err := grpc.NewClient("passthrough:///"+strings.TrimPrefix(m.ClientURLs[0], "https://"), grpc.WithTransportCredentials(credentials.NewTLS(r.cluster.TLS())))
		must(r, err)
		_, err = pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
		must(r, err)
		return conn
	}
	leader, heir := dial(r.leader), dial(r.heir)
	return func() error {
		go func() {
			_, _ = pb.NewMaintenanceClient(leader).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: uint64(r.heir.ID)})
		}()
		for {
			status, err := pb.NewMaintenanceClient(heir).Status(ctx, &pb.StatusRequest{})
			if err != nil {
				return err
			}
			if status.Leader == uint64(r.heir.ID) {
				break
			}
		}
		// The list also waits for the new leader's first commit, before which it drops changes.
		for {
			if _, err := pb.NewClusterClient(heir).MemberList(ctx, &pb.MemberListRequest{Linearizable: true}); err == nil || ctx.Err() != nil {
				break
			}
		}
		_, err := pb.NewClusterClient(heir).MemberRemove(ctx, &pb.MemberRemoveRequest{ID: uint64(r.leader.ID)})
		return err
	}, func() { abandon(); _, _ = leader.Close(), heir.Close() }
}

// timedEtcd adds up the time that a Remover spends on etcd.
type timedEtcd struct {
	membership.Etcd
	total *atomic.Int64
}

func (e timedEtcd) count(since time.Time) { e.total.Add(int64(time.Since(since))) }

func (e timedEtcd) Observe(ctx context.Context, hints etcd.Hints) plan.Etcd {
	defer e.count(time.Now())
	return e.Etcd.Observe(ctx, hints)
}

func (e timedEtcd) MoveLeader(ctx context.Context, from, to plan.MemberID) error {
	defer e.count(time.Now())
	return e.Etcd.MoveLeader(ctx, from, to)
}

func (e timedEtcd) Remove(ctx context.Context, via, id plan.MemberID) error {
	defer e.count(time.Now())
	return e.Etcd.Remove(ctx, via, id)
}

type removals struct {
	elapsed, gap series[time.Duration]
	dropped      series[int]
}

// BenchmarkRemoveLeader removes the leader of three while a survivor takes 100 writes a second.
func BenchmarkRemoveLeader(b *testing.B) {
	near, distant := newRigs(b)
	for b.Loop() {
		for _, timing := range []struct {
			name string
			etcdtest.Timing
		}{{"etcd's default timing", etcdtest.EtcdTiming}, {"k3s's timing", etcdtest.K3sTiming}} {
			n, d := near.measureRemovals(timing.Timing, 5), distant.measureRemovals(timing.Timing, 3)
			n.printGaps("Longest write gap, " + timing.name)
			d.printGaps(fmt.Sprintf("Longest write gap, %s, remover %s away", timing.name, far))
			printTimes("Time to remove the leader, "+timing.name, n.elapsed, d.elapsed)
		}
	}
}

// measureRemovals lets the contenders take turns, so that a busy moment hits them alike.
// Every sample has a new cluster. Those of the next turn start during the outage that the
// bare removal causes, whose length only raft's timers decide.
func (r *rig) measureRemovals(timing etcdtest.Timing, samples int) removals {
	results := removals{series[time.Duration]{}, series[time.Duration]{}, series[int]{}}
	started := r.startEtcd(len(removers), timing)
	for sample := range samples {
		clusters := started()
		for i, contender := range slices.Backward(removers) {
			c := clusters[i]
			next := r.nextRemoval(c)
			remove, finish := contender.prepare(next)
			writer := c.StartWriter(etcdtest.WriterOptions{Via: next.heir.ID, Timeout: 500 * time.Millisecond})
			r.awaitWrites(writer)

			start := time.Now()
			must(r, remove())
			results.elapsed.add(contender.name, time.Since(start))
			if inEtcd := next.inEtcd.Load(); inEtcd > 0 {
				results.elapsed.add(etcdCalls, time.Duration(inEtcd))
			}
			if contender.name == bare && sample < samples-1 {
				started = r.startEtcd(len(removers), timing)
			}

			r.awaitWrites(writer)
			writes := writer.Stop()
			results.gap.add(contender.name, writes.LongestGap)
			results.dropped.add(contender.name, writes.Failed)
			finish()
			must(r, writer.Verify(r.Context()))
			if c.ID(next.leader.Name) != 0 {
				r.Fatalf("%s left the member in place", contender.name)
			}
			c.Close()
		}
	}
	return results
}

func (r *rig) nextRemoval(c *etcdtest.Cluster) *removal {
	r.register(c)
	must(r, c.Settle(r.Context()))
	members, leader := c.Members(), c.Leader()
	i := slices.IndexFunc(members, func(m plan.Member) bool { return m.ID == leader })
	if i < 0 {
		r.Fatal("a settled cluster has no leader")
	}
	return &removal{access: r.access(c), leader: members[i], heir: members[(i+1)%len(members)]}
}

// awaitWrites waits for more acknowledgements than a leader can give once it is removed.
func (r *rig) awaitWrites(writer *etcdtest.Writer) {
	want := writer.Writes().Acknowledged + 15
	kubetest.Eventually(r, func() error {
		if writer.Writes().Acknowledged < want {
			return errors.New("writes have not resumed")
		}
		return nil
	})
}

func (r removals) printGaps(title string) {
	rows := [][]string{{"", "median", "worst", "shorter than member remove", "writes dropped in each run"}}
	for _, contender := range removers {
		name := contender.name
		rows = append(rows, []string{
			name, ms(r.gap.median(name)), ms(slices.Max(r.gap[name])), ratio(r.gap.median(bare), r.gap.median(name)), fmt.Sprint(r.dropped[name]),
		})
	}
	printTable(title+" (writes are 10 ms apart)", rows)
}

func printTimes(title string, near, distant series[time.Duration]) {
	rows := [][]string{{"", "median", "faster than by hand", "times the floor", far.String() + " away", "faster than by hand", "round trips"}}
	for _, name := range []string{byHand, floor, library, etcdCalls, command} {
		n, d := near.median(name), distant.median(name)
		rows = append(rows, []string{
			name, ms(n), ratio(near.median(byHand), n), ratio(n, near.median(floor)), ms(d), ratio(distant.median(byHand), d), roundTrips(n, d),
		})
	}
	printTable(title, rows)
}
