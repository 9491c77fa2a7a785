package membership

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/plan"
)

// ErrConflict is returned by [Store.Save] when the record has changed since it was loaded.
var ErrConflict = errors.New("the removal record has changed")

var errUnreadable = errors.New("unreadable removal record")

// Version identifies one stored record. The zero value means that none is stored.
type Version string

// Store keeps the one record of a cluster, with compare-and-swap. Load must return
// the latest record, never a cached one, and no Version may ever be used twice.
type Store interface {
	Load(context.Context) (plan.Record, Version, error)
	// Save replaces the record if it still has the given version.
	Save(context.Context, plan.Record, Version) (Version, error)
}

// Leases is the part of client-go's LeaseInterface that a [Store] needs.
type Leases interface {
	Get(context.Context, string, metav1.GetOptions) (*coordinationv1.Lease, error)
	Create(context.Context, *coordinationv1.Lease, metav1.CreateOptions) (*coordinationv1.Lease, error)
	Update(context.Context, *coordinationv1.Lease, metav1.UpdateOptions) (*coordinationv1.Lease, error)
}

// NewLeaseStore keeps the record in the named Lease, which has no holder and no expiry.
// The Lease stays when it is empty: were it deleted, a process that had found none
// could create it and miss a whole removal in between.
func NewLeaseStore(leases Leases, name string, owners ...metav1.OwnerReference) Store {
	return &leaseStore{leases: leases, name: name, owners: owners}
}

type leaseStore struct {
	leases Leases
	name   string
	owners []metav1.OwnerReference
	// latest spares Save a read. It is used only while it has the version being replaced.
	latest atomic.Pointer[coordinationv1.Lease]
}

// DecodeRecord reads the record from its Lease. One that was created ahead of time, with
// no record in it, holds an empty one.
func DecodeRecord(lease *coordinationv1.Lease) (plan.Record, error) {
	var record plan.Record
	text, found := lease.Annotations[kube.RecordAnnotation]
	if !found {
		return record, nil
	}
	if err := json.Unmarshal([]byte(text), &record); err != nil {
		return plan.Record{}, fmt.Errorf("%w in Lease %s/%s: %w", errUnreadable, lease.Namespace, lease.Name, err)
	}
	return record, nil
}

func (s *leaseStore) Load(ctx context.Context) (plan.Record, Version, error) {
	lease, err := s.leases.Get(ctx, s.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return plan.Record{}, "", nil
	}
	if err != nil {
		return plan.Record{}, "", err
	}
	s.latest.Store(lease)
	record, err := DecodeRecord(lease)
	return record, Version(lease.ResourceVersion), err
}

func (s *leaseStore) Save(ctx context.Context, record plan.Record, version Version) (Version, error) {
	text, err := json.Marshal(record)
	if err != nil {
		return "", err
	}
	lease, err := s.write(ctx, string(text), version)
	deleted := version != "" && apierrors.IsNotFound(err)
	switch {
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || deleted:
		return "", ErrConflict
	case err != nil:
		return "", err
	}
	s.latest.Store(lease)
	return Version(lease.ResourceVersion), nil
}

// write changes the record alone, since others may have put labels or finalizers on the Lease.
func (s *leaseStore) write(ctx context.Context, record string, version Version) (_ *coordinationv1.Lease, err error) {
	lease := s.latest.Load().DeepCopy()
	if version == "" {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: s.name}}
	} else if lease == nil || Version(lease.ResourceVersion) != version {
		if lease, err = s.leases.Get(ctx, s.name, metav1.GetOptions{}); err != nil {
			return nil, err
		}
	}
	lease.ResourceVersion = string(version)
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, kube.RecordAnnotation, record)
	for _, owner := range s.owners {
		if !slices.ContainsFunc(lease.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == owner.UID }) {
			lease.OwnerReferences = append(lease.OwnerReferences, owner)
		}
	}
	if version == "" {
		return s.leases.Create(ctx, lease, metav1.CreateOptions{})
	}
	return s.leases.Update(ctx, lease, metav1.UpdateOptions{})
}
