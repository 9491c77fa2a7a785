apiVersion: apps/v1
kind: Deployment
metadata:
  name: offramp-reconciler
  namespace: offramp-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: offramp-reconciler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: offramp-reconciler
    spec:
      serviceAccountName: offramp-reconciler
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      # A management cluster may manage itself, and one replica's Node may be the one to go.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: offramp-reconciler
      tolerations:
        - key: node-role.kubernetes.io/control-plane
          effect: NoSchedule
      containers:
        - name: reconciler
          image: offramp-reconciler
          ports:
            - name: metrics
              containerPort: 8080
            - name: health
              containerPort: 8081
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
          readinessProbe:
            httpGet:
              path: /readyz
              port: health
          resources:
            requests:
              cpu: 50m
              # Each cluster adds a few MiB; BenchmarkFleet measures it.
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: offramp-reconciler-metrics
  namespace: offramp-system
spec:
  selector:
    app.kubernetes.io/name: offramp-reconciler
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
