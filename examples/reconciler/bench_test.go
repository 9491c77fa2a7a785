//go:build e2e

package main

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/offramp/offramp/internal/testing/capitest"
)

func medianMillis(samples []time.Duration) float64 {
	slices.Sort(samples)
	return float64(samples[len(samples)/2].Microseconds()) / 1000
}

// BenchmarkHookRelease times a healthy leader's Machine, under the real Machine
// controller, from its pre-terminate phase to the release of the hook. Both moments
// are taken from one watch. Each iteration is a new cluster that goes from 3 to 1.
func BenchmarkHookRelease(b *testing.B) {
	for _, distro := range capitest.Distros {
		b.Run(string(distro), func(b *testing.B) {
			took := map[string][]time.Duration{}
			for range b.N {
				s := stage(b, setting{distro: distro})
				for _, server := range []string{"cp-1", "cp-2"} {
					s.Lead(server)
					s.Delete(server)
					reached := s.Await(server, "its pre-terminate phase", atPreTerminate)
					took[server] = append(took[server], s.awaitRelease(server).At.Sub(reached.At))
					s.AwaitGone(server)
				}
				s.awaitMembers("cp-3")
				s.survives("cp-3")
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(medianMillis(took["cp-1"]), "ms/3-to-2")
			b.ReportMetric(medianMillis(took["cp-2"]), "ms/2-to-1")
		})
	}
}

// BenchmarkFleet measures what each further cluster costs one reconciler, what is left
// when they have all gone, and how a cluster that never answers affects the others.
// See fleet for what the clusters share. Run it with -benchtime 1x.
func BenchmarkFleet(b *testing.B) {
	for _, clusters := range []int{20, 200} {
		b.Run(fmt.Sprintf("clusters=%d", clusters), func(b *testing.B) {
			f := newFleet(b)
			releases := func() float64 {
				var samples []time.Duration
				for range 21 {
					samples = append(samples, f.release())
				}
				return medianMillis(samples)
			}
			idle := f.idle()
			f.grow(clusters)
			loaded := f.usage()
			alone := releases()
			f.addUnreachable(1)
			beside := releases()
			f.empty()
			after := f.settle(idle)

			n := float64(clusters)
			for unit, value := range map[string]float64{
				"ns/op":                         0,
				"MiB":                           loaded.residentMiB,
				"MiB/cluster":                   (loaded.residentMiB - idle.residentMiB) / n,
				"goroutines/cluster":            (loaded.goroutines - idle.goroutines) / n,
				"connections/cluster":           (loaded.files - idle.files) / n,
				"goroutines-left":               after.goroutines - idle.goroutines,
				"connections-left":              after.files - idle.files,
				"ms/release":                    alone,
				"ms/release-beside-unreachable": beside,
			} {
				b.ReportMetric(value, unit)
			}
		})
	}
}
