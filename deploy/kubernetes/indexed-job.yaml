# Two pods that train together. If either is lost, the other waits in its container for the replacement.
# The image needs PyTorch, your script and ptlaunch; init-container.yaml does without the last.
apiVersion: v1
kind: Service
metadata: {name: train}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 6
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # A pod that was killed or stopped is replaced. Any other code is the job's own verdict, which
      # comes after ptlaunch has used its restarts.
      - action: FailJob
        onExitCodes: {containerName: train, operator: NotIn, values: [137, 143]}
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      terminationGracePeriodSeconds: 45 # More than --shutdown-timeout.
      containers:
        - name: train
          image: your-training-image
          command: [/opt/ptlaunch/bin/ptlaunch, --nnodes=2, --master-addr=train-0.train, --max-restarts=3]
          args: [train.py]
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
      volumes: [{name: shm, emptyDir: {medium: Memory}}]
