package kubetest

import (
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/internal/testing/relay"
)

// Distant returns config as seen from roundTrip away, through a loopback relay
// that lasts until the test ends.
func Distant(t testing.TB, config *rest.Config, roundTrip time.Duration) *rest.Config {
	t.Helper()
	r, err := relay.Start(relay.Options{Target: strings.TrimPrefix(config.Host, "https://"), RoundTrip: roundTrip})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	distant := rest.CopyConfig(config)
	distant.Host = "https://" + r.Addr()
	return distant
}
