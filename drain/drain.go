// Package drain empties a Kubernetes Node.
package drain

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Annotation holds the drain's record on a Node.
const Annotation = "offramp.io/drain"

// Target is the Node to drain.
type Target struct {
	Node string
	// UID is optional. A Node of that name with another UID is not touched, and
	// counts as drained.
	UID types.UID
	// KubeletCutOff says that the Node's etcd member is gone or its host is off.
	KubeletCutOff bool
	// Since is optional: when the drain began.
	Since time.Time
}

// Drainer drains Nodes of one cluster.
type Drainer struct{}

// New makes no request and is cheap.
func New(*rest.Config, Options) (*Drainer, error) { return &Drainer{}, nil }

// Pass does what can be done now.
func (*Drainer) Pass(context.Context, Target) (Report, error) { return Report{}, errors.ErrUnsupported }

// Run drains until Done, Blocked or the end of ctx.
func (*Drainer) Run(context.Context, Target) (Report, error) { return Report{}, errors.ErrUnsupported }

// Preview changes nothing. It is Waiting if there is work to do.
func (*Drainer) Preview(context.Context, Target) (Report, error) {
	return Report{}, errors.ErrUnsupported
}

// Abort uncordons the Node if a drain cordoned it.
func (*Drainer) Abort(context.Context, Target) (uncordoned bool, err error) {
	return false, errors.ErrUnsupported
}

// Saved holds objects read from a cluster earlier. All but Node are optional.
type Saved struct {
	Node        *corev1.Node
	Pods        []corev1.Pod
	Budgets     []policyv1.PodDisruptionBudget
	Namespaces  []corev1.Namespace
	Attachments []storagev1.VolumeAttachment
	Claims      []corev1.PersistentVolumeClaim
	Volumes     []corev1.PersistentVolume
}

// PreviewSaved is Preview without a cluster.
func PreviewSaved(Saved, Target, Options) (Report, error) { return Report{}, errors.ErrUnsupported }
