# A coordinator daemon. First: kubectl create secret generic ptlaunch --from-literal=token=...
# Jobs join with --coordinator ptlaunch-coordinator:29400 --rdzv-id NAME, and PTLAUNCH_TOKEN from that secret.
apiVersion: v1
kind: Service
metadata: {name: ptlaunch-coordinator}
spec:
  clusterIP: None
  selector: {app: ptlaunch-coordinator}
  ports: [{name: grpc, port: 29400}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ptlaunch-coordinator}
spec:
  replicas: 1
  strategy: {type: Recreate} # Two at once would each get some of a job's nodes.
  selector:
    matchLabels: {app: ptlaunch-coordinator}
  template:
    metadata:
      labels: {app: ptlaunch-coordinator}
    spec:
      containers:
        - name: coordinator
          image: ptlaunch # From deploy/Dockerfile.
          command: [/opt/ptlaunch/bin/ptlaunch, coordinator, "--listen=:29400"]
          env:
            - name: PTLAUNCH_TOKEN
              valueFrom: {secretKeyRef: {name: ptlaunch, key: token}}
          readinessProbe: {grpc: {port: 29400}, periodSeconds: 2}
          livenessProbe: {grpc: {port: 29400}, timeoutSeconds: 10}
