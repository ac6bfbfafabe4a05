# The image for docs/rayjob.yaml. torch's wheel brings CUDA's libraries, and the node has the driver: 580 or later.
FROM python:3.11-slim-bookworm
# GKE mounts the driver's libraries here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# KubeRay's probes call wget, and Triton compiles with gcc.
RUN apt-get update && apt-get install -y --no-install-recommends wget g++ && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md LICENSE /ordray/
COPY ordray /ordray/ordray
RUN pip install --no-cache-dir -c /ordray/constraints.txt /ordray
