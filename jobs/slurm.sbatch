#!/bin/bash
# Any ordray command on Slurm, with Ray on the job's nodes. Activate ordray's environment, then for example:
#   sbatch --nodes=2 --cpus-per-task=32 --gpus-per-node=4 --time=4:00:00 jobs/slurm.sbatch sweep quickstart data.path=FILE
# Five minutes before the time limit, training saves a checkpoint and the job is queued again.
#SBATCH --job-name=ordray
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

# Ray refuses whoever lacks this job's token, which is in no file and on no command line.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex())')
RAY_GCS_SERVER_PORT=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_GCS_SERVER_PORT
export RAY_USAGE_STATS_ENABLED=0 RAY_enable_metrics_collection=0  # the metrics' port would ask for no token

# There is one task a node, and it gets all of the job's GPUs there.
[ -z "${SLURM_GPUS_PER_TASK:-}" ] || export SLURM_GRES=gpu:$SLURM_GPUS_ON_NODE
unset SLURM_GPUS_PER_TASK SLURM_GPU_BIND SLURM_TRES_PER_TASK SLURM_TRES_BIND

# The head is at the address under which the second node sees this one. A single node stays on loopback.
export ORDRAY_HEAD_IP=127.0.0.1
if [ "$SLURM_JOB_NUM_NODES" -gt 1 ]; then
    ORDRAY_HEAD_IP=$(env -u SLURM_GPUS srun --nodes=1 --ntasks=1 --relative=1 --gres=none --export=ALL \
        printenv SLURM_LAUNCH_NODE_IPADDR)
fi
[ "$ORDRAY_HEAD_IP" != 127.0.0.1 ] || export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0

# This shell is signalled only when Slurm itself ends the job, as after `scancel`.
may_requeue=true
trap 'may_requeue=false' TERM

status=0
srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --whole --export=ALL \
    --kill-on-bad-exit=0 --wait=0 python -P -m ordray.cluster.runtime.slurm "$@" || status=$?

# 130 and 143 mean interrupted. The count ends a job whose time limit is too short to make any progress.
if ((status == 130 || status == 143)) && $may_requeue && ((${SLURM_RESTART_COUNT:-0} < 20)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
