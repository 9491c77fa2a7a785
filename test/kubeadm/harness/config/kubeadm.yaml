apiVersion: kubeadm.k8s.io/v1beta4
patches: {directory: {{.PatchDir}}}
timeouts: {etcdAPICall: {{.EtcdTimeout}}}
nodeRegistration:
  name: {{.Name}}
  criSocket: unix:///run/containerd/containerd.sock
  taints: []
  kubeletExtraArgs:
    - {name: node-ip, value: {{.Address}}}
# The preflight phase inspects the machine's kernel, and pulls images.
{{- if .Joins}}
skipPhases: [preflight]
kind: JoinConfiguration
discovery:
  file: {kubeConfigPath: {{.Kubeconfig}}}
controlPlane:
  localAPIEndpoint: {advertiseAddress: {{.Address}}}
{{- else}}
skipPhases: [preflight, addon, show-join-command]
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: {{.Address}}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: {{.Version}}
controlPlaneEndpoint: {{.Endpoint}}
encryptionAlgorithm: ECDSA-P256
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
resolvConf: /etc/resolv.conf
# A host has no cgroup controllers. kubeadm would drop an empty list.
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
# The machine is taken as it is.
protectKernelDefaults: true
makeIPTablesUtilChains: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: {{.MaxOpenFiles}}
imageGCHighThresholdPercent: 100
evictionHard:
  imagefs.available: 0%
  nodefs.available: 0%
  nodefs.inodesFree: 0%
{{- end}}
