package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/plan"
)

// hurriedAPI is the API as status reads it. One that is slow, refuses us or is not
// configured counts as down, so that etcd is reported on regardless.
type hurriedAPI struct {
	// API is nil without a kubeconfig.
	*membership.API
	patience time.Duration
}

func hurry[T any](ctx context.Context, h *hurriedAPI, request func(context.Context) (T, error)) (result T, err error) {
	if h.API == nil {
		return result, errNoKubeconfig
	}
	ctx, cancel := context.WithTimeout(ctx, h.patience)
	defer cancel()
	result, err = request(ctx)
	if ctx.Err() != nil && err != nil {
		who := h.Server()
		if plugin := h.Config().ExecProvider; plugin != nil {
			who += ", or the credential plugin " + plugin.Command + ","
		}
		err = fmt.Errorf("%s did not answer within %s (--request-timeout allows longer)", who, h.patience)
	}
	return result, err
}

// asDown hides what kind of error it is from the library, which would fail on a refusal.
func asDown[T any](result T, err error) (T, error) {
	if err != nil && !apierrors.IsNotFound(err) {
		err = errors.New(err.Error())
	}
	return result, err
}

func (h *hurriedAPI) Nodes(ctx context.Context, options metav1.ListOptions) ([]corev1.Node, error) {
	if options.LabelSelector == "" && options.FieldSelector == "" {
		// Every Node is asked for only of a server that has just answered, and may take long.
		return asDown(h.API.Nodes(ctx, options))
	}
	return asDown(hurry(ctx, h, func(ctx context.Context) ([]corev1.Node, error) { return h.API.Nodes(ctx, options) }))
}

func (h *hurriedAPI) Pods(ctx context.Context, namespace, selector string) ([]corev1.Pod, error) {
	return asDown(hurry(ctx, h, func(ctx context.Context) ([]corev1.Pod, error) { return h.API.Pods(ctx, namespace, selector) }))
}

func (h *hurriedAPI) ConfigMap(ctx context.Context, name types.NamespacedName) (*corev1.ConfigMap, error) {
	return asDown(hurry(ctx, h, func(ctx context.Context) (*corev1.ConfigMap, error) { return h.API.ConfigMap(ctx, name) }))
}

func (h *hurriedAPI) EndpointSlice(ctx context.Context, name types.NamespacedName) (*discoveryv1.EndpointSlice, error) {
	slice, err := hurry(ctx, h, func(ctx context.Context) (*discoveryv1.EndpointSlice, error) { return h.API.EndpointSlice(ctx, name) })
	if apierrors.IsForbidden(err) {
		return nil, err // The library does without.
	}
	return asDown(slice, err)
}

func (h *hurriedAPI) Server() string {
	if h.API == nil {
		return ""
	}
	return h.API.Server()
}

func (h *hurriedAPI) Load(ctx context.Context) (record plan.Record, version membership.Version, err error) {
	record, err = hurry(ctx, h, func(ctx context.Context) (record plan.Record, err error) {
		record, version, err = h.Store().Load(ctx)
		return record, err
	})
	return record, version, err
}

func (*hurriedAPI) Save(context.Context, plan.Record, membership.Version) (membership.Version, error) {
	return "", errors.ErrUnsupported
}
