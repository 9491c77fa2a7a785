//go:build e2e

package etcd_test

import (
	"testing"

	"github.com/offramp/offramp/internal/testing/tool"
)

func TestEachReleaseTellsOfItsPeers(t *testing.T) {
	for _, name := range []string{"etcd-3.5", "etcd-3.6", "etcd-3.7"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			binary, err := tool.Find(name)
			must(t, err)
			testPeers(t, binary)
		})
	}
}
