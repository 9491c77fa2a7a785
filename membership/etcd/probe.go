package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/offramp/offramp/plan"
)

// answer is what a probe learned along one route.
type answer struct {
	route route
	// partial marks an early answer, sent so that other probes can start.
	partial bool

	// cluster and member say who answered. They are zero if nobody did.
	cluster plan.ClusterID
	member  plan.MemberID
	status  *pb.StatusResponse
	members []plan.Member
	// linearizable says that members came through quorum, which also proves the
	// answering member healthy.
	linearizable bool

	// silent says that the call timed out or was refused at the member's own address.
	// Any other failure may be ours, and is no evidence about the member.
	silent  bool
	problem string
}

// probe asks one route who it is, what it knows, and whether it can read through quorum.
//
// A member that may be on its way out is first asked whether it still lists itself,
// because etcd 3.6 panics on a status call after it has applied its own removal.
func (l *link) probe(ctx context.Context, mayBeRemoved bool, early func(answer)) answer {
	deadline := time.Now().Add(l.config.ProbeTimeout)
	timed, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for {
		conn, reused, err := l.open(timed)
		a := answer{route: l.route}
		if err == nil {
			err = a.ask(timed, conn, mayBeRemoved, early)
		}
		if err == nil || ctx.Err() != nil {
			return a
		}
		// etcd reports the same deadline in three ways, so the clock decides.
		late := time.Until(deadline) < l.config.ProbeTimeout/20
		a.problem = status.Convert(err).Message()
		if a.member != 0 {
			if late {
				a.problem = "no linearizable read within " + l.config.ProbeTimeout.String()
			}
			return a
		}
		absent := l.absent()
		l.reset()
		switch {
		case late:
			// A tunnel also stalls when its API server or kubelet does, so only a direct route counts.
			a.silent = l.route.node == ""
			a.problem = fmt.Sprintf("no answer from %s within %s", l.route, l.config.ProbeTimeout)
		case reused:
			continue // The connection may only have gone stale.
		case absent != nil:
			a.silent, a.problem = true, absent.Error()
		}
		return a
	}
}

// ask sends its questions side by side, so that a healthy member costs one round trip.
func (a *answer) ask(ctx context.Context, conn *grpc.ClientConn, mayBeRemoved bool, early func(answer)) error {
	var (
		wg                   sync.WaitGroup
		confirmed            *pb.MemberListResponse
		confirmErr, stateErr error
		state                *pb.StatusResponse
	)
	maintenance := pb.NewMaintenanceClient(conn)
	getStatus := func() { state, stateErr = maintenance.Status(ctx, &pb.StatusRequest{}) }
	start := func(f func()) {
		wg.Add(1)
		go func() { defer wg.Done(); f() }()
	}
	start(func() { confirmed, confirmErr = listLinearizable(ctx, conn) })
	if !mayBeRemoved {
		start(getStatus)
	}
	// This list needs no quorum. A learner refuses it, and answers only for its status.
	local, localErr := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{})
	if localErr == nil {
		a.identify(local.Header)
		a.members = convert(local.Members)
		sent := *a
		sent.partial = true
		early(sent)
	}
	if mayBeRemoved {
		stateErr = errors.New("it has been removed")
		if localErr != nil || a.lists(a.member) {
			getStatus()
		}
	}
	wg.Wait()
	if stateErr != nil {
		return stateErr
	}
	a.identify(state.Header)
	a.status = state
	if state.IsLearner {
		return nil
	}

	if ignoresLinearizable(state.Version) {
		// A read of a key does go through quorum, and brings the member's list up to date.
		_, confirmErr = pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("health"), CountOnly: true})
		if confirmErr == nil {
			confirmed, confirmErr = listLinearizable(ctx, conn)
		}
	}
	if confirmErr != nil {
		return confirmErr
	}
	// Behind a balancer, one member's read could otherwise prove another healthy.
	if plan.MemberID(confirmed.Header.GetMemberId()) != a.member {
		a.member = 0
		return errors.New("more than one member answers there; give each member's own address")
	}
	if state.Leader == 0 { // The read sat out an election.
		if getStatus(); stateErr == nil {
			a.status = state
		}
	}
	a.members, a.linearizable = convert(confirmed.Members), true
	return nil
}

func (a *answer) identify(header *pb.ResponseHeader) {
	a.cluster, a.member = plan.ClusterID(header.GetClusterId()), plan.MemberID(header.GetMemberId())
}

// listLinearizable is the proof of health: a member answers only once a majority has confirmed
// its leader and it has applied all that was committed. A read that a leader change overtakes
// fails through no fault of the member, and is sent again.
func listLinearizable(ctx context.Context, conn *grpc.ClientConn) (*pb.MemberListResponse, error) {
	for {
		list, err := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
		if !leaderChanged(err) || ctx.Err() != nil {
			return list, err
		}
	}
}

func leaderChanged(err error) bool {
	return status.Code(err) == codes.Unavailable && errors.Is(rpctypes.Error(err), rpctypes.ErrLeaderChanged)
}

// ignoresLinearizable reports whether the server lists members from memory whatever it is asked.
func ignoresLinearizable(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d", &major, &minor)
	return err != nil || major == 3 && minor < 5
}

func convert(members []*pb.Member) []plan.Member {
	converted := make([]plan.Member, len(members))
	for i, m := range members {
		converted[i] = plan.Member{ID: plan.MemberID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, Role: plan.Voter}
		if m.IsLearner {
			converted[i].Role = plan.Learner
		}
	}
	return converted
}
