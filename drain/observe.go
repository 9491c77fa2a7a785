package drain

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/kube"
)

func (j *job) podSource() kube.Source[*corev1.Pod] {
	onNode := fields.OneTermEqualSelector("spec.nodeName", j.target.Node).String()
	return kube.NewSource[*corev1.Pod](j.client.CoreV1().Pods(""), metav1.ListOptions{FieldSelector: onNode, Limit: j.ChunkSize})
}

func (j *job) budgetSource() kube.Source[*policyv1.PodDisruptionBudget] {
	budgets := j.client.PolicyV1().PodDisruptionBudgets("")
	return kube.NewSource[*policyv1.PodDisruptionBudget](budgets, metav1.ListOptions{Limit: j.ChunkSize})
}

// attachmentSource is cluster-wide, as the API cannot select by Node.
func (j *job) attachmentSource() kube.Source[*storagev1.VolumeAttachment] {
	return kube.NewSource[*storagev1.VolumeAttachment](j.client.StorageV1().VolumeAttachments(), metav1.ListOptions{Limit: j.ChunkSize})
}

// A read runs beside other reads, and so leaves the view alone. It returns the
// change to make when all have ended.
type read func(context.Context) (apply func(), err error)

// gather makes reads in one round trip.
func (j *job) gather(ctx context.Context, reads ...read) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(max(j.Concurrency, 4))
	changes := make([]func(), len(reads))
	for i, r := range reads {
		group.Go(func() (err error) {
			changes[i], err = r(ctx)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, apply := range changes {
		apply()
	}
	return nil
}

// load reads what every drain needs.
func (j *job) load(ctx context.Context) error {
	if j.mode == untilDone && !j.SkipDetach && !j.target.KubeletCutOff {
		// Needed last, but started first: a consistent list can wait 100 ms for
		// the server's cache.
		follow(ctx, j, j.attachmentSource(), "", j.applyAttachments)
	}
	reads := []read{j.listPods, func(ctx context.Context) (func(), error) {
		node, err := j.getNode(ctx)
		return func() { j.setNode(node) }, wrap("reading the Node", err)
	}}
	if j.followsBudgets() {
		reads = append(reads, j.listBudgets)
	}
	if j.selectsNamespaces() {
		reads = append(reads, j.listNamespaces)
	}
	return j.gather(ctx, reads...)
}

func (s *settings) followsBudgets() bool { return !s.DisableEviction && !s.SkipEviction }

func (s *settings) selectsNamespaces() bool {
	return slices.ContainsFunc(s.rules, rule.selectsNamespaces)
}

func (j *job) listPods(ctx context.Context) (func(), error) {
	pods, version, err := j.podSource().List(ctx)
	return func() {
		j.applyPods(everything(pods))
		j.podVersion, j.listedBeforeCordon = version, false
	}, wrap("listing pods", err)
}

func (j *job) listBudgets(ctx context.Context) (func(), error) {
	source := j.budgetSource()
	if j.mode == untilDone {
		// The server brings its cache of budgets up to date at most every 100 ms.
		// A consistent list would use that update and delay the first evictions,
		// which wait for the next. The watch makes up for a stale list.
		source = source.Cached()
	}
	change, version, err := listIfAllowed(ctx, source)
	return func() { j.applyBudgets(change); j.budgetVersion = version }, wrap("listing PodDisruptionBudgets", err)
}

func (j *job) listAttachments(ctx context.Context) (func(), error) {
	change, _, err := listIfAllowed(ctx, j.attachmentSource())
	return func() { j.applyAttachments(change) }, wrap("listing VolumeAttachments", err)
}

// listIfAllowed turns Forbidden into a warning. It is for kinds that kubectl drain
// does not read, so that the permissions for that command are enough.
func listIfAllowed[T kube.Object](ctx context.Context, source kube.Source[T]) (kube.Change[T], string, error) {
	items, version, err := source.List(ctx)
	if apierrors.IsForbidden(err) {
		return kube.Change[T]{Err: err}, "", nil
	}
	return everything(items), version, err
}

func (j *job) listNamespaces(ctx context.Context) (func(), error) {
	source := kube.NewSource[*corev1.Namespace](j.client.CoreV1().Namespaces(), metav1.ListOptions{Limit: j.ChunkSize})
	namespaces, _, err := source.List(ctx)
	return func() { j.setNamespaces(namespaces) }, wrap("listing namespaces", err)
}

// filterReads fetch what the filters still lack: whether each pod's DaemonSet exists,
// and the labels of new namespaces.
func (j *job) filterReads() (reads []read) {
	asked, newNamespace := map[types.NamespacedName]bool{}, false
	for p := range j.present {
		newNamespace = newNamespace || j.namespaces[p.Namespace] == nil
		name, daemon := p.daemonSet()
		if _, known := j.orphaned[name]; !daemon || known || asked[name] {
			continue
		}
		asked[name] = true
		reads = append(reads, func(ctx context.Context) (func(), error) {
			set, err := get(ctx, j.client.AppsV1().DaemonSets(name.Namespace).Get, name.Name)
			return func() { j.orphaned[name] = set == nil }, wrap("reading DaemonSet "+name.String(), err)
		})
	}
	if newNamespace && j.selectsNamespaces() {
		reads = append(reads, j.listNamespaces)
	}
	return reads
}

// claimReads find the volumes of the pods that are still on the Node.
func (j *job) claimReads() (reads []read) {
	asked := map[types.NamespacedName]bool{}
	for p := range j.present {
		for _, name := range kube.Claims(p.Pod) {
			if _, known := j.claims[name]; known || asked[name] {
				continue
			}
			asked[name] = true
			reads = append(reads, func(ctx context.Context) (func(), error) {
				bound, err := j.volumeOf(ctx, name)
				return func() { j.claims[name] = bound }, wrap("finding the volume of claim "+name.String(), err)
			})
		}
	}
	return reads
}

func (j *job) volumeOf(ctx context.Context, name types.NamespacedName) (volume, error) {
	claim, err := get(ctx, j.client.CoreV1().PersistentVolumeClaims(name.Namespace).Get, name.Name)
	if claim == nil || claim.Spec.VolumeName == "" {
		return volume{}, err
	}
	object, err := get(ctx, j.client.CoreV1().PersistentVolumes().Get, claim.Spec.VolumeName)
	return newVolume(claim.Spec.VolumeName, object), err
}

// get returns nil for an object that does not exist. A 404 from something other
// than an API server is an error, or a wrong address would pass for a Node gone.
func get[T any](ctx context.Context, from func(context.Context, string, metav1.GetOptions) (*T, error), name string) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	object, err := from(ctx, name, metav1.GetOptions{})
	switch {
	case err == nil:
		return object, nil
	case apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err):
		return nil, nil
	}
	return nil, err
}

func wrap(doing string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", doing, err)
	}
	return nil
}

// startWatches follows what load has read, from where it left off.
func (j *job) startWatches(ctx context.Context) {
	follow(ctx, j, j.podSource(), j.podVersion, j.applyPods)
	if j.budgetVersion != "" {
		follow(ctx, j, j.budgetSource(), j.budgetVersion, j.applyBudgets)
	}

	name, version := j.target.Node, j.node.ResourceVersion
	nodes := j.client.CoreV1().Nodes()
	byName := fields.OneTermEqualSelector("metadata.name", name).String()
	source := kube.NewSource[*corev1.Node](nodes, metav1.ListOptions{FieldSelector: byName})
	j.spawn(func() {
		source.Follow(ctx, version, func(change kube.Change[*corev1.Node]) {
			// A user who may only get Nodes polls.
			if apierrors.IsForbidden(change.Err) {
				if node, err := get(ctx, nodes.Get, name); err == nil {
					change.Updated = []*corev1.Node{node}
				}
			}
			j.post(ctx, func() { j.applyNode(change) })
		})
	})
}

func follow[T kube.Object](ctx context.Context, j *job, source kube.Source[T], version string, apply func(kube.Change[T])) {
	j.spawn(func() {
		source.Follow(ctx, version, func(change kube.Change[T]) { j.post(ctx, func() { apply(change) }) })
	})
}
