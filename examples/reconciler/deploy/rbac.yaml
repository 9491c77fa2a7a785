apiVersion: v1
kind: Namespace
metadata:
  name: offramp-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: offramp-reconciler
  namespace: offramp-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offramp-reconciler
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [list, watch]
  # The hook.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list, watch, patch]
  # The condition.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines/status]
    verbs: [patch]
  # Whether the control plane is being deleted.
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get]
  # CLUSTER-kubeconfig, CLUSTER-etcd and CLUSTER-apiserver-etcd-client.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # Each cluster's record.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update]
  # The Lease that the record takes over from, and the leader election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
# With --namespace, bind the role with a RoleBinding there and one in offramp-system.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: offramp-reconciler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: offramp-reconciler
subjects:
  - kind: ServiceAccount
    name: offramp-reconciler
    namespace: offramp-system
