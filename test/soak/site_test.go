//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
)

// patience bounds whatever must happen in the end, on a machine that is overloaded.
const patience = 3 * time.Minute

var (
	versions = []string{"3.5", "3.6", "3.7"}
	timings  = []string{"default", "k3s"}
	distros  = []string{"kubeadm", "k3s", "rke2"}
	// kinds is the number of consecutive clusters that have every combination between them.
	kinds = len(versions) * len(timings) * len(distros)
)

// errJoinTimedOut ends a cluster, since the join may yet leave a member that has no host.
var errJoinTimedOut = errors.New("the fixture's join timed out")

// site is one cluster, from its start until it is down to one member.
type site struct {
	*campaign
	journal
	number int
	random *rand.Rand

	version, timingName, distroName string
	timing                          etcdtest.Timing
	options                         membershiptest.Options

	etcd     *etcdtest.Cluster
	model    *membershiptest.Cluster
	writer   *etcdtest.Writer
	verified etcdtest.Writes
}

func (c *campaign) newSite(number int) *site {
	s := &site{campaign: c, number: number, random: rand.New(rand.NewPCG(uint64(c.seed), uint64(number)))}
	s.began = time.Now()
	s.version = versions[number%len(versions)]
	s.distroName = distros[number/len(versions)%len(distros)]
	s.timingName = timings[number/len(versions)/len(distros)%len(timings)]
	s.timing = map[string]etcdtest.Timing{"default": etcdtest.EtcdTiming, "k3s": etcdtest.K3sTiming}[s.timingName]
	variant := s.distroName
	if variant != "kubeadm" {
		variant += pick(s.random, "-clears", "-keeps", "-retries")
	}
	s.options = membershiptest.Options{
		Distro:   membershiptest.Distros()[variant],
		Servers:  pick(s.random, 3, 3, 4, 4, 5, 5, 7),
		Machines: s.chance(50),
		// A slow stop gives a k3s or RKE2 server the time to join again.
		StopTakes: pick(s.random, 0, 0, 0, 8*time.Second),
	}
	s.note("%s, %d servers, Machines %t, a stop takes %s", variant, s.options.Servers, s.options.Machines, s.options.StopTakes)
	return s
}

func (s *site) String() string {
	return fmt.Sprintf("cluster %d (etcd %s, %s timing, %s)", s.number, s.version, s.timingName, s.distroName)
}

func (s *site) chance(percent int) bool { return s.random.IntN(100) < percent }

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// run plays the cluster out, unless ctx ends first because the machine is overloaded.
func (s *site) run(ctx context.Context) (err error) {
	starting, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	s.etcd, err = etcdtest.New(starting, etcdtest.Options{
		Names: s.options.Distro.MemberNames(s.options.Servers), Binary: s.binaries[s.version], Timing: s.timing,
		Env: []string{"GOMAXPROCS=1", "GOGC=400"}, // A member that is mostly idle costs less so.
	})
	if err != nil {
		return err
	}
	defer s.etcd.Close()
	s.options.Etcd = s.etcd
	if s.model, err = membershiptest.New(s.options); err != nil {
		return err
	}
	defer s.model.Close()

	s.writer = s.etcd.StartWriter(etcdtest.WriterOptions{Rate: 5})
	defer s.writer.Stop()
	defer context.AfterFunc(ctx, func() { s.writer.Stop() })()
	err = s.shrink(ctx)
	s.count(hazards, "fault between check and action cost quorum until healed", s.model.Unlucky())
	switch {
	case err == nil:
		s.count(clusters, "played out", 1)
	case ctx.Err() != nil && errors.Is(err, context.Canceled), errors.Is(err, errJoinTimedOut):
		s.count(clusters, "given up on a busy machine, their last round not counted", 1)
		return s.violations()
	}
	return err
}

// verifyWrites counts only the writes that it has read back.
func (s *site) verifyWrites(ctx context.Context) error {
	written := s.writer.Writes()
	if err := eventually(ctx, "every acknowledged write is there", s.writer.Verify); err != nil {
		return err
	}
	s.count(writes, "acknowledged and read back", written.Acknowledged-s.verified.Acknowledged)
	s.count(writes, "failed", written.Failed-s.verified.Failed)
	s.verified = written
	return nil
}

// shrink plays rounds until one member is left. Now and then a new server joins.
func (s *site) shrink(ctx context.Context) error {
	for servers := s.options.Servers; s.wanted.Load() > 0; {
		voters := len(s.model.MemberHosts())
		if voters <= 3 && s.chance(25) {
			servers++
			name := fmt.Sprint("cp-", servers)
			s.note("%s joins", name)
			if err := s.join(ctx, name); err != nil {
				return err
			}
		} else if voters == 1 {
			break
		}
		if slices.ContainsFunc(s.model.MemberHosts(), func(name string) bool { return !strings.HasPrefix(name, "cp-") }) {
			return fmt.Errorf("a member has no host: %+v", s.etcd.Members())
		}
		if err := s.newRound().play(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *site) join(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		// On a busy machine, members reconnect later than the fixture allows for.
		switch err := s.model.Join(ctx, name); {
		case errors.Is(err, context.DeadlineExceeded):
			return errJoinTimedOut
		case !errors.Is(err, rpctypes.ErrUnhealthy):
			return err
		}
		time.Sleep(250 * time.Millisecond)
	}
}

// eventually retries what must succeed in the end, giving each try a few seconds.
func eventually(ctx context.Context, what string, try func(context.Context) error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(250 * time.Millisecond) {
		brief, cancel := context.WithTimeout(ctx, 3*time.Second)
		err := try(brief)
		cancel()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting until %s: %w", what, err)
		}
	}
}
