# One sweep on an autoscaling KubeRay cluster that is deleted after it: `kubectl apply -f docs/rayjob.yaml`.
# cluster.md says what to put in place of each REPLACE_ME. This file has not been run on a real cluster.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ordray-sweep
spec:
  entrypoint: >-
    ordray sweep 'cluster.can_add=[{cpus: 32, gpus: 4, count: 8, gpu_memory_gb: 47}]' table1_llama
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # a new cluster continues the sweep from what is in storage
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}  # Ray's head does not start without one; KubeRay 1.5.1 and later make it
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: &image REPLACE_ME/ordray:latest
              env: &env
                - {name: ORDRAY_STORAGE, value: "s3://REPLACE_ME/ordray"}
                - name: HF_TOKEN
                  valueFrom: {secretKeyRef: {name: ordray, key: hf-token}}
              envFrom: &credentials
                - secretRef: {name: ordray-storage}
              resources:
                limits: {cpu: "8", memory: 64Gi, ephemeral-storage: 50Gi}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *env
                envFrom: *credentials
                resources:
                  # The disk holds the models, of which the oracle is 54 GB, and files on their way to storage.
                  limits: {cpu: "32", memory: 256Gi, ephemeral-storage: 200Gi, nvidia.com/gpu: "4"}
