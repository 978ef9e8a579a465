# Pods run by Dask's Kubernetes operator, which must be installed. Nothing is exposed outside the
# Kubernetes cluster, but there is no TLS inside it: keep other pods out with a NetworkPolicy.
# The resource is checked by tests, but has never been run on a real Kubernetes.
kind: kubernetes
workers: 8
threads: 4      # per worker
memory: 16GB    # per worker
timeout: 10m
options:
  image: registry.example.org/dmvf:latest    # your own, with the driver's versions of Python and dmvf
  namespace: dmvf
  # env:        # refer to Secrets, since plain values can be read from the resource
  #   - name: AWS_SECRET_ACCESS_KEY
  #     valueFrom: {secretKeyRef: {name: s3, key: secret-access-key}}
  # volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
  # volume_mounts: [{name: data, mountPath: /data}]
