//go:build e2e

package drain_test

import (
	"crypto/sha256"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/offramp/offramp/drain"
)

// attach does for a claim what the volume controllers and a CSI driver would,
// and returns the name of the VolumeAttachment.
func (s *scene) attach(claim string) string {
	const driver = "disk.example.com"
	name := s.name + "-" + claim
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	s.ok(s.CoreV1().PersistentVolumes().Create(s.ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{Capacity: size, AccessModes: modes, PersistentVolumeSource: corev1.PersistentVolumeSource{
			CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: name},
		}},
	}, create))
	s.ok(s.CoreV1().PersistentVolumeClaims(s.name).Create(s.ctx, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: claim},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: name, AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}},
	}, create))
	attachment := fmt.Sprintf("csi-%x", sha256.Sum256([]byte(name+driver+s.name)))
	s.ok(s.StorageV1().VolumeAttachments().Create(s.ctx, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: attachment},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: s.name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name}},
	}, create))
	s.setAttachment(attachment, `{"attached":true}`)
	node := s.node()
	node.Status.VolumesAttached = append(node.Status.VolumesAttached, corev1.AttachedVolume{Name: corev1.UniqueVolumeName("kubernetes.io/csi/" + driver + "^" + name)})
	s.ok(s.CoreV1().Nodes().UpdateStatus(s.ctx, node, metav1.UpdateOptions{}))
	return attachment
}

func (s *scene) setAttachment(name, status string) {
	s.ok(s.StorageV1().VolumeAttachments().Patch(s.ctx, name, types.MergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status"))
}

func TestVolumesAreWaitedFor(t *testing.T) {
	s := newScene(t)
	s.daemonSet("agent")
	s.add("daemon", daemon("agent"), mounting("logs"))
	s.add("web", mounting("data"))
	s.attach("logs")
	attachment := s.attach("data")

	run := s.start(drain.Options{})
	report := run.waitsFor(drain.ReasonVolumeAttached, "PersistentVolume "+s.name+"-data", attachment)
	if report.Phase != drain.Detaching || len(report.Blockers) != 1 {
		t.Fatalf("want one volume, in Detaching: %+v", report.Report)
	}
	s.preview(drain.Options{}).is(drain.Waiting).blockedBy(drain.ReasonVolumeAttached, attachment)
	s.setAttachment(attachment, `{"detachError":{"message":"disk is busy"}}`)
	run.waitsFor(drain.ReasonVolumeAttached, "disk is busy")
	s.check(s.StorageV1().VolumeAttachments().Delete(s.ctx, attachment, metav1.DeleteOptions{}))
	run.waitsFor(drain.ReasonVolumeAttached, "^"+s.name+"-data", "Node's status")
	s.patchNode(`{"status":{"volumesAttached":[{"name":"kubernetes.io/csi/disk.example.com^`+s.name+`-logs","devicePath":""}]}}`, "status")
	run.end().is(drain.Done)
	s.pass(drain.Options{}).is(drain.Done)
}

func TestAnAttachmentAloneIsWaitedFor(t *testing.T) {
	s := newScene(t)
	attachment := s.attach("data")
	s.patchNode(`{"status":{"volumesAttached":null}}`, "status")
	s.pass(drain.Options{}).is(drain.Waiting).blockedBy(drain.ReasonVolumeAttached, attachment)
	run := s.start(drain.Options{})
	run.waitsFor(drain.ReasonVolumeAttached, attachment)
	s.setAttachment(attachment, `{"attached":false}`)
	run.end().is(drain.Done)
}

func TestVolumesHaveTheirOwnTimeout(t *testing.T) {
	s := newScene(t)
	s.attach("data")
	// Eviction took a day, none of which counts.
	s.target.Since = time.Now().Add(-24 * time.Hour)
	first := s.pass(drain.Options{DetachTimeout: time.Hour}).is(drain.Waiting)
	late := s.passes(drain.Options{DetachTimeout: 200 * time.Millisecond}, drain.Blocked).blockedBy(drain.ReasonVolumeAttached, "-data")
	if !late.TimedOut || late.Phase != drain.Detaching || !late.Since.Equal(first.Since) {
		t.Fatalf("want a timeout since %s: %+v", first.Since, late.Report)
	}
	s.run(drain.Options{AbandonVolumesAfter: time.Millisecond}).is(drain.Done).warnsOf(drain.ReasonVolumeAttached, "abandoned")
	s.run(drain.Options{SkipDetach: true}).is(drain.Done)

	s.add("late", unmanaged)
	s.pass(force).blockedBy(drain.ReasonPodTerminating, "/late")
	options := drain.Options{EvictTimeout: drain.Never, DetachTimeout: time.Nanosecond}
	if again := s.passes(options, drain.Blocked); !again.Since.After(first.Since) {
		t.Fatal("a late pod's volumes got no time of their own")
	}
}

func TestSkipEvictionOnlyWaitsForVolumes(t *testing.T) {
	s := newScene(t)
	s.add("web", unmanaged, mounting("data"))
	s.attach("data")
	options := drain.Options{SkipEviction: true, DetachTimeout: time.Millisecond}
	s.pass(options).is(drain.Waiting).blockedBy(drain.ReasonVolumeAttached, "in use by Pod "+s.name+"/web")
	s.run(options).is(drain.Blocked).lists("web Skip Present")
	s.wantSent(len(s.sent()), "GET")
}
