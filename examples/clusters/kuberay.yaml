# A Ray cluster of four GPU pods, and a job that trains on it. It needs:
#   - the KubeRay operator, 1.7 or later
#   - an image with bash, a C compiler and agentgym[train,ray], in place of registry.example.com/agentgym
#   - a ReadWriteMany volume claim called agentgym-runs
#
# To checkpoint full weights, a GPU pod needs 12 bytes of memory for each: raise its limit for 7B.
# With --resume, a run that has no checkpoint yet starts anew.
#
#   kubectl apply -f kuberay.yaml
#   kubectl logs -f job/agentgym-train
#   kubectl delete job agentgym-train --cascade=foreground   # saves and stops; apply again to go on
#   kubectl delete -f kuberay.yaml                           # frees the GPUs
#
# It is no RayJob, as that needs Ray's dashboard and gives a stopped run only seconds to save.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: agentgym
spec:
  rayVersion: "2.61.0" # As in the image.
  authOptions:
    mode: token # KubeRay puts one in a secret with the cluster's name.
  headGroupSpec:
    rayStartParams: {}
    template:
      metadata:
        annotations:
          ray.io/overwrite-container-cmd: "true"
      spec:
        containers:
          - name: head
            image: registry.example.com/agentgym
            command: [python, -m, agentgym_train.cluster.start]
            args: [--head, --port=6379, --num-cpus=0, --num-gpus=0, --block]
            ports:
              - { name: gcs-server, containerPort: 6379 }
            # KubeRay's own probes ask a server that only ray[default] has.
            readinessProbe: { tcpSocket: { port: 6379 } }
            livenessProbe: { tcpSocket: { port: 6379 }, initialDelaySeconds: 60, failureThreshold: 12 }
            resources:
              limits: { cpu: "2", memory: 8Gi }
  workerGroupSpecs:
    - groupName: gpu
      replicas: 4
      minReplicas: 4
      maxReplicas: 4
      rayStartParams:
        node-manager-port: "6380"
      template:
        spec:
          containers:
            - name: node
              image: registry.example.com/agentgym
              env:
                - { name: HF_HOME, value: /runs/huggingface }
              readinessProbe: { tcpSocket: { port: 6380 } }
              livenessProbe: { tcpSocket: { port: 6380 }, initialDelaySeconds: 60, failureThreshold: 12 }
              resources:
                limits: { cpu: "8", memory: 64Gi, nvidia.com/gpu: "1" }
              volumeMounts:
                - { name: runs, mountPath: /runs }
                - { name: shared-mem, mountPath: /dev/shm }
          volumes:
            - { name: runs, persistentVolumeClaim: { claimName: agentgym-runs } }
            - { name: shared-mem, emptyDir: { medium: Memory } }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: agentgym-train
spec:
  # An evicted trainer saves, and a new one goes on. Any other failure is for you to look at.
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{ type: DisruptionTarget, status: "True" }]
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 600 # For an update and a checkpoint.
      containers:
        - name: trainer
          image: registry.example.com/agentgym
          workingDir: /runs
          command: [bash, -c]
          # The trainer has to run on a node of the cluster, so its pod joins as one with no room.
          args:
            - |
              until python -m agentgym_train.cluster.start --address="$HEAD" --num-cpus=0 --num-gpus=0
              do sleep 5; done
              exec agentgym train quickstart cluster.address="$HEAD" cluster.nodes=6 \
                cluster.ranks=2 cluster.workers=2 cluster.cpus=8 cluster.wait_seconds=900 \
                --out /runs/quickstart --resume
          env:
            - { name: HEAD, value: "agentgym-head-svc:6379" }
            - { name: HF_HOME, value: /runs/huggingface }
            - { name: RAY_AUTH_MODE, value: token }
            - name: RAY_AUTH_TOKEN
              valueFrom: { secretKeyRef: { name: agentgym, key: auth_token } }
          resources:
            limits: { cpu: "2", memory: 16Gi }
          volumeMounts:
            - { name: runs, mountPath: /runs }
            - { name: shared-memory, mountPath: /dev/shm }
      volumes:
        - { name: runs, persistentVolumeClaim: { claimName: agentgym-runs } }
        - { name: shared-memory, emptyDir: { medium: Memory } }
