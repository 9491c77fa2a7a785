//go:build e2e

package drain_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/internal/testing/kubetest"
)

var cluster *kubetest.Cluster

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them than there are cores can run at once.
	must(0, flag.Set("test.parallel", "8"))
	var err error
	cluster, err = kubetest.Start(kubetest.Options{Controllers: []string{"disruption", "replicaset"}, Kubelet: true})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer cluster.Stop()
	m.Run()
}

var (
	create = metav1.CreateOptions{}
	scenes atomic.Int32
)

// scene is one test's part of the shared cluster: a namespace and a Node of one
// name, and a spare Node that sorts after it.
type scene struct {
	testing.TB
	kubernetes.Interface
	ctx    context.Context
	name   string
	target drain.Target
	pool   map[string]string
	// config is what drainers use. Its requests are recorded.
	config *rest.Config

	mu       sync.Mutex
	requests []string
	// before, if set, sees and may change each request of a drainer.
	before func(*http.Request)
}

func newScene(t testing.TB) *scene {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*kubetest.Patience)
	t.Cleanup(cancel)
	name := fmt.Sprintf("scene-%d", scenes.Add(1))
	s := &scene{
		TB: t, Interface: cluster.Client, ctx: ctx, name: name,
		target: drain.Target{Node: name}, pool: map[string]string{"pool": name}, config: rest.CopyConfig(cluster.Config),
	}
	s.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r = r.Clone(r.Context()); s.before != nil {
				s.before(r)
			}
			s.mu.Lock()
			s.requests = append(s.requests, r.Method+" "+r.URL.RequestURI())
			s.mu.Unlock()
			return next.RoundTrip(r)
		})
	})
	s.ok(s.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: s.pool}}, create))
	s.ok(kubetest.AddNode(ctx, s, name, s.pool))
	s.ok(kubetest.AddNode(ctx, s, name+"-spare", s.pool))
	return s
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (s *scene) ok(_ any, err error) {
	s.Helper()
	s.check(err)
}

func (s *scene) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// sent returns the drainers' requests that contain every part.
func (s *scene) sent(parts ...string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.requests), func(r string) bool { return !containsAll(r, parts) })
}

func (s *scene) wantSent(n int, parts ...string) {
	s.Helper()
	if got := s.sent(parts...); len(got) != n {
		s.Fatalf("%d requests with %q, want %d: %q", len(got), parts, n, got)
	}
}

func (s *scene) drainer(options drain.Options) *drain.Drainer {
	return must(drain.New(s.config, options))
}

func (s *scene) do(call func(context.Context, drain.Target) (drain.Report, error)) result {
	s.Helper()
	report, err := call(s.ctx, s.target)
	s.check(err)
	return result{s.TB, report}
}

func (s *scene) run(o drain.Options) result     { s.Helper(); return s.do(s.drainer(o).Run) }
func (s *scene) pass(o drain.Options) result    { s.Helper(); return s.do(s.drainer(o).Pass) }
func (s *scene) preview(o drain.Options) result { s.Helper(); return s.do(s.drainer(o).Preview) }

// passes reconciles as a controller that restarts between passes would.
func (s *scene) passes(o drain.Options, until drain.State) (last result) {
	s.Helper()
	kubetest.Eventually(s, func() error {
		if last = s.pass(o); last.State != until {
			return fmt.Errorf("%s", last.Report)
		}
		return nil
	})
	return last
}

// running is a Run in the background.
type running struct {
	*scene
	cancel context.CancelFunc
	latest atomic.Pointer[drain.Report]
	ended  chan struct{}
	report drain.Report
	err    error
}

func (s *scene) start(options drain.Options) *running {
	ctx, cancel := context.WithCancel(s.ctx)
	r := &running{scene: s, cancel: cancel, ended: make(chan struct{})}
	r.latest.Store(&drain.Report{})
	options.Progress = func(report drain.Report) { r.latest.Store(&report) }
	drainer, target := s.drainer(options), s.target
	go func() {
		defer close(r.ended)
		r.report, r.err = drainer.Run(ctx, target)
	}()
	s.Cleanup(func() { cancel(); <-r.ended })
	return r
}

// waitsFor returns once Run's progress says that it is Waiting for such a blocker.
func (r *running) waitsFor(reason drain.Reason, parts ...string) result {
	r.Helper()
	var report drain.Report
	kubetest.Eventually(r, func() error {
		select {
		case <-r.ended:
			r.Fatalf("Run ended before waiting for %s %q: %s, error %v", reason, parts, r.report, r.err)
		default:
		}
		if report = *r.latest.Load(); report.State != drain.Waiting || !mentions(report.Blockers, reason, parts) {
			return fmt.Errorf("not waiting for %s %q: %s", reason, parts, report)
		}
		return nil
	})
	return result{r.TB, report}
}

func (r *running) end() result {
	r.Helper()
	if <-r.ended; r.err != nil {
		r.Fatalf("%v: %s", r.err, r.report)
	}
	return result{r.TB, r.report}
}

// add puts a pod on the Node and waits until it runs.
func (s *scene) add(name string, changes ...podChange) *corev1.Pod {
	s.Helper()
	pod := newPod(name, changes...)
	pod.Namespace, pod.UID, pod.Spec.NodeName = s.name, "", s.name
	for i := range pod.OwnerReferences {
		// Each pod has its own owner, so that none is taken for a replacement.
		pod.OwnerReferences[i].UID = types.UID(s.name + name)
	}
	phase := pod.Status.Phase
	pods := s.CoreV1().Pods(s.name)
	s.ok(pods.Create(s.ctx, pod, create))
	kubetest.Eventually(s, func() (err error) {
		if pod, err = pods.Get(s.ctx, name, metav1.GetOptions{}); err == nil && !kubetest.Healthy(pod) {
			return fmt.Errorf("pod %s is not Ready", name)
		}
		return err
	})
	if phase != corev1.PodRunning {
		s.patchPod(name, `{"status":{"phase":"`+string(phase)+`","conditions":null}}`, "status")
	}
	return pod
}

func (s *scene) patchPod(name, patch string, subresource ...string) {
	s.Helper()
	s.ok(s.CoreV1().Pods(s.name).Patch(s.ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...))
}

func (s *scene) patchNode(patch string, subresource ...string) {
	s.Helper()
	s.ok(s.CoreV1().Nodes().Patch(s.ctx, s.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...))
}

func (s *scene) node() *corev1.Node {
	return must(s.CoreV1().Nodes().Get(s.ctx, s.name, metav1.GetOptions{}))
}

func (s *scene) loseKubelet() {
	cluster.Kubelet.Cut(s.name)
	s.patchNode(`{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`, "status")
}

// onNode returns the pods on the Node, with "~" after those that are terminating.
func (s *scene) onNode() (names []string) {
	for _, pod := range must(s.CoreV1().Pods(s.name).List(s.ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + s.name})).Items {
		if pod.DeletionTimestamp != nil {
			pod.Name += "~"
		}
		names = append(names, pod.Name)
	}
	return names
}

func (s *scene) wantOnNode(want ...string) {
	s.Helper()
	if got := s.onNode(); !slices.Equal(got, want) {
		s.Fatalf("pods on the Node: %q, want %q", got, want)
	}
}

// budget covers every pod of the scene, and waits until it counts that many healthy.
func (s *scene) budget(name string, minAvailable, healthy int32) {
	s.Helper()
	least := intstr.FromInt32(minAvailable)
	s.ok(s.PolicyV1().PodDisruptionBudgets(s.name).Create(s.ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: &least, Selector: &metav1.LabelSelector{}},
	}, create))
	s.awaitBudget(name, func(status policyv1.PodDisruptionBudgetStatus) bool {
		return status.ObservedGeneration > 0 && status.CurrentHealthy == healthy
	})
}

func (s *scene) awaitBudget(name string, done func(policyv1.PodDisruptionBudgetStatus) bool) {
	s.Helper()
	kubetest.Eventually(s, func() error {
		budget, err := s.PolicyV1().PodDisruptionBudgets(s.name).Get(s.ctx, name, metav1.GetOptions{})
		if err == nil && !done(budget.Status) {
			return fmt.Errorf("budget %s has status %+v", name, budget.Status)
		}
		return err
	})
}

// exhaustedBudget puts pod "held" on the Node, under a budget that opens when
// the returned function makes its sibling elsewhere Ready.
func (s *scene) exhaustedBudget() (open func()) {
	s.add("held")
	sibling := newPod("sibling")
	sibling.Namespace, sibling.UID, sibling.Spec.NodeName = s.name, "", s.name+"-spare"
	cluster.Kubelet.Cut(sibling.Spec.NodeName)
	s.ok(s.CoreV1().Pods(s.name).Create(s.ctx, sibling, create))
	s.budget("quorum", 1, 1)
	pods := int32(len(s.onNode()) + 1)
	s.awaitBudget("quorum", func(status policyv1.PodDisruptionBudgetStatus) bool {
		return status.ExpectedPods == pods && status.CurrentHealthy == 1
	})
	return func() { cluster.Kubelet.Restore(sibling.Spec.NodeName) }
}

func (s *scene) daemonSet(name string) {
	labels := map[string]string{"app": name}
	s.ok(s.AppsV1().DaemonSets(s.name).Create(s.ctx, &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: newPod(name).Spec},
		},
	}, create))
}

// fewestHealthy follows the scene's pods, and returns a function that gives the
// lowest number that were healthy at once.
func (s *scene) fewestHealthy() func() int {
	source := kube.NewSource[*corev1.Pod](s.CoreV1().Pods(s.name), metav1.ListOptions{})
	pods, version, err := source.List(s.ctx)
	s.check(err)
	ctx, cancel := context.WithCancel(s.ctx)
	healthy, fewest, ended := map[types.UID]bool{}, len(pods), make(chan struct{})
	note := func(change kube.Change[*corev1.Pod]) {
		if change.Reset {
			clear(healthy)
		}
		for _, pod := range change.Updated {
			if healthy[pod.UID] = true; !kubetest.Healthy(pod) {
				delete(healthy, pod.UID)
			}
			if pod.Name == "last" {
				cancel()
			}
		}
		for _, pod := range change.Deleted {
			delete(healthy, pod.UID)
		}
		fewest = min(fewest, len(healthy))
	}
	note(kube.Change[*corev1.Pod]{Updated: pods})
	go func() { defer close(ended); source.Follow(ctx, version, note) }()
	return func() int {
		// Seeing this pod proves that every earlier change was seen.
		s.add("last")
		<-ended
		return fewest
	}
}

// actAs makes the drainers a user with only these permissions.
func (s *scene) actAs(rules ...rbacv1.PolicyRule) {
	name := metav1.ObjectMeta{Name: s.name}
	s.ok(s.RbacV1().ClusterRoles().Create(s.ctx, &rbacv1.ClusterRole{ObjectMeta: name, Rules: rules}, create))
	s.ok(s.RbacV1().ClusterRoleBindings().Create(s.ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: name,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: s.name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: s.name}},
	}, create))
	user := rest.CopyConfig(cluster.Config)
	user.Impersonate.UserName, s.config.Impersonate.UserName = s.name, s.name
	client := must(kube.Client(user))
	kubetest.Eventually(s, func() error {
		_, err := client.CoreV1().Nodes().Get(s.ctx, s.name, metav1.GetOptions{})
		return err
	})
}

func allow(group, resources, verbs string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs)}
}
