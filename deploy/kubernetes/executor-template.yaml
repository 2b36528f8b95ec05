# For spark.kubernetes.executor.podTemplateFile.
apiVersion: v1
kind: Pod
metadata:
  name: executor  # Spark replaces it.
spec:
  # An executor looks for the service at its own address.
  hostNetwork: true
  # Otherwise a pod on the host's network cannot resolve the driver's name.
  dnsPolicy: ClusterFirstWithHostNet
  containers:
    - name: spark-kubernetes-executor
      volumeMounts:
        # Spark keeps shuffle files only in volumes whose names start with spark-local-dir-.
        # The path must be the one at which the service sees them.
        - {name: spark-local-dir-1, mountPath: /mnt/spark}
  volumes:
    - {name: spark-local-dir-1, hostPath: {path: /mnt/spark, type: Directory}}
