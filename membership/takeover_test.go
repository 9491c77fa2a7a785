//go:build e2e

package membership_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// beforeCreate runs something just before a ConfigMap is created.
type beforeCreate struct {
	membership.ConfigMaps
	run func() error
}

func (b beforeCreate) Create(ctx context.Context, config *corev1.ConfigMap, options metav1.CreateOptions) (*corev1.ConfigMap, error) {
	if err := b.run(); err != nil {
		return nil, err
	}
	return b.ConfigMaps.Create(ctx, config, options)
}

// testTakeover needs a real API server, for its resource versions.
func testTakeover(t *testing.T, api *membership.API) {
	ctx := t.Context()
	configMaps, leases := api.Client().CoreV1().ConfigMaps("default"), api.Client().CoordinationV1().Leases("default")
	text, err := os.ReadFile(filepath.Join("testdata", "v1", "record.json"))
	must(t, err)
	halfDone := readV1[plan.Record](t, "record.json")
	released := func(name string) {
		meta := metav1.ObjectMeta{Name: name, Annotations: map[string]string{kube.RecordAnnotation: string(text)}}
		_, err := leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: meta}, metav1.CreateOptions{})
		must(t, err)
	}
	wantMoved := func(name string, want plan.Record) {
		t.Helper()
		config, err := configMaps.Get(ctx, name, metav1.GetOptions{})
		must(t, err)
		if got, err := membership.DecodeRecord(config); err != nil || !got.Equal(want) {
			t.Errorf("%s: the ConfigMap has %+v, %v", name, got, err)
		}
		if _, _, err := membership.NewLeaseStore(leases, name).Load(ctx); err == nil || !strings.Contains(err.Error(), "moved to the ConfigMap "+name) {
			t.Errorf("%s: reading the Lease gave %v", name, err)
		}
	}

	// A process that read the Lease earlier cannot write it afterwards.
	released("in-use")
	old := membership.NewLeaseStore(leases, "in-use")
	_, oldVersion, err := old.Load(ctx)
	must(t, err)
	store := membership.NewConfigMapStore(configMaps, leases, "in-use")
	_, version, err := store.Load(ctx)
	must(t, err)
	wantMoved("in-use", halfDone)
	if _, err := old.Save(ctx, plan.Record{}, oldVersion); !errors.Is(err, membership.ErrConflict) {
		t.Errorf("a write to the Lease gave %v", err)
	}
	_, err = store.Save(ctx, plan.Record{}, version)
	must(t, err)
	if _, err := store.Save(ctx, halfDone, version); !errors.Is(err, membership.ErrConflict) {
		t.Errorf("a second write of one version gave %v", err)
	}
	wantMoved("in-use", plan.Record{})

	// One that writes the Lease first makes the takeover start again.
	store = membership.NewConfigMapStore(configMaps, leases, "raced")
	_, version, err = store.Load(ctx)
	must(t, err)
	released("raced")
	if _, err := store.Save(ctx, plan.Record{}, version); !errors.Is(err, membership.ErrConflict) {
		t.Errorf("a takeover from a Lease that has changed gave %v", err)
	}

	// A process that dies between the two writes loses nothing.
	released("crashed")
	dies := beforeCreate{configMaps, func() error { return errors.New("killed") }}
	if _, _, err := membership.NewConfigMapStore(dies, leases, "crashed").Load(ctx); err == nil {
		t.Error("the failed write was not reported")
	}
	_, _, err = membership.NewConfigMapStore(configMaps, leases, "crashed").Load(ctx)
	must(t, err)
	wantMoved("crashed", halfDone)

	// Of two that take over at once, the slower reads what the faster has written since.
	released("twice")
	overtaken := beforeCreate{configMaps, func() error {
		faster := membership.NewConfigMapStore(configMaps, leases, "twice")
		_, version, err := faster.Load(ctx)
		if err == nil {
			_, err = faster.Save(ctx, plan.Record{}, version)
		}
		return err
	}}
	if got, _, err := membership.NewConfigMapStore(overtaken, leases, "twice").Load(ctx); err != nil || !got.IsZero() {
		t.Errorf("the slower read %+v, %v", got, err)
	}

	// A ConfigMap that was made ahead of time hides no record, and a new cluster gets no second one.
	released("prepared")
	_, err = configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "prepared"}}, metav1.CreateOptions{})
	must(t, err)
	for _, name := range []string{"prepared", "new"} {
		store = membership.NewConfigMapStore(configMaps, leases, name)
		record, version, err := store.Load(ctx)
		if must(t, err); record.IsZero() != (name == "new") {
			t.Errorf("%s: read %+v", name, record)
		}
		_, err = store.Save(ctx, halfDone, version)
		must(t, err)
		wantMoved(name, halfDone)
	}
}
