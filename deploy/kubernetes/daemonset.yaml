apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: flintwire-shuffle
spec:
  selector:
    matchLabels: {app: flintwire-shuffle}
  template:
    metadata:
      labels: {app: flintwire-shuffle}
    spec:
      # An executor looks for the service at its own address.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      # Spark's images run as this user. It must own both directories on each node.
      securityContext: {runAsUser: 185, runAsNonRoot: true}
      containers:
        - name: shuffle
          image: flintwire
          args:
            - shuffle-service
            - --listen=0.0.0.0
            - --http=0.0.0.0:7338
            - --root=/mnt/spark
            - --state-dir=/var/lib/flintwire
            # Nothing else deletes executors' files here. This logs what a retention time of a day
            # would delete; take out the second line to let it.
            - --conf=spark.flintwire.shuffle.retention=24h
            - --conf=spark.flintwire.shuffle.retention.dryRun=true
            - --verbose
          ports:
            - {name: shuffle, containerPort: 7337}
            - {name: http, containerPort: 7338}
          readinessProbe:
            httpGet: {path: /ready, port: http}
          # No limit on memory, since the page cache of the files that it reads would count.
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: local, mountPath: /mnt/spark}
            - {name: state, mountPath: /var/lib/flintwire}
      volumes:
        - {name: local, hostPath: {path: /mnt/spark, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/flintwire, type: Directory}}
