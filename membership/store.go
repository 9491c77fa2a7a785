package membership

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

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
type Leases = objectClient[*coordinationv1.Lease]

// ConfigMaps is the same part of its ConfigMapInterface.
type ConfigMaps = objectClient[*corev1.ConfigMap]

// holder is an object that has the record in an annotation.
type holder interface {
	*coordinationv1.Lease | *corev1.ConfigMap
	metav1.Object
	runtime.Object
}

type objectClient[T holder] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

// NewLeaseStore keeps the record in the named Lease, which has no holder and no expiry.
// The Lease stays when it is empty: were it deleted, a process that had found none
// could create it and miss a whole removal in between.
func NewLeaseStore(leases Leases, name string, owners ...metav1.OwnerReference) Store {
	return newLeaseStore(leases, name, owners)
}

func newLeaseStore(leases Leases, name string, owners []metav1.OwnerReference) *objectStore[*coordinationv1.Lease] {
	blank := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: owners}}
	return &objectStore[*coordinationv1.Lease]{client: leases, kind: "Lease", blank: blank}
}

type objectStore[T holder] struct {
	client objectClient[T]
	kind   string
	// blank is what is created if there is nothing yet.
	blank T
	// latest spares Save a read. It is used only while it has the version being replaced.
	latest atomic.Pointer[T]
}

// DecodeRecord reads the record from its Lease or ConfigMap. One that was created ahead of
// time, with no record in it, holds an empty one.
func DecodeRecord(object metav1.Object) (plan.Record, error) {
	return decodeRecord(object, kube.RecordAnnotation)
}

func decodeRecord(object metav1.Object, annotation string) (record plan.Record, err error) {
	switch text, found := object.GetAnnotations()[annotation]; {
	case strings.HasPrefix(text, movedTo):
		err = errors.New("it has " + text)
	case found:
		err = json.Unmarshal([]byte(text), &record)
	}
	if err != nil {
		return plan.Record{}, fmt.Errorf("%w in %s/%s: %w", errUnreadable, object.GetNamespace(), object.GetName(), err)
	}
	return record, nil
}

func (s *objectStore[T]) object() plan.Object {
	return plan.Object{Kind: s.kind, Name: s.blank.GetName()}
}

// get returns the blank object, which has no version, if none is stored.
func (s *objectStore[T]) get(ctx context.Context) (T, error) {
	stored, err := s.client.Get(ctx, s.blank.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return s.blank, nil
	}
	if err == nil {
		s.latest.Store(&stored)
	}
	return stored, err
}

func (s *objectStore[T]) Load(ctx context.Context) (plan.Record, Version, error) {
	stored, err := s.get(ctx)
	if err != nil {
		return plan.Record{}, "", err
	}
	record, err := DecodeRecord(stored)
	return record, Version(stored.GetResourceVersion()), err
}

func (s *objectStore[T]) Save(ctx context.Context, record plan.Record, version Version) (Version, error) {
	text, err := json.Marshal(record)
	if err != nil {
		return "", err
	}
	return s.annotate(ctx, version, func(annotations map[string]string) { annotations[kube.RecordAnnotation] = string(text) })
}

// annotate edits the object if it still has the version. Others may have put labels or finalizers on it, which stay.
func (s *objectStore[T]) annotate(ctx context.Context, version Version, edit func(map[string]string)) (_ Version, err error) {
	base := s.blank
	if latest := s.latest.Load(); latest != nil && Version((*latest).GetResourceVersion()) == version {
		base = *latest
	} else if version != "" {
		if base, err = s.get(ctx); err != nil {
			return "", err
		}
	}
	if Version(base.GetResourceVersion()) != version {
		return "", ErrConflict
	}
	object := base.DeepCopyObject().(T)
	annotations := map[string]string{}
	maps.Copy(annotations, object.GetAnnotations())
	edit(annotations)
	object.SetAnnotations(annotations)
	for _, owner := range s.blank.GetOwnerReferences() {
		if owners := object.GetOwnerReferences(); !slices.ContainsFunc(owners, func(o metav1.OwnerReference) bool { return o.UID == owner.UID }) {
			object.SetOwnerReferences(append(owners, owner))
		}
	}
	if version == "" {
		object, err = s.client.Create(ctx, object, metav1.CreateOptions{})
	} else {
		object, err = s.client.Update(ctx, object, metav1.UpdateOptions{})
	}
	deleted := version != "" && apierrors.IsNotFound(err)
	switch {
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || deleted:
		return "", ErrConflict
	case err != nil:
		return "", err
	}
	s.latest.Store(&object)
	return Version(object.GetResourceVersion()), nil
}
