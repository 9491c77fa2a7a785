package membership

import (
	"context"
	"errors"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/plan"
)

// movedTo begins what stands in a Lease in place of its record, once that has been closed.
// It is not JSON, so every release refuses to work from that Lease.
const movedTo = "moved to the ConfigMap "

// NewConfigMapStore keeps the record in the named ConfigMap, which takes over from the Lease
// of that name. Any process that still uses the Lease is Blocked from then on. A Lease that
// holds a record is taken over as soon as it is read, even by a call that otherwise changes nothing.
func NewConfigMapStore(configMaps ConfigMaps, leases Leases, name string, owners ...metav1.OwnerReference) Store {
	blank := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: owners}}
	return &takeover{&objectStore[*corev1.ConfigMap]{client: configMaps, kind: "ConfigMap", blank: blank}, newLeaseStore(leases, name, owners)}
}

// takeover moves the record in two writes, each a compare-and-swap. The first closes the Lease,
// which keeps a copy that nobody changes again. The second puts the record in the ConfigMap.
// So there is never more than one record that can be written, and a process that dies in
// between leaves the copy for the next.
//
// Until the second write, a version is that of the ConfigMap and that of the Lease, with a space between.
type takeover struct {
	*objectStore[*corev1.ConfigMap]
	lease *objectStore[*coordinationv1.Lease]
}

func (s *takeover) Load(ctx context.Context) (record plan.Record, version Version, err error) {
	for range maxConflicts {
		// The record must not wait in the Lease for its next change, or a move would leave it behind.
		if record, version, err = s.load(ctx); err == nil && !record.IsZero() && strings.Contains(string(version), " ") {
			version, err = s.Save(ctx, record, version)
		}
		if !errors.Is(err, ErrConflict) {
			break
		}
	}
	return record, version, err
}

func (s *takeover) load(ctx context.Context) (plan.Record, Version, error) {
	config, err := s.get(ctx)
	if err != nil {
		return plan.Record{}, "", err
	}
	if metav1.HasAnnotation(config.ObjectMeta, kube.RecordAnnotation) {
		record, err := DecodeRecord(config)
		return record, Version(config.ResourceVersion), err
	}
	lease, err := s.lease.get(ctx)
	if err != nil {
		return plan.Record{}, "", err
	}
	annotation := kube.RecordAnnotation
	if closed(lease.Annotations) {
		annotation = kube.MovedAnnotation
	}
	record, err := decodeRecord(lease, annotation)
	return record, Version(config.ResourceVersion + " " + lease.ResourceVersion), err
}

func (s *takeover) Save(ctx context.Context, record plan.Record, version Version) (Version, error) {
	own, leases, unmoved := strings.Cut(string(version), " ")
	if unmoved || version == "" {
		// A Lease is made just to be closed, or another process could yet start a record there.
		if _, err := s.lease.annotate(ctx, Version(leases), s.close); err != nil {
			return "", err
		}
	}
	return s.objectStore.Save(ctx, record, Version(own))
}

func (s *takeover) close(lease map[string]string) {
	if closed(lease) {
		return
	}
	if record, found := lease[kube.RecordAnnotation]; found {
		lease[kube.MovedAnnotation] = record
	}
	lease[kube.RecordAnnotation] = movedTo + s.blank.Name
}

func closed(lease map[string]string) bool {
	return strings.HasPrefix(lease[kube.RecordAnnotation], movedTo)
}
