package proof

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// settings lists every setting of the given distros and sizes that begins with a quorum.
func settings(names []string, sizes ...int) (all []setting) {
	for _, distro := range names {
		for _, servers := range sizes {
			for _, second := range []rival{sameTarget, otherTarget, sweeps, aborts} {
				for _, machines := range []bool{false, true} {
					if servers > 2 || second != sweeps {
						all = append(all, setting{distro: distro, servers: servers, second: second, machines: machines})
					}
					if servers > 2 && second != sweeps {
						all = append(all, setting{distro: distro, servers: servers, second: second, machines: machines, frozen: true})
					}
				}
			}
		}
	}
	return all
}

var allDistros = slices.Sorted(maps.Keys(distros))

// A bound says how many upsets of each sort a schedule may hold.
type bound struct{ preemptions, mishaps, faults int }

// A choice is an upset at the point with a given index.
type choice struct {
	at int
	upset
}

// search plays a schedule, and then every schedule within the bound that adds a later upset.
func (s setting) search(schedule []choice, left bound, t *tally) {
	var later []point
	next := 0
	r := s.play(func(at point) (upset, bool) {
		switch {
		case next == len(schedule) && !at.idle:
			later = append(later, at)
		case next < len(schedule) && schedule[next].at == at.index:
			next++
			return schedule[next-1].upset, true
		}
		return upset{}, false
	})
	if next < len(schedule) {
		r.fail("is not deterministic")
	}
	r.addTo(t, len(schedule))
	for _, at := range later {
		try := func(upsets []upset, budget *int) {
			if *budget--; *budget >= 0 {
				for _, u := range upsets {
					s.search(append(slices.Clip(schedule), choice{at.index, u}), left, t)
				}
			}
			*budget++
		}
		try(preemptions(at), &left.preemptions)
		try(mishaps(at), &left.mishaps)
		try(s.faults(at), &left.faults)
	}
}

func (r *run) addTo(t *tally, upsets int) {
	t.counts["schedules"]++
	t.counts["calls"] += r.points
	t.counts["quorum lost to a fault after the last check"] += r.unlucky
	t.counts["quorum lost to a server that returned after the last check"] += r.inWindow
	for _, end := range r.ends {
		t.counts[end]++
	}
	if len(r.failures) > 0 {
		t.fail(r.failures[0], upsets*1000+len(r.log), r.story)
	}
}

// critical are the settings in which the two controllers can do most harm together.
var critical = []setting{
	{distro: "kubeadm", servers: 4, second: otherTarget, frozen: true, machines: true},
	{distro: "rke2-clears", servers: 3, second: aborts, machines: true},
	{distro: "k3s-clears", servers: 3, second: otherTarget, machines: true},
	{distro: "rke2-clears", servers: 3, second: otherTarget},
	{distro: "kubeadm", servers: 2, second: otherTarget},
	{distro: "k3s-clears", servers: 2, second: sameTarget},
	{distro: "kubeadm", servers: 4, second: aborts, frozen: true},
	{distro: "k3s-clears", servers: 5, second: sweeps, machines: true},
}

var mainDistros = []string{"kubeadm", "k3s-clears", "rke2-clears"}

type tier struct {
	bound
	settings []setting
}

func TestEveryScheduleWithinBounds(t *testing.T) {
	short := []tier{
		{bound{preemptions: 1}, critical},
		{bound{mishaps: 1}, critical},
	}
	plain := []tier{
		{bound{preemptions: 1}, slices.Concat(critical, settings(mainDistros, 3))},
		{bound{mishaps: 1}, slices.Concat(critical, settings(mainDistros, 3))},
		{bound{faults: 1}, append(critical[:3:3], setting{distro: "rke2-clears", servers: 4, second: aborts})},
		{bound{preemptions: 1, mishaps: 1}, critical[:1]},
		{bound{preemptions: 2}, critical[:1]},
	}
	full := []tier{
		{bound{preemptions: 1}, settings(allDistros, 2, 3, 4, 5)},
		{bound{mishaps: 1}, settings(allDistros, 2, 3, 4, 5)},
		{bound{faults: 1}, settings(mainDistros, 2, 3, 4)},
		{bound{preemptions: 1, mishaps: 1}, critical},
		{bound{preemptions: 2}, critical},
		{bound{preemptions: 1, faults: 1}, critical[:2]},
	}
	for _, tier := range sized(short, plain, full) {
		t.Run(fmt.Sprintf("%+v", tier.bound), func(t *testing.T) {
			checkAll(slices.Values(tier.settings), func(s setting, t *tally) {
				t.counts["settings"]++
				s.search(nil, tier.bound, t)
			}).report(t, "removal ends Done [Removed]")
		})
	}
}

// Random schedules go past the bounds: up to six upsets, of any length, on any host.
func TestRandomSchedules(t *testing.T) {
	all := settings(allDistros, 2, 3, 4, 5)
	seeds := make([]uint64, sized(100, 1000, 15000))
	for i := range seeds {
		seeds[i] = uint64(i)
	}
	checkAll(slices.Values(seeds), func(seed uint64, t *tally) {
		random := rand.New(rand.NewPCG(seed, 0))
		s, upsets := pick(random, all), 0
		s.tunnel = seed%3 == 0
		r := s.play(func(at point) (upset, bool) {
			if at.index > 150 {
				return upset{}, false
			}
			if at.rival && random.IntN(4) == 0 {
				return upset{kind: preempt}, true
			}
			options := pick(random, [][]upset{preemptions(at), mishaps(at), mishaps(at), s.faults(at)})
			if upsets == 6 || len(options) == 0 || random.IntN(6) != 0 {
				return upset{}, false
			}
			upsets++
			u := pick(random, options)
			if u.host != "" {
				u.host = places[random.IntN(s.servers)].host
			}
			if u.lasts > 0 || u.kind == kill && random.IntN(2) == 0 {
				u.lasts = pick(random, durations)
			}
			if u.kind == delay {
				u.lasts = min(u.lasts, pastReturn)
			}
			return u, true
		})
		r.note("seed", fmt.Sprint(seed))
		r.addTo(t, upsets)
	}).report(t, "removal ends Done [Removed]", "removal ends Blocked [WouldLoseQuorum]")
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }
