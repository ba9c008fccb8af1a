# For tests/rigs/kube.
name: ptlaunch-kubernetes
channels: [conda-forge, nodefaults]
dependencies:
  - kubernetes-server=1.34
  - kubernetes-node=1.34
  - kubernetes-client=1.34
  - etcd=3
  - coredns=1
