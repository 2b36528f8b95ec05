apiVersion: v1
kind: Namespace
metadata:
  name: flintwire
  # For hostNetwork and hostPath.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: flintwire-shuffle, namespace: flintwire}
---
# In every namespace: a live pod that the service could not see would not protect its application.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: flintwire-shuffle}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: flintwire-shuffle}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flintwire-shuffle}
subjects:
  - {kind: ServiceAccount, name: flintwire-shuffle, namespace: flintwire}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: flintwire-shuffle, namespace: flintwire}
spec:
  selector:
    matchLabels: {app: flintwire-shuffle}
  # The new pod starts beside the old one, and takes the port and the state over from it.
  updateStrategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # Until then the old pod answers the new one's probes. A new pod that exits must not count as ready.
  minReadySeconds: 15
  template:
    metadata:
      labels: {app: flintwire-shuffle}
    spec:
      # An executor looks for the service at its own address.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      serviceAccountName: flintwire-shuffle
      # Every node that can get an executor needs the service, and must not evict it.
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      # For a pod that has been replaced to finish its connections.
      terminationGracePeriodSeconds: 600
      # Spark's images run as this user. It must own both directories on each node.
      securityContext:
        runAsUser: 185
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        # No ports are declared: they would become host ports, which two pods cannot share.
        - name: shuffle
          image: flintwire:0.1.0
          args:
            - shuffle-service
            - --listen=0.0.0.0
            - --http=0.0.0.0:7338
            - --root=/mnt/spark
            - --state-dir=/var/lib/flintwire
            - --container
            - --kubernetes
            # For applications whose pods do not tell whether they have ended.
            - --conf=spark.flintwire.shuffle.retention=24h
            - --verbose
          readinessProbe:
            httpGet: {path: /ready, port: 7338}
            initialDelaySeconds: 5
          # Fails only if the process has stopped answering. /health and /ready also fail for
          # disks, which a restart does not mend.
          livenessProbe:
            httpGet: {path: /metrics, port: 7338}
            initialDelaySeconds: 60
            periodSeconds: 30
            timeoutSeconds: 10
          # No limit on memory, since the page cache of the files that it reads would count.
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # So that it sees a disk which is mounted later.
            - {name: local, mountPath: /mnt/spark, mountPropagation: HostToContainer}
            - {name: state, mountPath: /var/lib/flintwire}
      volumes:
        - {name: local, hostPath: {path: /mnt/spark, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/flintwire, type: Directory}}
