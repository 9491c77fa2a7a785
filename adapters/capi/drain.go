package capi

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/offramp/offramp/drain"
)

// DrainOptions returns the options under which a drain treats a Machine's Node as
// the Machine controller would: its timeouts, its exclusions, and those of rules
// that apply to it. It is for a controller that drains by itself; at a
// pre-terminate hook, Cluster API has drained already.
func DrainOptions(cluster *clusterv1.Cluster, machine *clusterv1.Machine, rules []clusterv1.MachineDrainRule) (drain.Options, error) {
	options := drain.ClusterAPI()
	options.SkipEviction = metav1.HasAnnotation(machine.ObjectMeta, clusterv1.ExcludeNodeDrainingAnnotation)
	options.SkipDetach = metav1.HasAnnotation(machine.ObjectMeta, clusterv1.ExcludeWaitForNodeVolumeDetachAnnotation)
	options.AbandonPodsAfter = duration(machine.Spec.Deletion.NodeDrainTimeoutSeconds)
	options.AbandonVolumesAfter = duration(machine.Spec.Deletion.NodeVolumeDetachTimeoutSeconds)

	for i := range rules {
		rule := &rules[i]
		if rule.Namespace != machine.Namespace {
			continue
		}
		applies, err := appliesTo(rule, cluster, machine)
		if err != nil {
			return drain.Options{}, fmt.Errorf("MachineDrainRule %s: %w", rule.Name, err)
		}
		if applies {
			options.Rules = append(options.Rules, drainRule(rule))
		}
	}
	slices.SortFunc(options.Rules, func(a, b drain.Rule) int { return cmp.Compare(a.Name, b.Name) })
	if err := options.Validate(); err != nil {
		return drain.Options{}, err
	}
	return options, nil
}

func duration(seconds *int32) time.Duration {
	return time.Duration(max(ptr.Deref(seconds, 0), 0)) * time.Second
}

func appliesTo(rule *clusterv1.MachineDrainRule, cluster *clusterv1.Cluster, machine *clusterv1.Machine) (bool, error) {
	applies := len(rule.Spec.Machines) == 0
	for _, s := range rule.Spec.Machines {
		machines, err := metav1.LabelSelectorAsSelector(cmp.Or(s.Selector, &metav1.LabelSelector{}))
		if err != nil {
			return false, fmt.Errorf("selector: %w", err)
		}
		clusters, err := metav1.LabelSelectorAsSelector(cmp.Or(s.ClusterSelector, &metav1.LabelSelector{}))
		if err != nil {
			return false, fmt.Errorf("clusterSelector: %w", err)
		}
		if machines.Matches(labels.Set(machine.Labels)) && clusters.Matches(labels.Set(cluster.Labels)) {
			applies = true
		}
	}
	return applies, nil
}

func drainRule(rule *clusterv1.MachineDrainRule) drain.Rule {
	// Skip and WaitCompleted have the same names in both.
	converted := drain.Rule{Name: rule.Name, Action: drain.Action(rule.Spec.Drain.Behavior)}
	if rule.Spec.Drain.Behavior == clusterv1.MachineDrainRuleDrainBehaviorDrain {
		converted.Action, converted.Order = drain.Evict, ptr.Deref(rule.Spec.Drain.Order, 0)
	}
	for _, s := range rule.Spec.Pods {
		converted.Pods = append(converted.Pods, drain.PodMatch(s))
	}
	return converted
}
