//go:build kubeadm && linux

package kubeadm

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/internal/testing/kubetest"
	"github.com/offramp/offramp/test/kubeadm/harness"
)

// probe is one thing that the cluster's users rely on.
type probe string

const (
	// These go through the balancer.
	probeKept  probe = "kept"
	probeFresh probe = "fresh"
	probeWatch probe = "watch"
	// These go straight to a survivor. probeDirect writes what probeWatch watches, and its gap is etcd's own.
	probeDirect      probe = "direct"
	probeControllers probe = "controller manager"
	probeScheduler   probe = "scheduler"
)

var allProbes = []probe{probeKept, probeFresh, probeWatch, probeDirect, probeControllers, probeScheduler}

const (
	// A probe rests between its rounds, so no gap is shorter than the rest.
	requestRest    = 30 * time.Millisecond
	controllerRest = 200 * time.Millisecond
	// callTimeout ends a call that hangs, which then counts as an error. It leaves time
	// for client-go to retry after the usual Retry-After of one second.
	callTimeout = 2 * time.Second
	// settleRounds keeps the start of a new leader's controllers out of the measurement.
	settleRounds = 5
)

// clientsReport is what the cluster's users saw.
type clientsReport struct {
	// gaps holds each probe's longest time without a success, even one that had not ended.
	gaps map[probe]time.Duration
	// errors are all that calls returned, and so none that client-go retried with success.
	errors []error
	// twoLeaders describes each time that a Lease was taken from a working holder.
	twoLeaders []string
}

func (r clientsReport) String() string {
	var gaps []string
	for _, p := range allProbes {
		gaps = append(gaps, fmt.Sprintf("%s %.2f s", p, r.gaps[p].Seconds()))
	}
	lines := []string{"longest gaps: " + strings.Join(gaps, ", ")}
	counts := map[string]int{}
	for _, err := range r.errors {
		counts[err.Error()]++
	}
	for _, text := range slices.Sorted(maps.Keys(counts)) {
		lines = append(lines, fmt.Sprintf("%d x %s", counts[text], text))
	}
	return strings.Join(append(lines, r.twoLeaders...), "\n  ")
}

// clientProbes use the cluster as its users do, with client-go, until they are stopped.
type clientProbes struct {
	s *scene
	// name is that of the probes' objects, or its beginning.
	name string
	// stop ends the probes, and reports on the time since startClients returned. It may be called twice.
	stop func() clientsReport

	mu        sync.Mutex
	report    clientsReport
	successes map[probe]int
	latest    map[probe]time.Time
}

// giveEverything makes a host the leader of etcd, of the controller managers and of the
// schedulers, and the balancer's first choice. Call it before startClients.
func (s *scene) giveEverything(target *harness.Host) {
	s.Helper()
	s.check(s.GiveLeases(s.ctx, target))
	s.aimAt(target)
}

// startClients returns once every probe works. The survivor must stay up until they are
// stopped. Their connections are among the balancer's Routes.
func (s *scene) startClients(survivor *harness.Host) *clientProbes {
	s.Helper()
	c := &clientProbes{s: s, name: "probe-" + rand.String(5), successes: map[probe]int{}, latest: map[probe]time.Time{}}
	c.report.gaps = map[probe]time.Duration{}
	direct := s.keptClient(s.ConfigFor(survivor), callTimeout)
	kept, fresh, watcher := s.keptClient(s.Config, callTimeout), s.freshClient(), s.keptClient(s.Config, 0)
	owner := c.createObjects(s.kube(survivor))
	stopLeaders, err := s.WatchLeaders(s.ctx, survivor)
	s.check(err)

	ctx, cancel := context.WithCancel(s.ctx)
	var running wait.Group
	repeat := func(p probe, rest time.Duration, round func(context.Context) error) {
		running.Start(func() { wait.UntilWithContext(ctx, func(ctx context.Context) { c.note(ctx, p, round(ctx)) }, rest) })
	}
	for p, client := range map[probe]kubernetes.Interface{probeKept: kept, probeFresh: fresh, probeDirect: direct} {
		repeat(p, requestRest, func(ctx context.Context) error { return writeAndRead(ctx, client, c.configMap(p)) })
	}
	repeat(probeControllers, controllerRest, func(ctx context.Context) error { return c.changeDeployment(ctx, direct) })
	repeat(probeScheduler, controllerRest, func(ctx context.Context) error { return c.offerPod(ctx, direct, owner) })
	running.Start(func() { c.follow(ctx, watcher) })

	c.stop = sync.OnceValue(func() clientsReport {
		cancel()
		ended := time.Now()
		running.Wait()
		for _, p := range allProbes {
			c.report.gaps[p] = max(c.report.gaps[p], ended.Sub(c.latest[p]))
		}
		if c.report.twoLeaders, err = stopLeaders(); err != nil {
			s.Error(err)
		}
		// The rest goes with its owner. Nothing is hurt if it all stays.
		_ = direct.AppsV1().Deployments(metav1.NamespaceDefault).Delete(context.WithoutCancel(ctx), c.name, metav1.DeleteOptions{})
		return c.report
	})
	s.Cleanup(func() { c.stop() })

	c.awaitRounds(settleRounds)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report = clientsReport{gaps: map[probe]time.Duration{}}
	return c
}

// awaitWorking waits until every probe works. Call it before stop, or a gap may be cut short.
func (c *clientProbes) awaitWorking() {
	c.s.Helper()
	c.awaitRounds(2) // The first may have been all but over.
}

func (c *clientProbes) awaitRounds(n int) {
	c.s.Helper()
	c.mu.Lock()
	before := maps.Clone(c.successes)
	c.mu.Unlock()
	kubetest.Eventually(c.s, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, p := range allProbes {
			if c.successes[p] < before[p]+n {
				return fmt.Errorf("the probe %q does not work; %s", p, c.report)
			}
		}
		return nil
	})
}

func (c *clientProbes) note(ctx context.Context, p probe, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case ctx.Err() != nil: // Stopping cut the round short.
	case err != nil:
		c.report.errors = append(c.report.errors, fmt.Errorf("%s: %w", p, err))
	default:
		if c.successes[p] > 0 {
			c.report.gaps[p] = max(c.report.gaps[p], time.Since(c.latest[p]))
		}
		c.successes[p]++
		c.latest[p] = time.Now()
	}
}

// keptClient has client-go's usual transport, but shares its connection with no other.
func (s *scene) keptClient(config *rest.Config, timeout time.Duration) kubernetes.Interface {
	config = rest.CopyConfig(config)
	config.Dial, config.Timeout = new(net.Dialer).DialContext, timeout
	client, err := rest.HTTPClientFor(config)
	s.check(err)
	s.Cleanup(func() { utilnet.CloseIdleConnectionsFor(client.Transport) })
	return s.clientOver(client, config.Host)
}

// freshClient dials the balancer for each request.
func (s *scene) freshClient() kubernetes.Interface {
	tls, err := rest.TLSConfigFor(s.Config)
	s.check(err)
	transport := &http.Transport{TLSClientConfig: tls, ForceAttemptHTTP2: true, DisableKeepAlives: true}
	return s.clientOver(&http.Client{Transport: transport, Timeout: callTimeout}, s.Config.Host)
}

func (s *scene) clientOver(client *http.Client, server string) kubernetes.Interface {
	typed, err := kubernetes.NewForConfigAndClient(&rest.Config{Host: server, QPS: -1}, client)
	s.check(err)
	return typed
}

func (c *clientProbes) configMap(p probe) string { return c.name + "-" + string(p) }

// createObjects makes a Deployment with no pods, which is to own all else.
func (c *clientProbes) createObjects(client kubernetes.Interface) (owner []metav1.OwnerReference) {
	labels := map[string]string{"probe": c.name}
	deployment, err := client.AppsV1().Deployments(metav1.NamespaceDefault).Create(c.s.ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: c.name},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32),
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: unschedulablePod()},
		},
	}, metav1.CreateOptions{})
	c.s.check(err)
	owner = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: deployment.Name, UID: deployment.UID}}
	for _, p := range []probe{probeKept, probeFresh, probeDirect} {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: c.configMap(p), OwnerReferences: owner}}
		_, err := client.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(c.s.ctx, object, metav1.CreateOptions{})
		c.s.check(err)
	}
	return owner
}

func unschedulablePod() corev1.PodSpec {
	return corev1.PodSpec{
		NodeSelector: map[string]string{"offramp.invalid/no-node": "has-this"},
		Containers:   []corev1.Container{{Name: "pause", Image: harness.Image}},
	}
}

func writeAndRead(ctx context.Context, client kubernetes.Interface, name string) error {
	configMaps := client.CoreV1().ConfigMaps(metav1.NamespaceDefault)
	patch := fmt.Appendf(nil, `{"data": {"written": "%d"}}`, time.Now().UnixNano())
	_, err := configMaps.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err == nil {
		_, err = configMaps.Get(ctx, name, metav1.GetOptions{})
	}
	return err
}

// follow counts each event as a success. As a reflector does, it resumes a watch that ends
// from the last version seen, and takes a plain end for no error.
func (c *clientProbes) follow(ctx context.Context, client kubernetes.Interface) {
	options := metav1.ListOptions{FieldSelector: "metadata.name=" + c.configMap(probeDirect)}
	for ctx.Err() == nil {
		from := options.ResourceVersion
		if events, err := client.CoreV1().ConfigMaps(metav1.NamespaceDefault).Watch(ctx, options); err != nil {
			c.note(ctx, probeWatch, err)
		} else {
			options.ResourceVersion = c.consume(ctx, events, from)
		}
		if options.ResourceVersion == from {
			time.Sleep(requestRest)
		}
	}
}

// consume returns the version from which to resume.
func (c *clientProbes) consume(ctx context.Context, events watch.Interface, version string) string {
	defer events.Stop()
	for event := range events.ResultChan() {
		object, ok := event.Object.(*corev1.ConfigMap)
		if !ok {
			err := apierrors.FromObject(event.Object)
			if c.note(ctx, probeWatch, err); apierrors.IsResourceExpired(err) {
				return ""
			}
			break
		}
		version = object.ResourceVersion
		c.note(ctx, probeWatch, nil)
	}
	return version
}

// changeDeployment returns once the controller manager has observed the change.
func (c *clientProbes) changeDeployment(ctx context.Context, client kubernetes.Interface) error {
	deployments := client.AppsV1().Deployments(metav1.NamespaceDefault)
	// This field reaches no ReplicaSet.
	patch := fmt.Appendf(nil, `{"spec": {"revisionHistoryLimit": %d}}`, rand.Intn(1<<30))
	changed, err := deployments.Patch(ctx, c.name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return err
	}
	return awaitController(ctx, func(ctx context.Context) (bool, error) {
		now, err := deployments.Get(ctx, c.name, metav1.GetOptions{})
		return err == nil && now.Status.ObservedGeneration >= changed.Generation, err
	})
}

// offerPod returns once the scheduler has found that a new pod fits nowhere.
func (c *clientProbes) offerPod(ctx context.Context, client kubernetes.Interface, owner []metav1.OwnerReference) error {
	pods := client.CoreV1().Pods(metav1.NamespaceDefault)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: c.name + "-", OwnerReferences: owner}, Spec: unschedulablePod()}
	pod, err := pods.Create(ctx, pod, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	err = awaitController(ctx, func(ctx context.Context) (bool, error) {
		now, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		return err == nil && slices.ContainsFunc(now.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Reason == corev1.PodReasonUnschedulable
		}), err
	})
	if err != nil {
		return err
	}
	return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})
}

func awaitController(ctx context.Context, done wait.ConditionWithContextFunc) error {
	return wait.PollUntilContextCancel(ctx, controllerRest/2, false, done)
}
