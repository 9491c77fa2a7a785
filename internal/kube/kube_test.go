package kube_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/offramp/offramp/internal/kube"
)

func TestClientKeepsOnlyAnExplicitRateLimiter(t *testing.T) {
	for _, config := range []*rest.Config{{}, {QPS: 20, Burst: 30}, {RateLimiter: flowcontrol.NewFakeAlwaysRateLimiter()}} {
		qps := config.QPS
		client, err := kube.Client(config)
		if err != nil {
			t.Fatal(err)
		}
		if got := client.CoreV1().RESTClient().GetRateLimiter(); got != config.RateLimiter {
			t.Errorf("limiter is %v, want %v", got, config.RateLimiter)
		}
		if config.QPS != qps || config.ContentType != "" {
			t.Error("the caller's config was changed")
		}
	}
}

// script answers each request with its next step, and logs it.
type script struct {
	steps []step
	log   []string
	done  context.CancelFunc
}

type step struct {
	page   *corev1.PodList
	events []watch.Event
	err    error
}

func (s *script) next(request string) step {
	if len(s.steps) == 0 {
		s.done()
		return step{err: context.Canceled}
	}
	next := s.steps[0]
	s.steps, s.log = s.steps[1:], append(s.log, request)
	return next
}

func (s *script) List(_ context.Context, o metav1.ListOptions) (*corev1.PodList, error) {
	next := s.next(fmt.Sprintf("list limit=%d continue=%s", o.Limit, o.Continue))
	return next.page, next.err
}

func (s *script) Watch(_ context.Context, o metav1.ListOptions) (watch.Interface, error) {
	next := s.next("watch from " + o.ResourceVersion)
	w := watch.NewRaceFreeFake()
	for _, event := range next.events {
		w.Action(event.Type, event.Object)
	}
	w.Stop()
	return w, next.err
}

func TestFollow(t *testing.T) {
	pod := func(version string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}}
	}
	page := func(version, more string) *corev1.PodList {
		return &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: version, Continue: more}, Items: []corev1.Pod{*pod("1")}}
	}
	expired := apierrors.NewResourceExpired("too old")
	ctx, cancel := context.WithCancel(t.Context())
	s := &script{done: cancel, steps: []step{
		{page: page("5", "a")}, {page: page("5", "")},
		{events: []watch.Event{{Type: watch.Added, Object: pod("6")}, {Type: watch.Bookmark, Object: pod("7")}}},
		{events: []watch.Event{{Type: watch.Deleted, Object: pod("8")}, {Type: watch.Error, Object: &expired.ErrStatus}}},
		{page: page("9", "b")}, {err: expired}, {page: page("10", "")},
		{err: errors.New("refused")},
		{page: page("11", "")}, {},
	}}
	kube.NewSource[*corev1.Pod](s, metav1.ListOptions{Limit: 1}).Follow(ctx, "", func(c kube.Change[*corev1.Pod]) {
		s.log = append(s.log, fmt.Sprintf("-> reset=%t +%d -%d %v", c.Reset, len(c.Updated), len(c.Deleted), c.Err))
	})
	if diff := cmp.Diff([]string{
		"list limit=1 continue=", "list limit=1 continue=a", "-> reset=true +2 -0 <nil>",
		"watch from 5", "-> reset=false +1 -0 <nil>",
		"watch from 7", "-> reset=false +0 -1 <nil>",
		"list limit=1 continue=", "list limit=1 continue=b", "list limit=0 continue=", "-> reset=true +1 -0 <nil>",
		"watch from 10", "-> reset=false +0 -0 refused",
		"list limit=1 continue=", "-> reset=true +1 -0 <nil>",
		"watch from 11",
	}, s.log); diff != "" {
		t.Fatal(diff)
	}
}

// buffered is an API server behind a proxy that holds every event of a watch back.
type buffered struct{ lists int }

func (b *buffered) List(context.Context, metav1.ListOptions) (*corev1.PodList, error) {
	b.lists++
	return &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Items: make([]corev1.Pod, 2-b.lists)}, nil
}

func (*buffered) Watch(ctx context.Context, _ metav1.ListOptions) (watch.Interface, error) {
	<-ctx.Done() // Not even the headers come.
	return nil, ctx.Err()
}

func TestFollowSeesAChangeThatAWatchHoldsBack(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	kube.NewSource[*corev1.Pod](&buffered{}, metav1.ListOptions{}).Follow(ctx, "", func(c kube.Change[*corev1.Pod]) {
		if c.Err != nil {
			t.Error(c.Err)
		} else if len(c.Updated) == 0 {
			cancel()
		}
	})
	if !errors.Is(ctx.Err(), context.Canceled) {
		t.Error("the pod was never seen to go")
	}
}
