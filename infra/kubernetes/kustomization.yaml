# docs/operations.md names the three secrets that must exist first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: luminal
resources: [ray.yaml, gateways.yaml, network.yaml]

# Where you pushed the images. As it stands this name resolves nowhere, rather than to a stranger's.
images:
  - name: luminal-cloud
    newName: your-registry.invalid/luminal-cloud

configMapGenerator:
  - name: luminal
    literals:
      - LUMINAL_PUBLIC_URL=https://models.example.com
      - LUMINAL_STORE_URL=s3://your-bucket
      # A GPU's machine starts with its first request. No maximum may exceed its group's in ray.yaml.
      - 'LUMINAL_MIN_EXECUTORS={"cpu": 1, "l4": 0, "h100": 0}'
      - 'LUMINAL_MAX_EXECUTORS={"cpu": 16, "l4": 8, "h100": 8}'
      - LUMINAL_QUEUE_TIMEOUT_SECONDS=600
