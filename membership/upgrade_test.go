package membership_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

// The files in testdata/v1 must never be edited. The first release wrote them, on the
// fixtures' k3s cluster, just after it had annotated cp-3 for removal.
func readV1[T plan.State | plan.Record | map[string]string](t *testing.T, name string) (value T) {
	t.Helper()
	text, err := os.ReadFile("testdata/v1/" + name)
	must(t, err)
	must(t, json.Unmarshal(text, &value))
	return value
}

func TestWhatVersionOneLeftIsOpenedAndFinished(t *testing.T) {
	saved, record := readV1[plan.State](t, "state.json"), readV1[plan.Record](t, "record.json")
	p, err := plan.Remove(saved, plan.Request{Host: "cp-3"}, plan.Policy{})
	if must(t, err); p.Reason != plan.AwaitingRemoval || !saved.Record.Equal(record) {
		t.Errorf("the saved state gives %v, and has the record %+v", p, saved.Record)
	}
	for name, controllerStopped := range map[string]bool{"by the annotation": false, "by ID": true} {
		t.Run(name, func(t *testing.T) {
			options := k3sOptions
			options.Now = func() time.Time { return saved.Now }
			c := membershiptest.ForTest(t, options)
			c.StopController(controllerStopped)
			c.EditNode("cp-3", func(n *corev1.Node) {
				n.Annotations, n.Spec.Unschedulable = readV1[map[string]string](t, "annotations.json"), true
			})
			_, err := c.Remover().Store.Save(t.Context(), saved.Record, "")
			must(t, err)
			swept, err := c.Remover().SweepReport(t.Context())
			if must(t, err); slices.ContainsFunc(swept.Findings, func(f plan.Finding) bool { return f.Reason == plan.StaleRequest }) {
				t.Errorf("the annotation is not taken for ours: %v", swept.Findings)
			}
			run(t.Context(), t, c.Remover(), "cp-3", plan.Done, plan.Removed)
			if wantMembers(t, c, "cp-1", "cp-2"); !c.Record().IsZero() || !c.Stopped("cp-3") || c.Node("cp-3") != nil {
				t.Errorf("the record has %+v", c.Record())
			}
		})
	}
}

// The records are as format version 1 left them at each stage of a removal.
func TestARemovalBegunUnderVersionOneIsFinished(t *testing.T) {
	for stage, fields := range map[string]string{
		"drained":     `"drained":true`,
		"claimed":     `"drained":true,"claimed":"NOW"`,
		"member gone": `"drained":true,"claimed":"NOW","gone":true,"waiting":"NOW"`,
	} {
		t.Run(stage, func(t *testing.T) {
			c := membershiptest.ForTest(t, membershiptest.Options{})
			text := fmt.Sprintf(`{"version":1,"removals":[{"clusterID":"5d1c0a7e9b3f2c44","host":"cp-3","nodeUID":%q,"member":"%s","memberName":"cp-3","peerURLs":["https://%s:2380"],%s}]}`,
				c.Node("cp-3").UID, c.ID("cp-3"), c.Address("cp-3"), strings.ReplaceAll(fields, "NOW", c.Now().Format(time.RFC3339)))
			var record plan.Record
			must(t, json.Unmarshal([]byte(text), &record))
			_, err := c.Remover().Store.Save(t.Context(), record, "")
			must(t, err)
			if record.Operations[0].Gone() {
				must(t, c.RemoveMember(t.Context(), "cp-3"))
			}
			run(t.Context(), t, c.Remover(), "cp-3", plan.Done, plan.Removed)
			if wantMembers(t, c, "cp-1", "cp-2"); !c.Record().IsZero() || !c.Stopped("cp-3") {
				t.Errorf("the record holds %+v", c.Record())
			}
		})
	}
}
