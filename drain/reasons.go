package drain

// Reason is a stable code for what a drain waits for, fit for a Kubernetes
// condition.
type Reason string

const (
	// ReasonUnmanagedPod means that no controller would replace the pod.
	ReasonUnmanagedPod Reason = "UnmanagedPod"
	// ReasonEmptyDirData means that eviction would delete the pod's emptyDir data.
	ReasonEmptyDirData Reason = "EmptyDirData"
	// ReasonDaemonSetPod means that [Options.RefuseDaemonSets] met a DaemonSet's pod.
	ReasonDaemonSetPod Reason = "DaemonSetPod"

	// ReasonBudgetExhausted means that a PodDisruptionBudget allows no disruption now.
	ReasonBudgetExhausted Reason = "BudgetExhausted"
	// ReasonBudgetStale means that a budget's status is behind its spec.
	ReasonBudgetStale Reason = "BudgetStale"
	// ReasonBudgetNeverAllows means that a budget would allow no disruption even
	// with all its pods healthy.
	ReasonBudgetNeverAllows Reason = "BudgetNeverAllows"
	// ReasonMultipleBudgets means that several budgets select the pod, which the
	// eviction API does not support.
	ReasonMultipleBudgets Reason = "MultipleBudgets"

	// ReasonEvictionPending means that the pod's eviction is yet to be accepted.
	ReasonEvictionPending Reason = "EvictionPending"
	// ReasonEvictionFailed means that an eviction failed in a way that may pass.
	ReasonEvictionFailed Reason = "EvictionFailed"
	// ReasonEvictionDenied means that authorization or admission forbids the eviction.
	ReasonEvictionDenied Reason = "EvictionDenied"
	// ReasonNamespaceTerminating means that the pod's namespace is being deleted
	// and accepts no evictions.
	ReasonNamespaceTerminating Reason = "NamespaceTerminating"

	// ReasonPodTerminating means that the pod is shutting down.
	ReasonPodTerminating Reason = "PodTerminating"
	// ReasonPodFinalizers means that only finalizers keep the pod.
	ReasonPodFinalizers Reason = "PodFinalizers"
	// ReasonPodNotCompleted means that a [WaitCompleted] pod is still running.
	ReasonPodNotCompleted Reason = "PodNotCompleted"
	// ReasonPodReturned means that the pod's owner keeps putting pods on the
	// cordoned Node.
	ReasonPodReturned Reason = "PodReturned"
	// ReasonKubeletUnreachable means that no kubelet confirms that pods have
	// stopped or releases their volumes.
	ReasonKubeletUnreachable Reason = "KubeletUnreachable"

	// ReasonVolumeAttached means that a volume is still attached to the Node.
	ReasonVolumeAttached Reason = "VolumeAttached"
	// ReasonUncordoned means that someone uncordoned the Node during Run.
	ReasonUncordoned Reason = "Uncordoned"
	// ReasonCannotObserve means that objects the drain follows cannot be read.
	ReasonCannotObserve Reason = "CannotObserve"
)

const orStopWaiting = "or stop waiting with --skip-wait-for-delete-timeout (SkipWaitForDeleteTimeout)."

var remedies = map[Reason]string{
	ReasonUnmanagedPod:         "Move or delete the pod, or allow its loss with --force (EvictUnmanaged).",
	ReasonEmptyDirData:         "Save the data, then allow its loss with --delete-emptydir-data (DeleteEmptyDirData).",
	ReasonDaemonSetPod:         "Leave such pods in place with --ignore-daemonsets (unset RefuseDaemonSets).",
	ReasonBudgetExhausted:      "Make the budget's other pods Ready, or give their replacements room on other Nodes.",
	ReasonBudgetStale:          "Check kube-controller-manager and the budget's events.",
	ReasonBudgetNeverAllows:    "Scale the workload up or relax the budget. --disable-eviction (DisableEviction) bypasses all budgets.",
	ReasonMultipleBudgets:      "Change the budgets' selectors so that one alone covers the pod.",
	ReasonEvictionPending:      "None needed.",
	ReasonEvictionFailed:       "It is retried. If it lasts, check the API server and its admission webhooks.",
	ReasonEvictionDenied:       "Grant the permission, or satisfy the admission policy, that the message names.",
	ReasonNamespaceTerminating: "The namespace controller deletes the pod. If it does not, read the namespace's conditions.",
	ReasonPodTerminating:       "If it outlives its grace period, check the kubelet, " + orStopWaiting,
	ReasonPodFinalizers:        "Repair the controller that owns the finalizer, " + orStopWaiting,
	ReasonPodNotCompleted:      "Let the pod finish, or delete it.",
	ReasonPodReturned:          "Remove the toleration of node.kubernetes.io/unschedulable, or the nodeName, from the owner's pod template.",
	ReasonKubeletUnreachable:   "Bring the kubelet back. If its host is off, say so (KubeletCutOff), " + orStopWaiting,
	ReasonVolumeAttached:       "Check the CSI driver and the VolumeAttachment. Destroying the host now may destroy the volume.",
	ReasonUncordoned:           "Find out who wants the Node back, then drain again.",
	ReasonCannotObserve:        "Check the connection to the API server and the permission that the message names.",
}
