package drain_test

import (
	"context"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/drain"
)

func ExampleDrainer_Run() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	drainer, err := drain.New(config, drain.Options{
		Progress: func(r drain.Report) { log.Print(r) },
	})
	if err != nil {
		log.Fatal(err)
	}
	report, err := drainer.Run(context.Background(), drain.Target{Node: "cp-2"})
	if err != nil {
		log.Fatal(err)
	}
	for _, b := range report.Blockers {
		fmt.Printf("%s\n  %s\n", b, b.Remedy)
	}
}

// A reconciler calls Pass until the drain is Done, and may restart in between.
func ExampleDrainer_Pass() {
	reconcile := func(ctx context.Context, config *rest.Config, node string) (requeueAfter time.Duration, err error) {
		options := drain.ClusterAPI()
		options.Rules = []drain.Rule{{
			Name:  "storage-last",
			Order: 100,
			Pods:  []drain.PodMatch{{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "storage"}}}},
		}}
		drainer, err := drain.New(config, options)
		if err != nil {
			return 0, err
		}
		report, err := drainer.Pass(ctx, drain.Target{Node: node})
		if err != nil {
			return 0, err
		}
		log.Print(report) // Or set it as a condition's message.
		return report.RetryAfter, nil
	}

	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(reconcile(context.Background(), config, "cp-2"))
}

func ExamplePreviewSaved() {
	onNode := corev1.PodSpec{NodeName: "cp-2"}
	report, err := drain.PreviewSaved(drain.Saved{
		Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "cp-2"}},
		Pods: []corev1.Pod{
			{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "debug"}, Spec: onNode},
			{ObjectMeta: metav1.ObjectMeta{
				Namespace: "kube-system", Name: "etcd-cp-2",
				Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "hash"},
			}, Spec: onNode},
		},
	}, drain.Target{Node: "cp-2"}, drain.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, pod := range report.Pods {
		fmt.Printf("%s %s: %s\n", pod.Action, pod.Name, pod.Why)
	}
	fmt.Println(report)
	fmt.Println(report.Blockers[0].Remedy)
	// Output:
	// Refuse debug: no controller would replace it
	// Skip etcd-cp-2: static pod
	// Node cp-2: Blocked: Pod default/debug: no controller would replace it
	// Move or delete the pod, or allow its loss with --force (EvictUnmanaged).
}
