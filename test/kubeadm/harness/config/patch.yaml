spec:
  containers:
    - name: {{.Name}}
      imagePullPolicy: Never
      volumeMounts:
        {{- range $inside, $_ := .Folders}}
        - {name: harness-{{base $inside}}, mountPath: {{$inside}}, readOnly: true}
        {{- end}}
  volumes:
    {{- range $inside, $outside := .Folders}}
    - {name: harness-{{base $inside}}, hostPath: {path: {{$outside}}}}
    {{- end}}
