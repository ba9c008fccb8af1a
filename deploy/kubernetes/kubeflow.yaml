# Kubeflow's PET_* variables give ptlaunch the nodes, as they do torchrun.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: train}
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: ExitCode
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: your-training-image
              command: [/opt/ptlaunch/bin/ptlaunch, --max-restarts=3]
              args: [train.py]
              resources:
                limits: {nvidia.com/gpu: 8}
    Worker:
      replicas: 1
      restartPolicy: ExitCode
      template: *pod
