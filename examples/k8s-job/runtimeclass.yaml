# The handler is the runtime's name in each node's containerd configuration.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: lockrun
handler: lockrun
