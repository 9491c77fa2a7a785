package capi_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	v1beta1 "sigs.k8s.io/cluster-api/api/core/v1beta1" //nolint:staticcheck // It is what is being converted.
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/drain"
	"github.com/offramp/offramp/plan"
)

const (
	backupHook = capi.Hook(clusterv1.PreTerminateDeleteHookAnnotationPrefix + "/backup")
	draining   = clusterv1.MachineDeletingDrainingNodeReason
	atHook     = clusterv1.MachineDeletingWaitingForPreTerminateHookReason
	destroying = clusterv1.MachineDeletingWaitingForInfrastructureDeletionReason
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func server(name string, hooks ...capi.Hook) clusterv1.Machine {
	m := clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{
		Name: name, Namespace: "fleet", Labels: map[string]string{clusterv1.MachineControlPlaneLabel: ""},
	}}
	m.Status.NodeRef.Name = name
	for _, h := range hooks {
		h.Add(&m)
	}
	return m
}

// deleted returns m as it is in a phase of a deletion that began at the epoch.
func deleted(m clusterv1.Machine, phase string) clusterv1.Machine {
	m.DeletionTimestamp = &metav1.Time{Time: epoch}
	m.Status.Conditions = []metav1.Condition{{Type: clusterv1.MachineDeletingCondition, Status: metav1.ConditionTrue, Reason: phase}}
	return m
}

func TestLife(t *testing.T) {
	infrastructure := func(m clusterv1.Machine, reason string) clusterv1.Machine {
		m.Status.Conditions = append(m.Status.Conditions, metav1.Condition{Type: "InfrastructureReady", Status: metav1.ConditionFalse, Reason: reason})
		return m
	}
	annotated := func(key, value string) clusterv1.Machine {
		m := server("m")
		m.Annotations = map[string]string{key: value}
		return m
	}
	held := server("m", capi.OfframpHook)
	foreground := deleted(held, draining)
	foreground.Finalizers = []string{metav1.FinalizerDeleteDependents}

	for name, c := range map[string]struct {
		machine clusterv1.Machine
		own     []capi.Hook
		want    plan.Life
	}{
		"not deleting":               {held, nil, plan.Running},
		"not deleting, object lost":  {infrastructure(held, "ObjectDeleted"), nil, plan.Running},
		"just deleted":               {deleted(held, ""), nil, plan.Held},
		"draining":                   {deleted(held, draining), nil, plan.Held},
		"at KCP's hook":              {deleted(server("m", capi.KCPHook), atHook), nil, plan.Held},
		"at the k3s provider's":      {deleted(server("m", capi.K3sHook), atHook), nil, plan.Held},
		"at the caller's own":        {deleted(server("m", backupHook), atHook), []capi.Hook{backupHook}, plan.Held},
		"at a stranger's":            {deleted(server("m", backupHook), atHook), nil, plan.Vanishing},
		"at a stranger's bare one":   {deleted(annotated(string(capi.K3sHook), "other"), atHook), nil, plan.Vanishing},
		"at a pre-drain hook":        {deleted(annotated(clusterv1.PreDrainDeleteHookAnnotationPrefix+"/x", ""), "WaitingForPreDrainHook"), nil, plan.Vanishing},
		"draining with no hook":      {deleted(server("m"), draining), nil, plan.Vanishing},
		"just released":              {deleted(server("m"), atHook), nil, plan.Vanishing},
		"hooked too late":            {deleted(held, destroying), nil, plan.Vanishing},
		"deleted in the foreground":  {foreground, nil, plan.Vanishing},
		"never had infrastructure":   {infrastructure(deleted(held, atHook), "ObjectDoesNotExist"), nil, plan.Held},
		"infrastructure not ready":   {infrastructure(deleted(server("m"), destroying), "NotReady"), nil, plan.Vanishing},
		"infrastructure gone early":  {infrastructure(deleted(held, draining), "ObjectDeleted"), nil, plan.Stopped},
		"waiting for its bootstrap":  {deleted(server("m"), "WaitingForBootstrapDeletion"), nil, plan.Stopped},
		"deleting its Node":          {deleted(server("m"), "DeletingNode"), nil, plan.Stopped},
		"the controller is in error": {deleted(server("m"), "InternalError"), nil, plan.Vanishing},
	} {
		if got := capi.Hosts([]clusterv1.Machine{c.machine}, c.own...)[0].Life; got != c.want {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}

func TestRolesAndMarks(t *testing.T) {
	for name, c := range map[string]struct {
		labels, annotations     map[string]string
		conditions              []metav1.Condition
		etcd, apiServer, marked bool
	}{
		"worker":        {},
		"control plane": {labels: map[string]string{clusterv1.MachineControlPlaneLabel: ""}, etcd: true, apiServer: true},
		"etcd only":     {labels: map[string]string{"rke.cattle.io/etcd-role": "true"}, etcd: true},
		"API only":      {labels: map[string]string{clusterv1.MachineControlPlaneLabel: "true", "rke.cattle.io/control-plane-role": "true"}, apiServer: true},
		"delete":        {annotations: map[string]string{clusterv1.DeleteMachineAnnotation: ""}, marked: true},
		"remediate":     {annotations: map[string]string{clusterv1.RemediateMachineAnnotation: ""}, marked: true},
		"unhealthy":     {conditions: []metav1.Condition{{Type: "OwnerRemediated", Status: metav1.ConditionFalse}}, marked: true},
	} {
		m := clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Labels: c.labels, Annotations: c.annotations}}
		m.Status.Conditions = c.conditions
		if h := capi.Hosts([]clusterv1.Machine{m})[0]; h.Etcd != c.etcd || h.APIServer != c.apiServer || h.Marked != c.marked || capi.IsServer(&m) != (c.etcd || c.apiServer) {
			t.Errorf("%s: got %+v", name, h)
		}
	}
}

func oldMachine() *v1beta1.Machine {
	return &v1beta1.Machine{
		ObjectMeta: metav1.ObjectMeta{
			Name: "cp-abcde", CreationTimestamp: metav1.NewTime(epoch), DeletionTimestamp: &metav1.Time{Time: epoch},
			Labels:      map[string]string{clusterv1.MachineControlPlaneLabel: ""},
			Annotations: map[string]string{string(capi.KCPHook): ""},
		},
		Spec: v1beta1.MachineSpec{
			ClusterName: "edge", ProviderID: ptr.To("cloud://1"), FailureDomain: ptr.To("a"),
			NodeDrainTimeout:        &metav1.Duration{Duration: 2 * time.Minute},
			NodeVolumeDetachTimeout: &metav1.Duration{Duration: 5 * time.Minute},
		},
		Status: v1beta1.MachineStatus{
			NodeRef: &corev1.ObjectReference{Kind: "Node", Name: "node-1"},
			Addresses: v1beta1.MachineAddresses{
				{Type: "InternalIP", Address: "192.0.2.1"}, {Type: "ExternalIP", Address: "192.0.2.1"}, {Type: "InternalDNS", Address: "node-1.example"},
			},
			V1Beta2: &v1beta1.MachineV1Beta2Status{Conditions: []metav1.Condition{{Type: "Deleting", Status: "True", Reason: atHook}}},
		},
	}
}

// Cluster API's own conversion is the reference.
func TestBothVersionsGiveTheSameHost(t *testing.T) {
	var reference clusterv1.Machine
	if err := v1beta1.Convert_v1beta1_Machine_To_v1beta2_Machine(oldMachine(), &reference, nil); err != nil {
		t.Fatal(err)
	}
	reference.SetGroupVersionKind(clusterv1.GroupVersion.WithKind("Machine"))
	labelled := oldMachine()
	labelled.SetGroupVersionKind(v1beta1.GroupVersion.WithKind("Machine"))
	object, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(labelled)
	oldJSON, _ := json.Marshal(labelled)
	newJSON, _ := json.Marshal(reference)

	want := []plan.Host{{
		Name: "cp-abcde", Machine: "cp-abcde", NodeName: "node-1", ProviderID: "cloud://1", Addresses: []string{"192.0.2.1", "node-1.example"},
		Etcd: true, APIServer: true, Life: plan.Held, Created: epoch, FailureDomain: "a",
	}}
	for name, read := range map[string]func() (clusterv1.Machine, error){
		"typed":        func() (clusterv1.Machine, error) { return capi.FromV1beta1(oldMachine()) },
		"unstructured": func() (clusterv1.Machine, error) { return capi.FromV1beta1(&unstructured.Unstructured{Object: object}) },
		"v1beta1 JSON": func() (clusterv1.Machine, error) { return capi.Decode(oldJSON) },
		"v1beta2 JSON": func() (clusterv1.Machine, error) { return capi.Decode(newJSON) },
	} {
		m, err := read()
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if diff := cmp.Diff(want, capi.Hosts([]clusterv1.Machine{m})) + cmp.Diff(reference.Spec, m.Spec) + cmp.Diff(reference.Status.Conditions, m.Status.Conditions); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestLegacyConditions(t *testing.T) {
	for want, conditions := range map[plan.Life]v1beta1.Conditions{
		plan.Held:      {{Type: "PreTerminateDeleteHookSucceeded", Status: "False", Reason: "WaitingExternalHook"}},
		plan.Vanishing: {{Type: "PreTerminateDeleteHookSucceeded", Status: "True"}},
		plan.Stopped:   {{Type: "PreTerminateDeleteHookSucceeded", Status: "True"}, {Type: "InfrastructureReady", Status: "False", Reason: "Deleted"}},
	} {
		old := oldMachine()
		old.Status.V1Beta2, old.Status.Conditions = nil, conditions
		m, err := capi.FromV1beta1(old)
		if got := capi.Hosts([]clusterv1.Machine{m})[0].Life; err != nil || got != want {
			t.Errorf("%v: %q, %v; want %q", conditions, got, err, want)
		}
	}
}

func TestWhatIsNoMachineIsRefused(t *testing.T) {
	for _, text := range []string{
		``, `[]`, `{}`,
		`{"apiVersion":"machine.openshift.io/v1beta1","kind":"Machine"}`,
		`{"apiVersion":"cluster.x-k8s.io/v1beta2","kind":"Cluster"}`,
		`{"apiVersion":"cluster.x-k8s.io/v1beta1","kind":"Machine","spec":{"bootstrap":{},"nodeDrainTimeout":"soon"}}`,
	} {
		if _, err := capi.Decode([]byte(text)); err == nil {
			t.Errorf("Decode(%s) succeeded", text)
		}
	}
	for _, object := range []runtime.Object{nil, &v1beta1.Cluster{}, &clusterv1.Machine{}, (*v1beta1.Machine)(nil)} {
		if _, err := capi.FromV1beta1(object); err == nil {
			t.Errorf("FromV1beta1(%T) succeeded", object)
		}
	}
}

func TestHook(t *testing.T) {
	m := server("m", backupHook)
	if !capi.OfframpHook.Add(&m) || capi.OfframpHook.Add(&m) || !capi.OfframpHook.Holds(&m) {
		t.Errorf("Add did not change the Machine exactly once: %v", m.Annotations)
	}
	if !capi.OfframpHook.Release(&m) || capi.OfframpHook.Release(&m) || capi.OfframpHook.Holds(&m) || !backupHook.Holds(&m) {
		t.Errorf("Release did not take off exactly its own hook: %v", m.Annotations)
	}
	patch := must(jsonpatch.DecodePatch(backupHook.ReleasePatch(&metav1.ObjectMeta{UID: "1"})))
	for uid, applies := range map[types.UID]bool{"1": true, "2": false} {
		m.UID = uid
		if patched, err := patch.Apply(must(json.Marshal(m))); (err == nil) != applies || strings.Contains(string(patched), "backup") {
			t.Errorf("ReleasePatch on UID %s: %s, %v", uid, patched, err)
		}
	}
	if late := deleted(m, destroying); capi.OfframpHook.Add(&late) {
		t.Error("a deleting Machine was hooked")
	}
	m.Annotations[string(capi.K3sHook)] = "someone"
	if capi.K3sHook.Add(&m) || capi.K3sHook.Release(&m) {
		t.Error("somebody else's use of the bare key was changed")
	}
}

func TestCondition(t *testing.T) {
	for want, p := range map[string]plan.Plan{
		"False LastVoter Blocked: it is the last; add one": {Verdict: plan.Blocked, Reason: plan.LastVoter, Message: "it is the last", Remedy: "add one"},
		"True HostNotStopped Proceed: it may be stopped":   {Verdict: plan.Proceed, Reason: plan.HostNotStopped, Message: "it may be stopped", HostMayStop: true},
		"Unknown EvidenceMissing no plan has been made":    {},
	} {
		c := capi.Condition(p, 7)
		if got := string(c.Status) + " " + c.Reason + " " + c.Message; got != want || c.ObservedGeneration != 7 {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	long := capi.Condition(plan.Plan{Reason: plan.Safe, Message: "x" + strings.Repeat("é", 40000)}, 1).Message
	if len(long) > 32768 || !strings.HasSuffix(long, "é") {
		t.Errorf("a long message became %d bytes, ending %q", len(long), long[len(long)-2:])
	}
}

func TestDrainOptions(t *testing.T) {
	selector := func(key, value string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
	}
	rule := func(name string, behavior clusterv1.MachineDrainRuleDrainBehavior, machines ...clusterv1.MachineDrainRuleMachineSelector) clusterv1.MachineDrainRule {
		r := clusterv1.MachineDrainRule{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "fleet"}}
		r.Spec.Drain.Behavior, r.Spec.Machines = behavior, machines
		return r
	}
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"env": "prod"}}}
	m := server("m")
	m.Labels["disk"] = "ssd"
	m.Annotations = map[string]string{clusterv1.ExcludeWaitForNodeVolumeDetachAnnotation: ""}
	m.Spec.Deletion.NodeDrainTimeoutSeconds = ptr.To[int32](90)

	rules := []clusterv1.MachineDrainRule{
		rule("z-storage", "Drain"),
		rule("elsewhere", "Skip"),
		rule("needs-both", "Skip", clusterv1.MachineDrainRuleMachineSelector{Selector: selector("disk", "ssd"), ClusterSelector: selector("env", "test")}),
		rule("a-jobs", "WaitCompleted", clusterv1.MachineDrainRuleMachineSelector{ClusterSelector: selector("env", "prod")}, clusterv1.MachineDrainRuleMachineSelector{Selector: selector("disk", "hdd")}),
	}
	rules[0].Spec.Drain.Order = ptr.To[int32](100)
	rules[0].Spec.Pods = []clusterv1.MachineDrainRulePodSelector{{Selector: selector("app", "ceph"), NamespaceSelector: selector("team", "storage")}}
	rules[1].Namespace = "other"

	want := drain.ClusterAPI()
	want.SkipDetach, want.AbandonPodsAfter = true, 90*time.Second
	want.Rules = []drain.Rule{
		{Name: "a-jobs", Action: drain.WaitCompleted},
		{Name: "z-storage", Action: drain.Evict, Order: 100, Pods: []drain.PodMatch{{Selector: selector("app", "ceph"), NamespaceSelector: selector("team", "storage")}}},
	}
	got, err := capi.DrainOptions(cluster, &m, rules)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}

	for _, bad := range []clusterv1.MachineDrainRule{
		rule("bad", "Explode"),
		rule("bad", "Skip", clusterv1.MachineDrainRuleMachineSelector{Selector: selector("a b", "c")}),
	} {
		if _, err := capi.DrainOptions(cluster, &m, []clusterv1.MachineDrainRule{bad}); err == nil || !strings.Contains(err.Error(), "bad") {
			t.Errorf("%+v: got %v, want an error that names the rule", bad.Spec, err)
		}
	}
}
