package host

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"

	"github.com/offramp/offramp/internal/kube"
)

// PodLabel is on every pod that a [Pod] creates. Its value says what the pod is for.
const PodLabel = "offramp.io/host-access"

// purpose is a value of PodLabel.
type purpose string

const (
	toRead   purpose = "read"
	toChange purpose = "change"
	toRelay  purpose = "relay"
)

func purposeOf(needs Needs) purpose {
	switch {
	case needs.Systemd:
		return toChange
	case len(needs.Files) > 0:
		return toRead
	}
	return toRelay
}

// lifetimes are how long each kind of pod runs, if nobody deletes it.
var lifetimes = map[purpose]time.Duration{toRead: time.Minute, toChange: 15 * time.Minute, toRelay: time.Hour}

// podFor describes a pod that only sleeps. Its programs are the host's, so any image will do.
func podFor(node *corev1.Node, needs Needs, image string) *corev1.Pod {
	why := purposeOf(needs)
	seconds := int64(lifetimes[why].Seconds())
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			GenerateName: "offramp-" + string(why) + "-",
			Namespace:    metav1.NamespaceSystem,
			Labels:       map[string]string{PodLabel: string(why), kube.DrainLabel: "skip"},
			// It goes with its Node. And kubectl would refuse to drain a pod that has no controller.
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: ptr.To(true)}},
		},
		Spec: corev1.PodSpec{
			NodeName:                      node.Name,
			HostNetwork:                   true,          // So it needs no CNI, and a port-forward reaches etcd.
			HostPID:                       needs.Systemd, // systemd's client must see the process that it talks to.
			RestartPolicy:                 corev1.RestartPolicyNever,
			ActiveDeadlineSeconds:         &seconds,
			TerminationGracePeriodSeconds: ptr.To[int64](0),
			AutomountServiceAccountToken:  ptr.To(false),
			EnableServiceLinks:            ptr.To(false),
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name:            "shell",
				Image:           image,
				ImagePullPolicy: corev1.PullNever,
				Command:         []string{"/bin/sleep", strconv.FormatInt(seconds, 10)},
				SecurityContext: &corev1.SecurityContext{
					RunAsUser:                ptr.To[int64](0),
					AllowPrivilegeEscalation: ptr.To(false),
					ReadOnlyRootFilesystem:   ptr.To(true),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
					SELinuxOptions:           &corev1.SELinuxOptions{Type: "spc_t"}, // No other may use the host's files.
				},
			}},
		},
	}
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		mount(pod, dir, corev1.HostPathUnset)
	}
	if why == toRelay {
		pod.Spec.Containers[0].SecurityContext.RunAsUser = ptr.To[int64](65534)
		return pod
	}
	if node.Status.NodeInfo.MachineID != "" {
		mount(pod, machineIDFile, corev1.HostPathFile)
	}
	for _, file := range slices.Compact(slices.Sorted(slices.Values(needs.Files))) {
		mount(pod, file, corev1.HostPathFile)
	}
	if needs.Systemd {
		mount(pod, "/run/systemd", corev1.HostPathUnset)
		mount(pod, "/run/offramp-host", corev1.HostPathDirectoryOrCreate).ReadOnly = false
	}
	return pod
}

// mount shows the pod a path of the host, read-only and in the same place.
func mount(pod *corev1.Pod, path string, kind corev1.HostPathType) *corev1.VolumeMount {
	name, c := fmt.Sprint("host-", len(pod.Spec.Volumes)), &pod.Spec.Containers[0]
	source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path, Type: &kind}}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: true})
	return &c.VolumeMounts[len(c.VolumeMounts)-1]
}

// pauseImages are the repositories of the image that Kubernetes, k3s and RKE2 start every pod with.
var pauseImages = []string{"registry.k8s.io/pause", "k8s.gcr.io/pause", "docker.io/rancher/mirrored-pause"}

// imageFor picks an image that is on the Node, and that the host trusts already. Any workload
// can bring another there, and an image's environment and files could steer a root shell.
func (p *Pod) imageFor(ctx context.Context, node *corev1.Node) (string, error) {
	if p.options.Image != "" {
		return p.options.Image, nil
	}
	for _, image := range node.Status.Images {
		for _, name := range image.Names {
			if repository, _, _ := strings.Cut(name, ":"); slices.Contains(pauseImages, strings.TrimSuffix(repository, "@sha256")) {
				return name, nil
			}
		}
	}
	static, err := p.pods.List(ctx, metav1.ListOptions{
		LabelSelector: "component in (etcd,kube-apiserver)",
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node.Name).String(),
	})
	if err != nil {
		return "", explain("list pods", err)
	}
	for _, pod := range static.Items {
		if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
			return pod.Spec.Containers[0].Image, nil
		}
	}
	return "", Refused(ErrNoImage)
}
