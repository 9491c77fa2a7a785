package membership

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/plan"
)

// annotate makes or withdraws a removal request, on the very Node that was observed.
func (d *driver) annotate(ctx context.Context, step plan.Step) error {
	requester, ok := d.Adapter.(Requester)
	if !ok {
		return apierrors.NewBadRequest("the " + d.Adapter.Name() + " adapter declares removal by request, but is not a Requester")
	}
	node := d.seen.node(step.Host)
	var patch struct {
		Metadata struct {
			UID             types.UID   `json:"uid"`
			ResourceVersion string      `json:"resourceVersion,omitempty"`
			Annotations     Annotations `json:"annotations"`
		} `json:"metadata"`
	}
	meta := &patch.Metadata
	meta.UID, meta.Annotations = node.UID, Annotations{RequestAnnotation: nil}
	if step.Kind == plan.WithdrawRequest {
		maps.Copy(meta.Annotations, requester.Withdraw())
	} else {
		encoded, err := json.Marshal(binding{bindingVersion, d.seen.state.Etcd.ClusterID, step.Member, node.UID})
		if err != nil {
			return err
		}
		value := string(encoded)
		// The version keeps a delayed request from landing on a Node that has changed since.
		meta.ResourceVersion, meta.Annotations[RequestAnnotation] = node.ResourceVersion, &value
		maps.Copy(meta.Annotations, requester.Request())
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return d.Cluster.PatchNode(ctx, node.Name, types.MergePatchType, body)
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
