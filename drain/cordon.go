package drain

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/internal/kube"
)

// mostConflicts bounds the retries of a Node patch that meets other writers.
const mostConflicts = 20

// saveRecord writes the record and, in the same patch, the cordon, so that
// neither exists without the other.
func (j *job) saveRecord(ctx context.Context) error {
	for conflicts := 0; j.unsaved && j.node != nil && !j.uncordoned(); conflicts++ {
		text, err := json.Marshal(j.record)
		if err != nil {
			return err
		}
		annotation, cordoning := string(text), !j.node.Spec.Unschedulable
		err = j.patchNode(ctx, &annotation, true)
		if err == nil {
			j.unsaved = false
			if cordoning && !j.DryRun {
				j.listedBeforeCordon = true
				logr.FromContextOrDiscard(ctx).Info("Cordoned the Node", "node", j.target.Node)
			}
			break
		}
		if !outdated(err) || conflicts == mostConflicts {
			return fmt.Errorf("cordoning: %w", err)
		}
		if err := j.readNode(ctx); err != nil {
			return err
		}
		// Once Run has seen the cordon, its loss ends the drain and must not start a new one.
		if j.node == nil || j.sawCordon {
			continue
		}
		// The other writer may have cordoned or uncordoned. Then the cordon is not whose we
		// took it to be, and pods may have been bound meanwhile.
		if cordoning || !j.node.Spec.Unschedulable {
			j.listedBeforeCordon = true
			if err := j.adoptRecord(time.Now()); err != nil {
				return err
			}
			j.updateRecord()
		}
	}
	return nil
}

// uncordon removes the record, and the cordon too if the record says that a drain set it.
func (j *job) uncordon(ctx context.Context) (bool, error) {
	for conflicts := 0; ; conflicts++ {
		if err := j.readNode(ctx); err != nil || j.node == nil {
			return false, err
		}
		if _, found := j.node.Annotations[recordAnnotation]; !found {
			return false, nil
		}
		r, err := readRecord(j.node)
		if err != nil {
			return false, err
		}
		err = j.patchNode(ctx, nil, j.node.Spec.Unschedulable && !r.Cordoned)
		if !outdated(err) || conflicts == mostConflicts {
			return err == nil && r.Cordoned, err
		}
	}
}

// outdated reports whether a patch failed because the Node is no longer as last seen.
func outdated(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }

// patchNode sets or, with nil, removes the annotation, provided that the Node
// is still as last seen. Writing an unchanged cordon does not take it over.
func (j *job) patchNode(ctx context.Context, annotation *string, cordoned bool) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Spec struct {
			Unschedulable bool `json:"unschedulable"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion = j.node.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{recordAnnotation: annotation}
	patch.Spec.Unschedulable = cordoned
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	defer j.timed(time.Now())
	node, err := j.client.CoreV1().Nodes().Patch(ctx, j.target.Node, types.MergePatchType, data,
		metav1.PatchOptions{FieldManager: fieldManager, DryRun: j.dryRun()})
	if err == nil && !j.DryRun {
		j.setNode(node)
	}
	return err
}

func (j *job) readNode(ctx context.Context) error {
	node, err := j.getNode(ctx)
	if err != nil {
		return fmt.Errorf("reading the Node: %w", err)
	}
	j.setNode(node)
	return nil
}

func (j *job) getNode(ctx context.Context) (*corev1.Node, error) {
	return get(ctx, j.client.CoreV1().Nodes().Get, j.target.Node)
}

func (s *settings) dryRun() []string {
	if s.DryRun {
		return []string{metav1.DryRunAll}
	}
	return nil
}
