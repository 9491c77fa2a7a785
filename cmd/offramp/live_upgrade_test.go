//go:build e2e && linux

package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// upgradedInMidDrain starts from the Lease and the Nodes as format version 1 leaves them
// when two removals have been interrupted during their drains.
func upgradedInMidDrain(t *testing.T, l *lab) {
	now := time.Now().UTC().Format(time.RFC3339)
	var removals []string
	for _, name := range []string{"cp-2", "cp-3"} {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"offramp.io/drain":%q}},"spec":{"unschedulable":true}}`,
			`{"version":1,"cordoned":true,"since":"`+now+`"}`)
		node, err := l.Client.CoreV1().Nodes().Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "offramp-drain"})
		must(t, err)
		removals = append(removals, fmt.Sprintf(`{"host":%q,"nodeUID":%q,"member":"%s","memberName":%[1]q,"waiting":%[4]q}`, name, node.UID, l.id(name), now))
	}
	leases := l.Client.CoordinationV1().Leases("kube-system")
	_, err := leases.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: "offramp", Annotations: map[string]string{"offramp.io/record": `{"version":1,"removals":[` + strings.Join(removals, ",") + `]}`},
	}}, metav1.CreateOptions{})
	must(t, err)
	l.addPod("cp-3", "left")

	l.run("status").want(0, "the removal of cp-2 is under way", "the removal of cp-3 is under way")
	l.run("abort", "cp-2").want(0) // It uncordons only if the annotation says that the cordon is ours.
	l.has(3, "cp-1 cp-2 cp-3*")
	l.run("remove", "cp-3", "--yes", "--force", "--stop-command", "true").want(0)
	l.has(2, "cp-1 cp-2")

	// Version 1 refuses any other number, so it cannot damage what is stored now.
	lease, err := leases.Get(t.Context(), "offramp", metav1.GetOptions{})
	if must(t, err); lease.Annotations["offramp.io/record"] != `{"version":2}` {
		t.Errorf("the Lease has %v", lease.Annotations)
	}
}
