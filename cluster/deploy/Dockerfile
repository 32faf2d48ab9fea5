# One image for the head and the GPU workers. From the repository's root:
#   docker build -f cluster/deploy/Dockerfile -t contrast-icl .
# PyTorch's and vLLM's wheels bring CUDA's libraries, and the host brings the driver: 580 or newer.
FROM python:3.12-bookworm

# KubeRay's probes call wget, and Ray's autoscaler copies files with rsync.
RUN apt-get update && apt-get install -y --no-install-recommends rsync wget && rm -rf /var/lib/apt/lists/*
COPY requirements-gpu.txt /opt/
RUN pip install --no-cache-dir -r /opt/requirements-gpu.txt
COPY . /opt/contrast-icl
RUN pip install --no-cache-dir -c /opt/requirements-gpu.txt "/opt/contrast-icl[gpu]"

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1
CMD ["contrast-icl", "--help"]
