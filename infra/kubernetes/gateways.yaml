apiVersion: apps/v1
kind: Deployment
metadata:
  name: luminal-gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: luminal-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: luminal-gateway, app.kubernetes.io/part-of: luminal}
    spec:
      enableServiceLinks: false  # A service named luminal would set LUMINAL_PORT.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: luminal-gateway}
      containers:
        - name: gateway
          image: luminal-cloud:0.1.0
          args: [luminal-gateway]
          envFrom:
            - configMapRef: {name: luminal}
            - secretRef: {name: luminal-nodes}
            - secretRef: {name: luminal-gateways}
          env:
            - {name: LUMINAL_RAY_ADDRESS, value: "luminal-head-svc:6379"}
            - {name: LUMINAL_TLS_CERT, value: /etc/luminal/tls.crt}
            - {name: LUMINAL_TLS_KEY, value: /etc/luminal/tls.key}
          ports: [{name: https, containerPort: 8443}]
          startupProbe:
            httpGet: {path: /health, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /ready, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 6  # Requests can wait while a pool's only executor is replaced.
          livenessProbe:
            httpGet: {path: /health, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:  # Until load balancers have heard that it is leaving.
              exec: {command: [sleep, "10"]}
          resources:
            requests: {cpu: 2, memory: 4Gi, ephemeral-storage: 100Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/luminal, readOnly: true}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: tls
          secret: {secretName: luminal-tls, defaultMode: 288}  # 0440
        - name: shared-memory
          emptyDir: {medium: Memory}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: luminal-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: luminal-gateway}
---
apiVersion: v1
kind: Service
metadata:
  name: luminal-gateway
spec:
  type: LoadBalancer
  selector: {app.kubernetes.io/name: luminal-gateway}
  ports: [{name: https, port: 443, targetPort: https}]
---
# An address for each gateway, ready or not, for Prometheus to find by DNS.
apiVersion: v1
kind: Service
metadata:
  name: luminal-gateways
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: luminal-gateway}
  ports: [{name: https, port: 8443, targetPort: https}]
