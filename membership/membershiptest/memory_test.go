package membershiptest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/api/v3/version"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/etcd"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

// TestModelAgreesWithEtcd runs the same random operations on the model and on real
// etcd, and compares each answer and what a client sees afterwards. OFFRAMP_SEEDS
// sets the number of sequences.
func TestModelAgreesWithEtcd(t *testing.T) {
	t.Parallel()
	seeds, err := strconv.Atoi(os.Getenv("OFFRAMP_SEEDS"))
	if err != nil {
		if seeds = 8; testing.Short() {
			seeds = 2
		}
	}
	var wg sync.WaitGroup
	var answers sync.Map
	slots := make(chan struct{}, 8)
	for seed := range seeds {
		wg.Add(1)
		slots <- struct{}{}
		go func() {
			defer func() { <-slots; wg.Done() }()
			t.Run(strconv.Itoa(seed), func(t *testing.T) { answers.Store(seed, compare(t, uint64(seed))) })
		}()
	}
	wg.Wait()
	counts, total := map[string]int{}, 0
	for _, list := range answers.Range {
		for _, answer := range list.([]string) {
			counts[answer]++
			total++
		}
	}
	t.Logf("%d operations agreed: %v", total, counts)
}

// side is one of the two clusters. Members are known by the order in which they were added.
type side struct {
	Etcd
	client membership.Etcd
	ids    []plan.MemberID
}

// operation acts on member i, which may have been removed.
type operation struct {
	name string
	do   func(ctx context.Context, s *side, i int) error
}

var operations = []operation{
	{"add", func(ctx context.Context, s *side, _ int) error {
		id, err := s.AddLearner(ctx, s.NewAddress())
		if err == nil {
			s.ids = append(s.ids, id)
		}
		return err
	}},
	{"start", func(ctx context.Context, s *side, i int) error { return s.Start(ctx, s.ids[i], serverName(i)) }},
	{"promote", func(ctx context.Context, s *side, i int) error { return s.Promote(ctx, s.ids[i]) }},
	{"remove", func(ctx context.Context, s *side, i int) error { return s.Remove(ctx, s.ids[i]) }},
	{"lead", func(ctx context.Context, s *side, i int) error { return s.MoveLeader(ctx, s.ids[i]) }},
	{"alarm", func(ctx context.Context, s *side, i int) error {
		return s.RaiseAlarm(ctx, plan.Alarm{Member: s.ids[i], Kind: plan.NoSpace})
	}},
	{"kill", func(_ context.Context, s *side, i int) error { s.Kill(s.ids[i]); return nil }},
	{"freeze", func(_ context.Context, s *side, i int) error { s.Freeze(s.ids[i]); return nil }},
}

// worthTrying leaves out operations that only wait for a deadline, or that the model
// does not claim to know.
func worthTrying(name string, m plan.Member, listed bool, model *memoryEtcd) bool {
	frozen := slices.ContainsFunc(model.members, func(m *memoryMember) bool { return m.Health != plan.Healthy && !m.connected.IsZero() })
	degraded := model.countVoters(func(m *memoryMember) bool { return m.Health != plan.Healthy }) > 0
	switch name {
	case "add": // Releases after the one modelled ask less of the other voters.
		return !frozen && (!degraded || version.Version == "3.6.6")
	case "start":
		return listed && !frozen && m.Health != plan.Healthy
	case "promote": // The answer for a member that has stopped depends on how much has been written since.
		return !listed || m.Health == plan.Healthy || m.Name == ""
	case "lead":
		return m.Role != plan.Voter || m.Health == plan.Healthy
	case "kill", "freeze":
		return m.Health == plan.Healthy
	case "alarm":
		return listed
	}
	return true
}

func (s *side) attempt(t *testing.T, op operation, i int) string {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	err := op.do(ctx, s, i)
	var refusal rpctypes.EtcdError
	if errors.As(err, &refusal) {
		err = refusal
	}
	return fmt.Sprint(err)
}

// view is what a client sees, without what differs by chance.
func (s *side) view(t *testing.T) string {
	seen := s.client.Observe(t.Context(), etcd.Hints{})
	var lines []string
	for _, m := range seen.Members {
		lines = append(lines, fmt.Sprintf("%d %q %s %s", slices.Index(s.ids, m.ID), m.Name, m.Role, m.Health))
	}
	for _, a := range seen.Alarms {
		if seen.AlarmsKnown {
			lines = append(lines, fmt.Sprintf("alarm of %d", slices.Index(s.ids, a.Member)))
		}
	}
	slices.Sort(lines)
	return fmt.Sprintf("quorum %t, leader %t: %s", seen.Linearizable, seen.Leader != 0, strings.Join(lines, "; "))
}

// agrees gives real etcd time to come round: it refuses more than the model while it
// elects, reconnects or catches up.
func agrees(t *testing.T, what, want string, ask func() string) {
	t.Helper()
	got := ask()
	for end := time.Now().Add(40 * time.Second); got != want && got != "<nil>" && time.Now().Before(end); got = ask() {
		time.Sleep(100 * time.Millisecond)
	}
	if got != want {
		t.Fatalf("%s: etcd gives %s, the model %s", what, got, want)
	}
}

func compare(t *testing.T, seed uint64) (answers []string) {
	random := rand.New(rand.NewPCG(seed, 0))
	names := Distro{}.MemberNames(1 + int(seed+2)%4)
	k, cluster := &clock{}, etcdtest.ForTest(t, etcdtest.Options{Names: names})
	memory := newMemoryEtcd(k, names, 0)
	client, err := etcd.New(etcd.Config{Endpoints: cluster.Endpoints(), ProbeTimeout: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	model, actual := &side{Etcd: memory, client: memoryClient{memory}}, &side{Etcd: cluster, client: client}
	for _, s := range []*side{model, actual} {
		for _, name := range names {
			members := s.Members()
			s.ids = append(s.ids, members[slices.IndexFunc(members, func(m plan.Member) bool { return m.Name == name })].ID)
		}
	}

	for len(answers) < 12 && hasQuorum(memory.Members()) {
		op, i := operations[random.IntN(len(operations))], random.IntN(len(model.ids))
		if m, listed := find(memory.Members(), model.ids[i]); !worthTrying(op.name, m, listed, memory) {
			continue
		}
		if err := cluster.Settle(t.Context()); err != nil {
			t.Fatal(err)
		}
		what := fmt.Sprintf("after %v, %s %d", answers, op.name, i)
		want := model.attempt(t, op, i)
		agrees(t, what, want, func() string { return actual.attempt(t, op, i) })
		answers = append(answers, op.name+": "+strings.TrimPrefix(want, "etcdserver: "))
		if op.name == "kill" {
			time.Sleep(time.Second) // etcd has no way to ask whether it has seen the sockets close.
		}
		k.skip(time.Minute)
		if memory.serving(0) != nil {
			agrees(t, what, model.view(t), func() string { return actual.view(t) })
		}
	}
	return answers
}
