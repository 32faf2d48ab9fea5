"""Files for Docker, KubeRay, Slurm and Ray's autoscaler."""
