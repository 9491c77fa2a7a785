package etcdtest_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
	"github.com/offramp/offramp/plan"
)

func TestEmbedded(t *testing.T) {
	t.Parallel()
	exercise(t, "")
}

// exercise checks everything that must be alike for embedded members and processes.
// The parts mostly wait, so they all run at once whatever the number of cores.
func exercise(t *testing.T, binary string) {
	parts := map[string]func(*testing.T, etcdtest.Options){"faults": testFaults, "replace": testReplace}
	done := make(chan bool)
	for name, part := range parts {
		go func() { done <- t.Run(name, func(t *testing.T) { part(t, etcdtest.Options{Binary: binary}) }) }()
	}
	for range parts {
		<-done
	}
}

func testFaults(t *testing.T, options etcdtest.Options) {
	c := etcdtest.ForTest(t, options)
	writer := c.StartWriter(etcdtest.WriterOptions{Rate: 20})
	defer writer.Stop()
	writable := func(ctx context.Context) error { return c.Put(ctx, "key", "value") }
	replaced := func(old plan.MemberID) {
		t.Helper()
		eventually(t, func(context.Context) error { return expect(c.Leader() != 0 && c.Leader() != old, "no new leader") })
		eventually(t, writable)
	}

	cut := leader(t, c)
	client := connect(t, c, cut)
	c.Partition(cut)
	wantHealth(t, c, cut, plan.Unhealthy)
	replaced(cut)
	eventually(t, func(ctx context.Context) error { return c.Put(ctx, "later", "value") })
	eventually(t, func(ctx context.Context) error {
		status, err := client.Status(ctx, client.Endpoints()[0])
		if err != nil {
			return err
		}
		return expect(status.Leader == 0, "the partitioned member knows a leader")
	})
	if got, err := client.Get(t.Context(), "later", clientv3.WithSerializable()); err != nil || got.Count != 0 {
		t.Errorf("the partitioned member read %v, %v; want an answer without the key", got, err)
	}
	c.Heal(cut)
	eventually(t, func(ctx context.Context) error { _, err := client.Get(ctx, "later"); return err })

	stuck := leader(t, c)
	client = connect(t, c, stuck)
	c.Freeze(stuck)
	wantHealth(t, c, stuck, plan.Unreachable)
	replaced(stuck)
	if err := dial(c, stuck); err != nil {
		t.Errorf("dialing the frozen member: %v", err)
	}
	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := client.Get(brief, "key", clientv3.WithSerializable()); err == nil {
		t.Error("the frozen member answered")
	}
	c.Heal(stuck)
	wantHealth(t, c, stuck, plan.Healthy)

	members := c.Members()
	for _, m := range members {
		c.Kill(m.ID)
		wantHealth(t, c, m.ID, plan.Unreachable)
		if err := dial(c, m.ID); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("dialing the killed member: %v, want a refusal", err)
		}
	}
	if err := writable(t.Context()); !strings.Contains(fmt.Sprint(err), "no voter is serving") || c.Leader() != 0 {
		t.Errorf("with every member dead: write %v, leader %s", err, c.Leader())
	}
	for _, m := range members {
		must(t, c.Start(t.Context(), m.ID, "ignored"))
		if c.ID(m.Name) != m.ID {
			t.Errorf("%s lost its name", m.Name)
		}
	}
	eventually(t, writer.Verify)
	if w := writer.Stop(); w.Acknowledged == 0 || w.Failed == 0 || w.LongestGap == 0 {
		t.Errorf("writes = %+v, want some of each", w)
	}

	client = connect(t, c, leader(t, c))
	eventually(t, func(ctx context.Context) error {
		_, err := client.Delete(ctx, "/etcdtest/", clientv3.WithPrefix())
		return err
	})
	eventually(t, func(ctx context.Context) error {
		want := fmt.Sprintf("%d acknowledged writes are lost", writer.Writes().Acknowledged)
		return expect(strings.HasPrefix(fmt.Sprint(writer.Verify(ctx)), want), "the loss went unnoticed")
	})
}

func testReplace(t *testing.T, options etcdtest.Options) {
	options.TLS, options.Fsync, options.RoundTrip = true, true, time.Millisecond
	c, ctx := etcdtest.ForTest(t, options), t.Context()
	old := c.Members()[0]
	for name, valid := range map[string]bool{etcdtest.Address(old): true, "127.0.0.1": true, "localhost": true, "other": false} {
		config := c.TLS()
		config.ServerName = name
		conn, err := tls.Dial("tcp", strings.TrimPrefix(old.ClientURLs[0], "https://"), config)
		if (err == nil) != valid {
			t.Errorf("verifying the name %s: %v", name, err)
		}
		if err == nil {
			conn.Close()
		}
	}

	must(t, c.Settle(ctx))
	if err := c.Remove(ctx, 1); !errors.Is(err, rpctypes.ErrMemberNotFound) {
		t.Errorf("removing a stranger: %v", err)
	}
	eventually(t, func(ctx context.Context) error { return c.MoveLeader(ctx, c.Members()[1].ID) })
	// A removed member is read from until its last moment, which must harm nobody else.
	client := connect(t, c, old.ID)
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	go func() {
		for reading.Err() == nil {
			_, _ = client.Get(reading, "key", clientv3.WithSerializable())
		}
	}()
	must(t, c.Remove(ctx, old.ID))
	if got := c.Members(); len(got) != 2 || len(c.Endpoints()) != 2 {
		t.Fatalf("members after a removal: %v", got)
	}
	eventually(t, func(context.Context) error {
		return expect(errors.Is(dialURL(old.ClientURLs[0]), syscall.ECONNREFUSED), "the removed member still listens")
	})
	stopReading()

	id, err := c.AddLearner(ctx, etcdtest.Address(old))
	must(t, err)
	if m := member(c, id); m.Name != "" || m.Role != plan.Learner || m.Health != plan.Unreachable || !slices.Equal(m.PeerURLs, old.PeerURLs) {
		t.Errorf("the unstarted learner is %+v", m)
	}
	if _, err := c.AddLearner(ctx, c.NewAddress()); !errors.Is(err, rpctypes.ErrTooManyLearners) {
		t.Errorf("adding a second learner: %v", err)
	}
	if _, err := c.AddLearner(ctx, "127.0.0.1"); err == nil || !strings.Contains(err.Error(), "not an address of this cluster") {
		t.Errorf("adding a learner elsewhere: %v", err)
	}
	must(t, c.Start(ctx, id, "new"))
	if c.Start(ctx, id, "new") == nil {
		t.Error("a running member was started again")
	}
	eventually(t, func(ctx context.Context) error { return c.Promote(ctx, id) })
	if m := member(c, id); m.Name != "new" || m.Role != plan.Voter || m.Health != plan.Healthy {
		t.Errorf("the promoted member is %+v", m)
	}

	alarm := plan.Alarm{Member: id, Kind: plan.NoSpace}
	must(t, c.RaiseAlarm(ctx, alarm))
	if got, err := c.Alarms(ctx); err != nil || !slices.Equal(got, []plan.Alarm{alarm}) {
		t.Errorf("alarms = %v, %v", got, err)
	}
	if err := c.Put(ctx, "key", "value"); !errors.Is(err, rpctypes.ErrNoSpace) {
		t.Errorf("writing under an alarm: %v", err)
	}
	must(t, c.DisarmAlarm(ctx, alarm))
	must(t, c.Put(ctx, "key", "value"))
}

func TestKillDoesNotHandOver(t *testing.T) {
	t.Parallel()
	// With a survivor that cannot win an election alone, only a handover raises the term.
	c := etcdtest.ForTest(t, etcdtest.Options{Names: []string{"a", "b"}})
	old, survivor := leader(t, c), c.ID("a")
	if survivor == old {
		survivor = c.ID("b")
	}
	client := connect(t, c, survivor)
	term := func() uint64 {
		status, err := client.Status(t.Context(), client.Endpoints()[0])
		must(t, err)
		return status.RaftTerm
	}
	before := term()
	c.Kill(old)
	if after := term(); after != before || c.Leader() != 0 {
		t.Errorf("term %d became %d, and the leader is %s", before, after, c.Leader())
	}
}

func TestBadOptions(t *testing.T) {
	for want, options := range map[string]etcdtest.Options{
		"two founding members": {Names: []string{"a", "a"}},
		"cannot name a member": {Names: []string{"a,b"}},
		"five heartbeats":      {Timing: etcdtest.Timing{Heartbeat: time.Second, Election: time.Second}},
		"finding etcd":         {Binary: t.TempDir() + "/missing"},
	} {
		if _, err := etcdtest.New(t.Context(), options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("New(%+v) = %v, want %q", options, err, want)
		}
	}
}

func member(c *etcdtest.Cluster, id plan.MemberID) plan.Member {
	for _, m := range c.Members() {
		if m.ID == id {
			return m
		}
	}
	return plan.Member{}
}

func leader(t *testing.T, c *etcdtest.Cluster) (id plan.MemberID) {
	t.Helper()
	eventually(t, func(context.Context) error { id = c.Leader(); return expect(id != 0, "no leader") })
	return id
}

func connect(t *testing.T, c *etcdtest.Cluster, id plan.MemberID) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: member(c, id).ClientURLs, TLS: c.TLS(), Logger: zap.NewNop()})
	must(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func dial(c *etcdtest.Cluster, id plan.MemberID) error { return dialURL(member(c, id).ClientURLs[0]) }

func dialURL(url string) error {
	_, address, _ := strings.Cut(url, "://")
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func wantHealth(t *testing.T, c *etcdtest.Cluster, id plan.MemberID, want plan.Health) {
	t.Helper()
	if got := member(c, id).Health; got != want {
		t.Errorf("member %s is %q, want %q", id, got, want)
	}
}

func expect(ok bool, otherwise string) error {
	if ok {
		return nil
	}
	return errors.New(otherwise)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, try func(context.Context) error) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		err := try(ctx)
		cancel()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("giving up: %v", err)
		}
	}
}
