# A Ray cluster on AWS that scales from no GPUs to 16, on spot instances. Set `image` and `ImageId`, then:
#   ray up cluster/deploy/autoscaler.yaml
#   ray dashboard cluster/deploy/autoscaler.yaml
#   contrast-icl submit JOB --address http://127.0.0.1:8265 --out s3://BUCKET/RUN
cluster_name: contrast-icl
max_workers: 4
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu
docker:
  image: YOUR-REGISTRY/contrast-icl
  container_name: contrast-icl
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # The head holds the driver and no model.
    node_config:
      InstanceType: m6i.xlarge
      # It needs Docker, NVIDIA's container toolkit and driver 580 or newer; Ray's default has CUDA 11.2.
      # This prints the id of Amazon's newest Deep Learning Base image, whose release notes name its driver:
      #   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text \
      #     --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: &ami YOUR-AMI-ID
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}
  gpus:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6e.12xlarge  # Four L40S of 48 GB. The writer of `imdb-counterfactuals` needs 40.
      ImageId: *ami
      IamInstanceProfile: {Name: ray-autoscaler-v1}  # The role that Ray makes for the head, which may use S3.
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
setup_commands: []  # The image has everything.
head_setup_commands: []
