package drain

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/offramp/offramp/internal/kube"
)

// drainLabel is Cluster API's pod label. Its values "skip" and "wait-completed"
// outrank [Options.Rules].
const drainLabel = kube.DrainLabel

// Action is what a drain does with a pod.
type Action string

const (
	// Evict evicts the pod and waits until it is gone.
	Evict Action = "Evict"
	// Skip leaves the pod on the Node.
	Skip Action = "Skip"
	// WaitCompleted waits until the pod has finished or is gone.
	WaitCompleted Action = "WaitCompleted"
	// Refuse stops every eviction, because the options do not allow this
	// pod's. A Rule cannot ask for it.
	Refuse Action = "Refuse"
)

// Rule says how to drain the pods that it matches. It is a MachineDrainRule
// without the Machine selectors; sort those by name to get Cluster API's
// precedence.
type Rule struct {
	// Name appears in reports.
	Name string
	// Action is Evict (the default), Skip or WaitCompleted.
	Action Action
	// Order groups evictions: a group starts when all lower ones are gone. Pods
	// that match no rule, and those that are waited for, have order 0.
	Order int32
	// Pods are alternatives. A Rule with none matches every pod.
	Pods []PodMatch
}

// PodMatch matches pods that satisfy both selectors. A nil or empty selector
// matches everything.
type PodMatch struct {
	Selector          *metav1.LabelSelector
	NamespaceSelector *metav1.LabelSelector
}

type rule struct {
	Rule
	matches []podMatch
}

type podMatch struct{ pod, namespace labels.Selector }

func (r Rule) compile() (rule, error) {
	r.Action = cmp.Or(r.Action, Evict)
	switch {
	case !slices.Contains([]Action{Evict, Skip, WaitCompleted}, r.Action):
		return rule{}, fmt.Errorf("action %q is not %s, %s or %s", r.Action, Evict, Skip, WaitCompleted)
	case r.Action != Evict && r.Order != 0:
		return rule{}, fmt.Errorf("action %s takes no order", r.Action)
	}
	compiled := rule{Rule: r}
	for _, m := range r.Pods {
		pod, err := metav1.LabelSelectorAsSelector(cmp.Or(m.Selector, &metav1.LabelSelector{}))
		if err != nil {
			return rule{}, fmt.Errorf("pod selector: %w", err)
		}
		namespace, err := metav1.LabelSelectorAsSelector(cmp.Or(m.NamespaceSelector, &metav1.LabelSelector{}))
		if err != nil {
			return rule{}, fmt.Errorf("namespace selector: %w", err)
		}
		compiled.matches = append(compiled.matches, podMatch{pod, namespace})
	}
	return compiled, nil
}

func (r rule) applies(pod, namespace labels.Set) bool {
	return len(r.matches) == 0 || slices.ContainsFunc(r.matches, func(m podMatch) bool {
		return m.pod.Matches(pod) && m.namespace.Matches(namespace)
	})
}

func (r rule) selectsNamespaces() bool {
	return slices.ContainsFunc(r.matches, func(m podMatch) bool { return !m.namespace.Empty() })
}
