# For KubeRay 1.5 or newer. The image turns token authentication on and usage reports off.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: luminal
spec:
  rayVersion: 2.61.0
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 60  # Of a node, once its executor has gone.
    # Not by envFrom, which KubeRay does not pass on to a worker's init container.
    env: &token
      - name: RAY_AUTH_TOKEN
        valueFrom:
          secretKeyRef: {name: luminal-nodes, key: RAY_AUTH_TOKEN}
    securityContext: &unprivileged
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}

  headGroupSpec:
    resources: {CPU: "0"}
    rayStartParams: &start {object-store-memory: "536870912"}
    template:
      metadata: &part-of-luminal
        labels: {app.kubernetes.io/part-of: luminal}
      spec:
        restartPolicy: Never  # The autoscaler wants one Ray node for each pod, ever.
        enableServiceLinks: false
        securityContext: &non-root
          runAsNonRoot: true
          fsGroup: 1000
          seccompProfile: {type: RuntimeDefault}
        containers:
          - &node
            name: ray
            image: luminal-cloud:0.1.0
            env: *token
            envFrom: [{secretRef: {name: luminal-nodes}}]
            securityContext: *unprivileged
            resources:
              limits: {cpu: 2, memory: 8Gi}

  workerGroupSpecs:
    # A node with one of Ray's CPUs holds one executor, whose threads use all of its cores.
    - groupName: cpu
      minReplicas: 1
      maxReplicas: 16
      resources: {CPU: "1"}
      rayStartParams: *start
      template:
        metadata: *part-of-luminal
        spec:
          <<: &worker
            restartPolicy: Never
            enableServiceLinks: false
            automountServiceAccountToken: false
            securityContext: *non-root
          containers:
            - <<: *node
              resources:
                limits: {cpu: 8, memory: 32Gi, ephemeral-storage: 100Gi}

    # For another type, copy a group and change its name, resource, label and node selector.
    # It has none of Ray's CPUs, or a CPU executor could keep its machine from being given back.
    - groupName: l4
      minReplicas: 0
      maxReplicas: 8
      resources: {CPU: "0", "accelerator_type:L4": "1"}
      labels: {ray.io/accelerator-type: L4}
      rayStartParams: *start
      template:
        metadata: *part-of-luminal
        spec:
          <<: *worker
          nodeSelector: {nvidia.com/gpu.product: NVIDIA-L4}
          tolerations: &on-gpus [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - <<: *node
              image: luminal-cloud:0.1.0-cuda
              resources:
                limits: {cpu: 6, memory: 24Gi, ephemeral-storage: 100Gi, nvidia.com/gpu: 1}

    - groupName: h100
      minReplicas: 0
      maxReplicas: 8
      resources: {CPU: "0", "accelerator_type:H100": "1"}
      labels: {ray.io/accelerator-type: H100}
      rayStartParams: *start
      template:
        metadata: *part-of-luminal
        spec:
          <<: *worker
          nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
          tolerations: *on-gpus
          containers:
            - <<: *node
              image: luminal-cloud:0.1.0-cuda
              resources:
                limits: {cpu: 12, memory: 128Gi, ephemeral-storage: 250Gi, nvidia.com/gpu: 1}
