# Ray's traffic and the batches are authenticated but not encrypted, so only our own pods may join.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: luminal-inside
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: luminal}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: luminal}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: luminal-api
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: luminal-gateway}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: https}]
