# A KubeRay RayJob that scales to 8 GPUs, runs one job and removes its cluster.
# Set the image, and make a ReadWriteMany claim named contrast-icl. Then: kubectl apply -f rayjob.yaml
# The GPU nodes need NVIDIA's driver 580 or newer.
# HF_TOKEN and other credentials come from a secret named contrast-icl, if there is one.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: contrast-icl
spec:
  entrypoint: contrast-icl run paper-table6 --out /shared/table6 --address auto
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # Each new try resumes from /shared.
  rayClusterSpec:
    rayVersion: "2.61.0"  # As in the image.
    authOptions:
      mode: token  # A head refuses to start without a token.
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2  # It tells the job how far the cluster can scale.
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # The head holds the driver and no model.
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: &image YOUR-REGISTRY/contrast-icl
              resources:
                limits: {cpu: "4", memory: 16Gi}
              env: &env
                - {name: HF_HOME, value: /shared/huggingface}
              envFrom: &secret
                - secretRef: {name: contrast-icl, optional: true}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: contrast-icl}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "16", memory: 96Gi, nvidia.com/gpu: "2"}
                env: *env
                envFrom: *secret
                volumeMounts: *mounts
            volumes: *volumes
