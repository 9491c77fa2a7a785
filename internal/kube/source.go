package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/pager"
)

// RequestTimeout bounds a call other than a watch. An API server that has
// lost its etcd member accepts calls and does not answer them.
const RequestTimeout = 30 * time.Second

const (
	firstPause   = 50 * time.Millisecond
	longestPause = 2 * time.Second

	// A watch that has been quiet for this long, or for quietPerList times what a list
	// takes if that is more, is checked by a list.
	shortestQuiet = 2 * time.Second
	quietPerList  = 20
)

var errQuiet = errors.New("the watch is quiet")

// Object is a pointer to an API type, such as *corev1.Pod.
type Object interface {
	runtime.Object
	metav1.Object
}

// ListWatcher is the part of a typed client that a Source needs.
type ListWatcher[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Source lists and follows one collection. Unlike an informer it starts without
// polling for a sync, hands its errors to the caller and owns no goroutine.
type Source[T Object] struct {
	list    func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch   func(context.Context, metav1.ListOptions) (watch.Interface, error)
	options metav1.ListOptions
}

// NewSource returns the collection that the selectors in options pick, read in
// pages of options.Limit:
//
//	NewSource[*corev1.Pod](client.CoreV1().Pods(""), options)
func NewSource[T Object, L runtime.Object](client ListWatcher[L], options metav1.ListOptions) Source[T] {
	list := func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
		defer cancel()
		return client.List(ctx, o)
	}
	return Source[T]{list: list, watch: client.Watch, options: options}
}

// Cached returns a Source whose List may lag, for use where Follow will catch
// up. Unlike version "0", it is still paged.
func (s Source[T]) Cached() Source[T] {
	s.options.ResourceVersion, s.options.ResourceVersionMatch = "1", metav1.ResourceVersionMatchNotOlderThan
	return s
}

// List returns the collection as it is now, and the version to follow it from.
func (s Source[T]) List(ctx context.Context) (items []T, version string, err error) {
	pages := pager.New(s.list)
	pages.PageSize = s.options.Limit // Zero means one page, not the pager's default.
	list, _, err := pages.List(ctx, s.options)
	if err != nil {
		return nil, "", err
	}
	err = meta.EachListItem(list, func(o runtime.Object) error {
		item, err := as[T](o)
		items = append(items, item)
		return err
	})
	if err != nil {
		return nil, "", err
	}
	version, err = meta.NewAccessor().ResourceVersion(list)
	return items, version, err
}

// Change is one piece of news about a collection.
type Change[T Object] struct {
	// Reset means that Updated is the whole collection.
	Reset   bool
	Updated []T
	Deleted []T
	// Err means that there is no news until the next Reset. Follow keeps trying.
	Err error
}

// Follow calls notify with each change after version, in order, until ctx ends.
// With an empty version it starts with a Reset. It resumes a watch that the
// server closes, and lists again after an error, so that a user who may list
// but not watch is served by polling. So is one whose proxy buffers a watch's
// events, which nothing tells from a collection that does not change.
func (s Source[T]) Follow(ctx context.Context, version string, notify func(Change[T])) {
	pause, quiet := time.Duration(0), shortestQuiet
	for {
		began, from := time.Now(), version
		var err error
		if version == "" {
			var items []T
			if items, version, err = s.List(ctx); err == nil {
				quiet = max(shortestQuiet, quietPerList*time.Since(began))
				notify(Change[T]{Reset: true, Updated: items})
			}
		}
		if err == nil {
			version, err = s.stream(ctx, version, quiet, notify)
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil && !errors.Is(err, errQuiet) && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			notify(Change[T]{Err: err})
		}
		if err != nil {
			version = ""
		}
		// The server drops watchers that fall behind in a burst, which is when
		// a pause costs most. Pause only after an attempt that got nowhere.
		if err == nil && version != from || time.Since(began) > longestPause {
			pause = 0
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			pause = min(max(2*pause, firstPause), longestPause)
		}
	}
}

// stream runs one watch to its end and returns the last version seen.
func (s Source[T]) stream(ctx context.Context, version string, quiet time.Duration, notify func(Change[T])) (_ string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(quiet, func() { cancel(errQuiet) })
	defer timer.Stop()
	defer func() { err = cmp.Or(context.Cause(ctx), err) }()

	options := s.options
	options.ResourceVersion, options.ResourceVersionMatch = version, ""
	options.Limit, options.AllowWatchBookmarks = 0, true
	w, err := s.watch(ctx, options)
	if err != nil {
		return version, err
	}
	defer w.Stop()
	for {
		var event watch.Event
		select {
		case <-ctx.Done():
		case event = <-w.ResultChan():
		}
		switch event.Type {
		case "":
			return version, nil
		case watch.Error:
			return version, apierrors.FromObject(event.Object)
		}
		item, err := as[T](event.Object)
		if err != nil {
			return version, err
		}
		version = item.GetResourceVersion()
		timer.Reset(quiet)
		switch event.Type {
		case watch.Added, watch.Modified:
			notify(Change[T]{Updated: []T{item}})
		case watch.Deleted:
			notify(Change[T]{Deleted: []T{item}})
		}
	}
}

func as[T Object](o runtime.Object) (T, error) {
	item, ok := o.(T)
	if !ok {
		return item, fmt.Errorf("got a %T, want a %T", o, item)
	}
	return item, nil
}
