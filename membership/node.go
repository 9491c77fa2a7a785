package membership

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/kube"
	"github.com/offramp/offramp/plan"
)

// annotate makes, answers or withdraws a removal annotation, on the very Node that was observed.
func (d *driver) annotate(ctx context.Context, step plan.Step) (err error) {
	node := d.seen.node(step.Host)
	var patch struct {
		Metadata struct {
			UID             types.UID   `json:"uid"`
			ResourceVersion string      `json:"resourceVersion,omitempty"`
			Annotations     Annotations `json:"annotations"`
		} `json:"metadata"`
	}
	meta := &patch.Metadata
	if meta.UID = node.UID; step.Kind != plan.WithdrawRequest {
		// The version keeps a delayed write from landing on a Node that has changed since.
		meta.ResourceVersion = node.ResourceVersion
	}
	if meta.Annotations, err = d.annotations(step); err != nil {
		return err
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return d.Cluster.PatchNode(ctx, node.Name, types.MergePatchType, body)
}

func (d *driver) annotations(step plan.Step) (Annotations, error) {
	host := d.seen.host(step.Host)
	requester, requests := d.seen.adapter.(Requester)
	tidier, tidies := d.seen.adapter.(Tidier)
	switch {
	case step.Kind == plan.KeepName && tidies:
		return tidier.KeepName(cmp.Or(host.Node.Acknowledged, host.MemberName)), nil
	case !requests:
		return nil, apierrors.NewBadRequest("the " + d.seen.adapter.Name() + " adapter declares removal by request, but is not a Requester")
	}
	annotations := Annotations{kube.RequestAnnotation: nil}
	if step.Kind == plan.WithdrawRequest {
		maps.Copy(annotations, requester.Withdraw())
		return annotations, nil
	}
	encoded, err := json.Marshal(binding{bindingVersion, d.seen.state.Etcd.ClusterID, step.Member, types.UID(host.Node.UID)})
	value := string(encoded)
	annotations[kube.RequestAnnotation] = &value
	maps.Copy(annotations, requester.Request())
	return annotations, err
}

// forget does the work of the distro's finalizers, which nothing will do once they are released.
func (d *driver) forget(ctx context.Context, node *corev1.Node) error {
	tidier, ok := d.seen.adapter.(Tidier)
	if !ok {
		return nil
	}
	name, edit := tidier.Forget(node)
	if edit == nil {
		return nil
	}
	config, err := d.Cluster.ConfigMap(ctx, name)
	if err == nil && edit(config) {
		err = d.Cluster.UpdateConfigMap(ctx, config)
	}
	if apierrors.IsForbidden(err) {
		// A stale line there is a small harm beside a Node that never goes.
		d.warn(plan.Finding{
			Reason: plan.NotChecked, Object: plan.Object{Kind: "ConfigMap", Name: name.String()},
			Message: fmt.Sprintf("ConfigMap %s may still list %s: %s", name, node.Name, err), Remedy: "take it out by hand",
		})
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// releaseFinalizers takes every such step at the head of a plan, as a sweep has one for each Node.
func (d *driver) releaseFinalizers(ctx context.Context, steps []plan.Step) error {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value string `json:"value,omitempty"`
	}
	for _, step := range steps {
		if step.Kind != plan.ReleaseFinalizers {
			break
		}
		node, ours := d.seen.node(step.Host), d.seen.host(step.Host).Node.Finalizers
		if err := d.forget(ctx, node); err != nil {
			return err
		}
		// Each removal is tested first, so the patch fails rather than drop another finalizer.
		patch := []operation{{"test", "/metadata/uid", string(node.UID)}}
		for i, finalizer := range slices.Backward(node.Finalizers) {
			if slices.Contains(ours, finalizer) {
				path := fmt.Sprintf("/metadata/finalizers/%d", i)
				patch = append(patch, operation{"test", path, finalizer}, operation{Op: "remove", Path: path})
			}
		}
		body, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		if err := d.Cluster.PatchNode(ctx, node.Name, types.JSONPatchType, body); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// nodeChanged reports whether a write failed its precondition. A failed test in a
// JSON patch and a changed UID in a merge patch both come back as Invalid; so does a
// refusal by an admission policy, which is no reason to try again.
func nodeChanged(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) && !strings.Contains(err.Error(), "denied")
}
