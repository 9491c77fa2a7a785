# Build and push the image (see ../Dockerfile), name it below, and then:
#   kubectl apply -k examples/reconciler/deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - deployment.yaml
images:
  - name: offramp-reconciler
    newName: offramp-reconciler
    newTag: dev
