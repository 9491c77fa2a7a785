spec:
  containers:
    - name: {{.Name}}
      imagePullPolicy: Never
      # As patient as kubeadm's, which would take 10 or 20 s to notice that the program is up.
      startupProbe: {initialDelaySeconds: 0, periodSeconds: 1, failureThreshold: 240}
      volumeMounts:
        {{- range $inside, $_ := .Folders}}
        - {name: harness-{{base $inside}}, mountPath: {{$inside}}, readOnly: true}
        {{- end}}
  volumes:
    {{- range $inside, $outside := .Folders}}
    - {name: harness-{{base $inside}}, hostPath: {path: {{$outside}}}}
    {{- end}}
