# An autoscaling GPU cluster on AWS, for `ray up cluster.yaml`. docs/cluster.md says what to create first, and what to
# put in place of each REPLACE_ME. This file passes Ray's validation, but has not been run on a real cloud.
cluster_name: ordray
max_workers: 18  # the sum over the types
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a  # one zone, so that a trial's nodes are near each other
  cache_stopped_nodes: false  # spot instances cannot be stopped, only terminated

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver and the trials' drivers, and takes no training work
    node_config:
      InstanceType: r6i.2xlarge
      ImageId: &image ami-REPLACE_ME  # with NVIDIA driver 580 or later
      IamInstanceProfile: {Name: ordray-head}
      BlockDeviceMappings: &disk  # the throughput costs extra; by default a 54 GB oracle takes 7 minutes to write
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 500, VolumeType: gp3, Throughput: 1000, Iops: 4000}}
  cpus:  # for tokenising, which would otherwise start GPU nodes
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config: &worker
      InstanceType: m6i.4xlarge
      ImageId: *image
      IamInstanceProfile: {Name: ordray-worker}
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
  one-gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *worker
      InstanceType: g6e.2xlarge
  four-gpus:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config:
      <<: *worker
      InstanceType: g6e.12xlarge
  eight-gpus:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 96, GPU: 8}  # with all 192 declared, the autoscaler takes smaller nodes
    node_config:
      <<: *worker
      InstanceType: g6e.48xlarge

file_mounts:
  ~/ordray: .
rsync_exclude: ["**/.git", "**/.venv", /runs]
rsync_filter: [.gitignore]

setup_commands:
  # A new machine's own upgrade holds apt's locks for a while.
  - for _ in $(seq 60); do sudo apt-get update && break; sleep 10; done
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv python3-dev
  - python3 -m venv ~/venv && ~/venv/bin/pip install -c ~/ordray/constraints.txt -e ~/ordray
  - grep -q ORDRAY_STORAGE ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH ORDRAY_STORAGE=s3://REPLACE_ME/ordray' >> ~/.bashrc
  # Each node fetches the Hugging Face token with its own role, so it is in no file here, no command line and no log.
  - >-
    mkdir -p ~/.cache/huggingface && umask 077 &&
    aws ssm get-parameter --region us-west-2 --name /ordray/hf-token --with-decryption
    --query Parameter.Value --output text > ~/.cache/huggingface/token ||
    { rm -f ~/.cache/huggingface/token; echo 'No hub token is stored, so only public models can be read.'; }
head_setup_commands: []
worker_setup_commands: []

# Jobs start in the head's working folder. The dashboard is reached through `ray dashboard`'s SSH tunnel only.
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; cd ~/ordray && ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
