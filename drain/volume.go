package drain

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/internal/kube"
)

const csiPrefix = "kubernetes.io/csi/"

// volume is what a claim is bound to, by its names in a VolumeAttachment and in
// a Node's status. Either may be unknown.
type volume struct {
	name       string
	statusName corev1.UniqueVolumeName
}

func newVolume(name string, object *corev1.PersistentVolume) volume {
	if object == nil || object.Spec.CSI == nil {
		return volume{name: name}
	}
	return volume{name, corev1.UniqueVolumeName(csiPrefix + object.Spec.CSI.Driver + "^" + object.Spec.CSI.VolumeHandle)}
}

// attachmentName is the name that Kubernetes gives the VolumeAttachment of a
// CSI volume in a Node's status. It is the only link for a migrated in-tree volume.
func attachmentName(statusName corev1.UniqueVolumeName, node string) string {
	driver, handle, _ := strings.Cut(strings.TrimPrefix(string(statusName), csiPrefix), "^")
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+driver+node)))
}

func (v *view) waitsForVolumes() bool { return !v.SkipDetach && !v.cutOff() }

func (v *view) hasVolumes() bool {
	return len(v.attachments) > 0 || len(v.node.Status.VolumesAttached) > 0
}

// attachmentsPending reports whether VolumeAttachments are yet to be read. For
// a user who may not read them, the Node's status has to do.
func (v *view) attachmentsPending() bool {
	return v.attachments == nil && !apierrors.IsForbidden(v.unreadable[kindAttachments])
}

// volumeBlockers lists the attached volumes, but for those of pods that stay.
func (v *view) volumeBlockers() (blockers []Blocker) {
	// users is keyed by both names of a volume, which cannot collide. A pod that
	// keeps the volume wins over one that shares it.
	users := map[string]*pod{}
	for p := range v.present {
		for _, claim := range kube.Claims(p.Pod) {
			bound := v.claims[claim]
			for _, name := range []string{bound.name, string(bound.statusName)} {
				wins := users[name] == nil || p.keepsVolumes
				if name != "" && wins {
					users[name] = p
				}
			}
		}
	}
	add := func(kind, name, detail string) {
		message := "still attached"
		if p := users[name]; p != nil {
			if p.keepsVolumes {
				return
			}
			message += ", in use by " + p.withOwner(p.object())
		}
		blockers = append(blockers, newBlocker(ReasonVolumeAttached, kind+" "+name, message+detail))
	}

	for _, name := range slices.Sorted(maps.Keys(v.attachments)) {
		a := v.attachments[name]
		var failure string
		if a.Status.DetachError != nil {
			failure = "; detaching failed: " + a.Status.DetachError.Message
		}
		if source := a.Spec.Source.PersistentVolumeName; source != nil {
			add("PersistentVolume", *source, ", by VolumeAttachment "+name+failure)
		} else {
			add("VolumeAttachment", name, failure)
		}
	}
	for _, attached := range v.node.Status.VolumesAttached {
		if v.attachments[attachmentName(attached.Name, v.node.Name)] == nil {
			add("Volume", string(attached.Name), ", by the Node's status")
		}
	}
	slices.SortFunc(blockers, func(a, b Blocker) int { return cmp.Compare(a.Object, b.Object) })
	return blockers
}
