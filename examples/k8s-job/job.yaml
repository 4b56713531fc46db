# submit fills in the name, and makes the ConfigMap.
apiVersion: batch/v1
kind: Job
metadata:
  name: JOB_NAME
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 1800
  template:
    metadata:
      annotations:
        # The two TCP keys need Linux 6.7 on the node. An older one refuses the pod.
        run.lockrun.policy: |
          read = ["/"]
          write = ["/work", "/tmp"]
          connect-tcp = [443]
          bind-tcp = []
    spec:
      runtimeClassName: lockrun
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: commands
          image: busybox:1.36
          workingDir: /work
          command: [sh, -ec, "tar -xzof /input/checkout.tar.gz; exec sh -ex /input/commands"]
          resources:
            limits: {memory: 256Mi, cpu: 500m}
            requests: {cpu: 100m}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: input, mountPath: /input}
            - {name: work, mountPath: /work}
      volumes:
        - name: input
          configMap: {name: JOB_NAME}
        - name: work
          emptyDir: {sizeLimit: 1Gi}
